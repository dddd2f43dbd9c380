package somapoint.work

import qupath.lib.images.ImageData

/** What differs when there is a window. This is the host for when there is none. */
class Host {
    /** The images that are open, and so must not be read from or written to their files. */
    List<ImageData> open = []

    /** Runs `action` where hierarchies may be touched, and gives its result. */
    def exclusively(Closure action) {
        action()
    }
}
