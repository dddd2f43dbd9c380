// Opens the format-1 project, and writes what this release makes of it into the given directory.
import qupath.lib.projects.ProjectIO

import java.awt.image.BufferedImage

def (library, python, directory) = args
def loader = new GroovyClassLoader(this.class.classLoader).tap { addClasspath(library) }
def type = { loader.loadClass("somapoint.$it") }
def project = ProjectIO.loadProject(new File(directory, 'project/project.qpproj'), BufferedImage)
def data = project.imageList[0].readImageData()
def monitor = [progress: { a, b, c -> }, note: {}, isCancelled: { false }].asType(type('client.Monitor'))
def installation = type('client.Installation').newInstance(python, System.getenv('SOMAPOINT_HOME'))
def space = type('work.Workspace').newInstance(installation, project, type('work.Host').newInstance(open: [data]), monitor)
def target = type('work.Target').of(project, data)
def getFailure = { Closure action ->
    try {
        action()
        return 'no failure'
    } catch (RuntimeException problem) {
        return problem.message
    }
}

new File(directory, 'objects.json').setText(type('client.Backend').JSON.toJson(space.objectsOf(target)), 'UTF-8')
new File(directory, 'audit.txt').setText(type('work.Auditing').newInstance(space).outcome(target, null) + '\n', 'UTF-8')
type('work.StudyTable').newInstance(space).write([positive: 'Channel 2', positive_above: '900'])
assert type('work.ProjectRun').newInstance(space, space.models.current).remaining*.imageName == ['pending.tif']
assert type('work.ImageObjects').newInstance(data).sliderConfidence == 0.89d

// Of 114 cells, one is deleted and one is split in two.
assert type('work.Confidence').applyThreshold(data, 0) == 114
type('work.Detecting').newInstance(space).detect(target, [], ImagePlane.defaultPlane)
assert data.hierarchy.detectionObjects.countBy { it.pathClass.name } == [Neuron: 113, Glia: 1]

def usedPath = type('work.OutputPaths').selectTimestampedPath(new File(directory)).tap { mkdir() }
assert !type('work.OutputPaths').selectTimestampedPath(usedPath.parentFile).exists()

assert data.getProperty('somapoint.version') == 1
data.setProperty('somapoint.version', 2)
assert getFailure { space.objectsOf(target) }.contains('has format version 2')
println 'FINISHED'
