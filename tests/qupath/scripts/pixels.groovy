// The tiles that we send are the pixels that QuPath shows, for every kind of image.
import qupath.lib.images.servers.ImageServers
import qupath.lib.regions.RegionRequest

import java.nio.ByteBuffer
import java.nio.ByteOrder

def loader = new GroovyClassLoader(this.class.classLoader).tap { addClasspath(args[0]) }
def pixels = loader.loadClass('somapoint.work.Pixels').newInstance()
def servers = project.imageList.collect { it.readImageData().server }
servers << ImageServers.pyramidalizeTiled(servers[0], 64, 64, 1d, 4d) << ImageServers.buildServer(args[1])
servers.each { server ->
    int level = server.nResolutions() - 1, scale = server.getDownsampleForResolution(level), z = server.nZSlices() - 1
    def channels = (0..<server.nChannels()).reverse()
    def request = [image_key: pixels.describe(server, 'a').key, level: level, x: 7, y: 13, width: 90, height: 70, z: z, t: 0, channels: channels]
    def sent = ByteBuffer.wrap(pixels.apply(request)).order(ByteOrder.LITTLE_ENDIAN)
    def shown = server.readRegion(RegionRequest.createInstance(server.path, scale, 7 * scale, 13 * scale, 90 * scale, 70 * scale, z, 0))
    int differing = [0..<90, 0..<70].combinations().sum { x, y ->
        channels.count { c ->
            server.isRGB() ? (sent.get() & 0xFF) != (shown.getRGB(x, y) >> (16 - 8 * c) & 0xFF) : (sent.getShort() & 0xFFFF) != shown.raster.getSample(x, y, c)
        }
    }
    assert differing == 0
}
println "CHECKED ${servers.size()}"
