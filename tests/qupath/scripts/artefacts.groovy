// Artefact annotations on an image with two blurred areas: runs, overrules, saves and tables.
import qupath.lib.images.servers.ImageServers
import qupath.lib.io.GsonTools
import qupath.lib.projects.Projects

import java.awt.image.BufferedImage

def (library, python, directory) = args
def loader = new GroovyClassLoader(this.class.classLoader).tap { addClasspath(library) }
def type = { loader.loadClass("somapoint.$it") }
def project = Projects.createProject(new File(directory, 'project').tap { mkdirs() }, BufferedImage)
def entry = project.addImage(ImageServers.buildServer(new File(directory, 'dots.tif').path).builder)
entry.imageName = 'dots'
def data = entry.readImageData(), plane = ImagePlane.defaultPlane
def host = type('work.Host').newInstance(open: [data])
def monitor = [progress: { a, b, c -> }, note: {}, isCancelled: { false }].asType(type('client.Monitor'))
def installation = type('client.Installation').newInstance(python, System.getenv('SOMAPOINT_HOME'))
def space = type('work.Workspace').newInstance(installation, project, host, monitor)
space.models.add(space.backend, space.backend.upload(new File(directory, 'm.somapoint')))
def detecting = type('work.Detecting').newInstance(space)
def getTarget = { type('work.Target').of(project, data) }
def detect = { List regions = [] -> detecting.detect(getTarget(), regions, plane) }
def listArtefacts = { data.hierarchy.annotationObjects.findAll { it.pathClass?.name == 'Artefact*' }.sort { it.getROI().boundsX } }
def readCounts = {
    def written = new File(type('work.StudyTable').newInstance(space).write([:]).readLines()[0].split(' to ', 2)[1])
    def lines = new File(written, 'counts.csv').readLines('UTF-8')*.replaceAll(/"[^"]*"/, '')*.split(',', -1)
    def row = [lines[0] as List, lines[1] as List].transpose().collectEntries()
    assert lines.size() == 2 && row.region == 'Image'
    ['count', 'area_px2', 'artefact_area_px2'].collect { row[it] as int }
}
def report = [:]

detecting.importFile(getTarget(), new File(directory, 'found/dots.geojson'))
assert listArtefacts()*.name == ['Out of focus'] * 2
report.imported = readCounts()
data.hierarchy.clearAll()

// Two selections with a slanted border, which cuts both areas.
def halves = [[0, 0, 301.37, 466.11], [768, 768, 301.37, 466.11]].collect { ys ->
    PathObjects.createAnnotationObject(ROIs.createPolygonROI([0, 768, 768, 0] as double[], ys as double[], plane))
}
halves.each { detect([it]) }
assert listArtefacts().size() == 2
report.selections = readCounts()

detect()
def ids = listArtefacts()*.getID()
report.whole = readCounts()
assert space.warnings.last().contains('Artefact*')
entry.saveImageData(data)
host.open = [data = entry.readImageData()]
detect()
assert listArtefacts()*.getID() == ids && readCounts() == report.whole

type('work.Headless').newInstance(installation, project, data, ['keep_artefacts=true']).detect()
type('work.OpenMark').set(installation, null, false)
assert listArtefacts() == []
report.kept = readCounts()
detect()
def (left, right) = listArtefacts()

// Reshaped, the annotation is the user's. Reclassified, it leaves nothing out and is no region.
left.setROI(ROIs.createRectangleROI(0, 0, 100, 200, plane))
def reshapedCounts = readCounts()
assert Math.abs(reshapedCounts[2] - 100 * 200 - right.getROI().getArea()) < 0.01 * right.getROI().getArea()
detect()
assert listArtefacts() == [left, right] && readCounts() == reshapedCounts
left.pathClass = PathClass.fromString('Tumor')
assert readCounts()[2] == reshapedCounts[2] - 100 * 200
data.hierarchy.removeObject(right, true)
assert readCounts() == report.kept
entry.saveImageData(data)
project.addImage(data.server.builder).imageName = 'second'
project.syncChanges()
println 'REPORT ' + GsonTools.getInstance().toJson(report)
