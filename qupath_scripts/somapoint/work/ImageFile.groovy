package somapoint.work

import qupath.lib.images.servers.ImageServerBuilder.ServerBuilder
import qupath.lib.io.GsonTools
import somapoint.client.Installation

/** The command line reads the image's file, which is not always what QuPath shows. */
class ImageFile {
    /** Returns the file's fingerprint. Throws a Problem if qupath/image_file.py finds that the pixels differ. */
    static String identify(Installation installation, Target target) {
        def server = target.data.server
        def builder = GsonTools.getInstance().toJsonTree(server.builder, ServerBuilder)
        installation.callPython('identify-image',
                [name: target.name, builder: builder, width_px: server.width, height_px: server.height]).fingerprint
    }
}
