package somapoint.work

import qupath.lib.images.ImageData
import qupath.lib.images.servers.ServerTools
import qupath.lib.projects.Project
import qupath.lib.projects.ProjectImageEntry

/** The image that a command began on, whatever the window shows by the time it ends. */
class Target implements Closeable {
    final ImageData data
    /** Null outside a project. */
    final ProjectImageEntry entry
    private final boolean loadedHere

    Target(ImageData data, ProjectImageEntry entry, boolean loadedHere = false) {
        this.data = data
        this.entry = entry
        this.loadedHere = loadedHere
    }

    static Target of(Project project, ImageData data) {
        new Target(data, project?.getEntry(data))
    }

    String getName() {
        entry?.imageName ?: ServerTools.getDisplayableImageName(data.server)
    }

    @Override
    void close() {
        if (loadedHere)
            data.server.close()
    }
}
