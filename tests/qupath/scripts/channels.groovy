// Trains on section.tif with and without channel names, and applies the command line's model to it and to swapped.tif.
import qupath.lib.images.ImageData

def (library, python, directory) = args
def loader = new GroovyClassLoader(this.class.classLoader).tap { addClasspath(library) }
def type = { loader.loadClass("somapoint.$it") }
def host = type('work.Host').newInstance()
def monitor = [progress: { a, b, c -> }, note: {}, isCancelled: { false }].asType(type('client.Monitor'))
def installation = type('client.Installation').newInstance(python, System.getenv('SOMAPOINT_HOME'))
def space = type('work.Workspace').newInstance(installation, null, host, monitor)
def openImage = { String name, List<String> channelNames ->
    def data = new ImageData(buildServer(new File(directory, name).path))
    setChannelNames(data, channelNames as String[])
    host.open << data
    type('work.Target').of(null, data)
}
def countCells = { target ->
    type('work.Detecting').newInstance(space).detect(target, [], ImagePlane.defaultPlane, new File(directory, 'command-line.somapoint'))
}

[numbered: ['Channel 1', 'Channel 2'], named: ['NeuN', 'cFos']].each { modelName, channelNames ->
    def target = openImage('section.tif', channelNames)
    assert countCells(target) == 114
    target.data.hierarchy.addObjects(PathIO.readObjects(new File(directory, 'section.geojson')))
    type('work.Learning').newInstance(space).trainInto(new File(directory, "${modelName}.somapoint"), [target], [method: 'yen-watershed'])
}
assert countCells(openImage('swapped.tif', ['cFos', 'NeuN'])) == 114
try {
    countCells(openImage('swapped.tif', ['GFP', 'DAPI']))
    assert false
} catch (RuntimeException refusal) {
    assert refusal.message.contains('the model was trained on NeuN, cFos')
}
println 'FINISHED'
