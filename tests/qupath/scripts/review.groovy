// The loop on a new project: start, click, train, detect, correct, run again, train again.
import qupath.lib.images.servers.ImageServers
import qupath.lib.projects.Projects

import java.awt.image.BufferedImage

def (library, python, folder) = args
def loader = new GroovyClassLoader(this.class.classLoader).tap { addClasspath(library) }
def type = { loader.loadClass("somapoint.$it") }
def project = Projects.createProject(new File(folder, 'project').tap { mkdirs() }, BufferedImage)
def entry = project.addImage(ImageServers.buildServer(new File(folder, 'cells.png').path).builder)
entry.imageName = 'cells'
def data = entry.readImageData(), hierarchy = data.hierarchy, plane = ImagePlane.defaultPlane
def centres = new File(folder, 'centres.txt').readLines().collect { it.split().collect { it as double } }
def host = type('work.Host').newInstance(open: [data])
def monitor = [progress: { a, b, c -> }, note: {}, isCancelled: { false }].asType(type('client.Monitor'))
def installation = type('client.Installation').newInstance(python, System.getenv('SOMAPOINT_HOME'))
def space = type('work.Workspace').newInstance(installation, project, host, monitor)
def target = type('work.Target').of(project, data)
def learning = type('work.Learning').newInstance(space), detecting = type('work.Detecting').newInstance(space)
def corrections = type('work.Corrections').newInstance(space, target)
def ours = { hierarchy.detectionObjects.findAll { type('work.Detections').isOurs(it) } }
def at = { xy -> ours().findAll { it.getROI().contains(xy[0], xy[1]) } }
def rectangle = { x, y, width, height -> ROIs.createRectangleROI(x, y, width, height, plane) }

def boxes = learning.start(target, plane)
def points = ROIs.createPointsROI(centres*.get(0) as double[], centres*.get(1) as double[], plane)
def clicks = PathObjects.createAnnotationObject(points, PathClass.fromString('Neuron'))
hierarchy.addObject(clicks)
assert learning.survey([target]).teaching == [:]
learning.markFinished(hierarchy, boxes)
assert learning.survey([target]).teaching.Neuron > 30
assert learning.preview(target, plane, [:]) == hierarchy.detectionObjects.size()
assert learning.train([target], [method: 'yen-watershed']).contains('New model: det-F1')
assert learning.doubts([target], [:]) == []
assert learning.clickNext().endsWith('cells (3)')
def next = learning.start(target, plane)
assert next && next.every { box -> !boxes.any { it.getROI().contains(box.getROI().centroidX, box.getROI().centroidY) } }
hierarchy.removeObjects(boxes + next + clicks, true)

def root = PathObjects.createAnnotationObject(rectangle(0, 0, 400, 400), PathClass.fromString('Atlas'))
def left = PathObjects.createAnnotationObject(rectangle(0, 0, 192, 400), PathClass.fromString('Left: CA1'))
def foreign = PathObjects.createDetectionObject(rectangle(1, 1, 2, 2))
hierarchy.addObject(root)
hierarchy.addObjectBelowParent(root, left, true)
hierarchy.addObjectBelowParent(left, foreign, true)
2.times {
    assert detecting.detect(target, [root], plane) == centres.size()
    assert hierarchy.detectionObjects.size() == centres.size() + 1
    assert [left.parent, foreign.parent] == [root, left] && ours().every { it.parent == root }
}
assert centres.every { at(it).size() == 1 } && ours()[0].pathClass.name == 'Neuron'

// As the Delete key does it.
hierarchy.removeObjects(at(centres[0]) + at(centres[1]), true)
at(centres[2])[0].pathClass = PathClass.fromString('Glia')
corrections.add(centres[1][0], centres[1][1], plane)
def (x, y) = centres[3]
corrections.split(at(centres[3])[0], [[x - 4, y], [x + 4, y]])
def undo = corrections.merge(at([x - 4, y]) + at([x + 4, y]))
assert at([x - 4, y]) == at([x + 4, y])
undo.applyTo(hierarchy)
corrections.makeEditable(at(centres[4]))
hierarchy.annotationObjects.find { type('work.ImageObjects').isBeingEdited(it) }.setROI(rectangle(centres[4][0] - 6, centres[4][1] - 6, 12, 12))
detecting.detect(target, [], plane)
assert at(centres[4]) == []
corrections.accept()
def corrected = {
    assert at(centres[0]) == [] && at(centres[1]).size() == 1
    assert at(centres[2])*.pathClass*.name == ['Glia']
    assert at([x - 4, y]) != at([x + 4, y])
    assert at(centres[4])[0].getROI().getArea().round() == 144
    assert ours().size() == centres.size()
}
corrected()

assert type('work.Confidence').applyThreshold(data, 1) == 5
// Through a save and a reopening, with all but the corrected cells hidden.
entry.saveImageData(data)
host.open = [data = entry.readImageData()]
hierarchy = data.hierarchy
target = type('work.Target').of(project, data)
type('work.Confidence').applyThreshold(data, 0.3)
corrected()
detecting.detect(target, [], plane)
corrected()

left = hierarchy.annotationObjects.find { it.getID() == left.getID() }
corrections.markReviewed(hierarchy, [left], true)
def reviewed = ours().findAll { it.getROI().centroidX < 192 }
assert learning.survey([target]).teaching.values().sum() == reviewed.size()
assert learning.train([target], [method: 'yen-watershed', classes: ['Neuron']]).contains('No comparison with the earlier model')
assert space.models.all.size() == 2
detecting.detect(target, [], plane)
assert ours().containsAll(reviewed)
corrected()

// The study table counts the cells as they stand.
entry.putMetadataValue('Animal', 'm1')
def study = { Map choices ->
    def written = new File(type('work.StudyTable').newInstance(space).write(choices).readLines()[0].split(' to ', 2)[1])
    def lines = new File(written, 'study.csv').readLines('UTF-8')*.split(',', -1)
    lines.tail().collect { [lines[0] as List, it as List].transpose().collectEntries() }
}
def rows = study([positive: 'DAB', positive_above: '0.2'])
assert rows[0].count as int == centres.size() - 1  // Less the one that is Glia.
assert rows[0].positive_count == rows[0].count && rows[0].manual_edits as int > 4
assert rows.find { it.region == 'CA1' && it.side == 'left' }.count as int == reviewed.count { it.pathClass.name == 'Neuron' }
assert ours().every { it.measurementList.get('Circularity') > 0.5 }

// An audit keeps out of the reviewed region, teaches nothing, and reaches the report.
def auditing = type('work.Auditing').newInstance(space), taught = learning.survey([target]).teaching
assert auditing.layFrames(target, [], plane, [frames: 10]) == 10
def frames = learning.waiting(hierarchy, 'Audit*')
assert frames*.name == (1..10).collect { "Frame $it" as String } && frames.every { it.getROI().boundsX >= 192 }
try {
    auditing.outcome(target, null)
    assert false
} catch (RuntimeException refusal) {
    assert refusal.message.contains('lacks the clicks')
}
def framed = centres.findAll { centre -> frames.any { it.getROI().contains(centre[0], centre[1]) } }
def auditClicks = qupath.lib.objects.PathObjects.createAnnotationObject(qupath.lib.roi.ROIs.createPointsROI(
        framed.collect { it[0] } as double[], framed.collect { it[1] } as double[], plane))
hierarchy.addObject(auditClicks)
// Mark finished takes the frame in view, and not a leftover box under it.
def leftover = PathObjects.createAnnotationObject(rectangle(0, 0, 400, 400), PathClass.fromString('Unfinished*'))
hierarchy.addObject(leftover)
def frameCenter = frames[0].getROI().with { [boundsX + boundsWidth / 2, boundsY + boundsHeight / 2] }
assert learning.planFinish(target, [], frameCenter, plane).areas == [frames[0]]
assert learning.planFinish(target, [leftover], frameCenter, plane).warnings.size() == 1
hierarchy.removeObject(leftover, true)
learning.markFinished(hierarchy, frames)
assert auditing.outcome(target, null).contains("${framed.size()} clicks in 10 frames")
assert learning.survey([target]).teaching == taught && study([:])*.region == rows*.region
assert new File(space.folder, 'studies').listFiles().any { new File(it, 'report.html').getText('UTF-8').contains('<h2>Audit') }
hierarchy.removeObjects(frames + auditClicks, true)

// By way of the command line, as on a cluster.
def somapoint = { List words -> assert ([python, '-m', 'somapoint'] + words)*.toString().execute(null, new File(folder)).waitFor() == 0 }
learning.export(target, new File(folder, 'cells.geojson'))
somapoint(['train', 'cells.png', '--classes', 'Neuron', '--method', 'yen-watershed', '--out', 'exported.somapoint'])
somapoint(['detect', 'exported.somapoint', 'cells.png', '--out', 'found'])
assert detecting.importFile(target, new File(folder, 'found/cells.geojson')) == centres.count { it[0] > 192 }
corrected()
somapoint(['detect', 'exported.somapoint', 'other/cells.png', '--out', 'other/found'])
try {
    detecting.importFile(target, new File(folder, 'other/found/cells.geojson'))
    assert false
} catch (RuntimeException refusal) {
    assert refusal.message.contains('its file differs from')
}

// A project run that is stopped after its first image goes on with the second.
def second = project.addImage(data.server.builder).tap { imageName = 'second' }
def stopping = [progress: { a, b, c -> }, note: {}, isCancelled: { new File(space.folder, 'unfinished-run.json').exists() }]
try {
    def stopped = type('work.Workspace').newInstance(installation, project, host, stopping.asType(type('client.Monitor')))
    type('work.ProjectRun').newInstance(stopped, space.models.current).run()
} catch (java.util.concurrent.CancellationException ignored) {
}
def resumed = type('work.ProjectRun').newInstance(space, space.models.current)
assert resumed.remaining == [second] && resumed.estimateSeconds() > 0
resumed.run()
assert second.readHierarchy().detectionObjects.size() == centres.size()
corrected()

// The user switches to another image during a job: its cells go into the saved file.
hierarchy.removeObjects(ours(), true)
entry.saveImageData(data)
host.open = []
int added = detecting.detect(target, [], plane)
assert ours() == [] && added > centres.size() - 6
assert entry.readHierarchy().detectionObjects.size() == added + 1
println 'FINISHED'
