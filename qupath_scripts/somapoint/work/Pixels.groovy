package somapoint.work

import groovy.transform.CompileStatic
import qupath.lib.images.servers.ImageServer
import qupath.lib.images.servers.PixelType
import qupath.lib.images.servers.TileRequest
import qupath.lib.regions.ImagePlane
import qupath.lib.regions.RegionRequest
import somapoint.client.Problem

import java.awt.Rectangle
import java.awt.image.BufferedImage
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.util.function.Function

/** Describes images to the server, and reads the tiles that it asks for. */
@CompileStatic
class Pixels implements Function<Map, byte[]> {
    private static final Map<ImageServer, String> KEYS = Collections.synchronizedMap(new WeakHashMap<ImageServer, String>())

    private final Map<String, ImageServer<BufferedImage>> servers = [:]

    Map describe(ImageServer<BufferedImage> server, String name, ImagePlane plane = ImagePlane.defaultPlane) {
        String key = KEYS.computeIfAbsent(server) { UUID.randomUUID().toString() }
        servers.put(key, server)
        [key          : key, name: name, z: plane.z, t: plane.t,
         levels       : server.metadata.levels.collect { [width: it.width, height: it.height] },
         channels     : server.metadata.channels*.name,
         dtype        : [1: 'uint8', 2: 'uint16', 4: 'float32'][sampleBytes(server)],
         pixel_size_um: pixelSizeUm(server),
         planes       : server.nZSlices() * server.nTimepoints()]
    }

    static Double pixelSizeUm(ImageServer server) {
        server.pixelCalibration.hasPixelSizeMicrons() ? server.pixelCalibration.averagedPixelSizeMicrons : null
    }

    /** Copied from the level's own tiles, since a request for a region may be rounded or resized. */
    @Override
    byte[] apply(Map request) {
        def server = servers.get(request.get('image_key'))
        Closure<Integer> number = { String name -> (request.get(name) as Number).intValue() }
        int level = number('level')
        int[] channels = request.get('channels') as int[]
        def wanted = new Rectangle(number('x'), number('y'), number('width'), number('height'))
        int width = number('width'), height = number('height')
        def samples = ByteBuffer.allocate(width * height * channels.length * sampleBytes(server)).order(ByteOrder.LITTLE_ENDIAN)
        double downsample = server.getDownsampleForResolution(level)
        // A little wider, because tiles are looked up in rounded full-resolution pixels.
        def around = RegionRequest.createInstance(server.path, downsample,
                (int) ((wanted.x - 2) * downsample), (int) ((wanted.y - 2) * downsample),
                (int) ((width + 4) * downsample), (int) ((height + 4) * downsample), number('z'), number('t'))
        long copiedPx = 0
        for (TileRequest tile : server.tileRequestManager.getTileRequests(around)) {
            def shared = wanted.intersection(new Rectangle(tile.tileX, tile.tileY, tile.tileWidth, tile.tileHeight))
            if (tile.level != level || shared.isEmpty())
                continue
            // A sparse image has no pixels where nothing was scanned; those stay black.
            BufferedImage image = server.readRegion(tile.regionRequest)
            if (image != null)
                copy(server, image, tile, shared, wanted, channels, samples)
            copiedPx += (long) (shared.width * shared.height)
        }
        if (copiedPx < (long) width * height)
            throw new Problem("QuPath has no tiles for part of $request")
        samples.array()
    }

    private static void copy(ImageServer server, BufferedImage image, TileRequest tile, Rectangle shared,
                             Rectangle wanted, int[] channels, ByteBuffer samples) {
        int left = (int) shared.x - tile.tileX, top = (int) shared.y - tile.tileY
        int width = Math.min((int) shared.width, image.width - left), bytes = sampleBytes(server), bands = image.raster.numBands
        int bottom = Math.min(top + (int) shared.height, image.height)
        boolean packed = image.type == BufferedImage.TYPE_INT_RGB || image.type == BufferedImage.TYPE_INT_ARGB
        boolean rgb = server.isRGB()
        int[] colours = new int[Math.max(width, 0)]
        float[] values = new float[Math.max(width, 0) * bands]
        byte[] out = samples.array()
        for (int row = top; row < bottom && width > 0; row++) {
            int at = ((row + tile.tileY - (int) wanted.y) * (int) wanted.width + (int) shared.x - (int) wanted.x) * channels.length * bytes
            if (rgb) {
                if (packed)
                    image.raster.getDataElements(left, row, width, 1, colours)
                else
                    image.getRGB(left, row, width, 1, colours, 0, width)
                for (int column = 0; column < width; column++)
                    for (int c = 0; c < channels.length; c++)
                        out[at++] = (byte) (colours[column] >> (16 - 8 * channels[c]))
                continue
            }
            image.raster.getPixels(left, row, width, 1, values)
            samples.position(at)
            for (int column = 0; column < width; column++) {
                for (int c = 0; c < channels.length; c++) {
                    float value = values[column * bands + channels[c]]
                    if (bytes == 1)
                        samples.put((byte) (int) value)
                    else if (bytes == 2)
                        samples.putShort((short) (int) value)
                    else
                        samples.putFloat(value)
                }
            }
        }
    }

    private static int sampleBytes(ImageServer server) {
        server.pixelType == PixelType.UINT8 ? 1 : server.pixelType == PixelType.UINT16 ? 2 : 4
    }
}
