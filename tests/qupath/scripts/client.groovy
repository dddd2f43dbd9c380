// Drives the client package, with no QuPath class on the class path.
import somapoint.client.*

import java.util.concurrent.CancellationException

def (python, home, modelPath, pixelsPath, sideText, remoteUrl, remoteToken, certificate) = args
int side = sideText as int
byte[] pixels = new File(pixelsPath).bytes
def readTile = { Map tile ->
    def out = new ByteArrayOutputStream()
    (tile.y..<tile.y + tile.height).each { out.write(pixels, 3 * (it * side + tile.x) as int, 3 * tile.width as int) }
    out.toByteArray()
}
def monitor = { boolean cancelled -> [progress: { a, b, c -> }, note: {}, isCancelled: { cancelled }] as Monitor }
def failure = { Closure action ->
    try {
        action()
    } catch (Problem | CancellationException error) {
        return error.toString()
    }
}
def installation = new Installation(python, home)
def spec = {
    [kind : 'detect', model: installation.connect().upload(new File(modelPath)),
     image: [key: 'a', name: 'Côté "a"', levels: [[width: side, height: side]], channels: ['R', 'G', 'B'], dtype: 'uint8']]
}
def report = [:]

Job.run(installation.connect(), spec(), readTile, monitor(false)).withCloseable { job ->
    def batch = job.batch(0)
    def sure = (0..<batch.count).findAll { batch.measurements.Confidence[it] >= job.result.min_confidence }
    report.rings = sure.collect { cell -> [0, 1].collect { batch.coordinates(cell, it) as List }.transpose() }
    def table = new CellTable(2)
    table.add(CellId.of(7, 0, 'Neuron'), 1, 1, 10, 0, 0, 'Neuron', false)
    table.add(CellId.of(7, 1, 'Neuron'), 2, 2, 10, 0, 0, 'Glia', false)
    report.removed = job.merge([name: 'a'] + table.fields()).remove as List
}
report.cancelled = failure { Job.run(installation.connect(), spec(), readTile, monitor(true)) }
report.unreadable = failure { Job.run(installation.connect(), spec(), { throw new IOException('bad tile') }, monitor(false)) }
report.jobsLeft = new String(installation.connect().bytes('GET', '/jobs'))
report.serverPid = System.getProperty('somapoint.server').split(' ')[0] as long

def export = { String name -> installation.callPython('write-export', [path: new File(home, name).path, text: 'Côté', fingerprint: 'a']) }
export('export.geojson')
new File(home, 'clicks.geojson').text = 'clicks'
report.foreignExport = failure { export('clicks.geojson') }
def echo = [python, '-c', 'import sys; print(*sys.argv[1:])']
report.prefixedCommand = failure { new Installation(python, home, echo).callPython('any', [:]) } - 'somapoint.client.Problem: '

// A directory blocks the move, as an open file does on Windows.
def blocked = new File(home, 'blocked').tap { new File(it, 'child').mkdirs() }
Installation.replaceWhole(blocked, false) { draft ->
    draft.toFile().text = 'content'
    Thread.start { sleep(100); blocked.deleteDir() }
}

new File(home, 'settings.json').text = '{"version":2}'
report.newerSettings = failure { installation.settings }
new File(home, 'settings.json').text = '{"url":"https://a:1","token":"t","certificate":""}'
report.releasedSettings = installation.settings

installation.settings = [url: remoteUrl, token: remoteToken, certificate: certificate]
report.remoteCount = Job.run(installation.connect(), spec(), readTile, monitor(false)).withCloseable { it.result.count }
installation.settings = [url: remoteUrl, token: 'wrong', certificate: certificate]
report.wrongToken = failure { installation.connect().get('/info') }
installation.settings = [url: remoteUrl, token: remoteToken]
report.untrusted = failure { installation.connect().get('/info') }
report.unencrypted = failure { new Backend('http://lab.example:8765', remoteToken) }
println Backend.JSON.toJson(report)
