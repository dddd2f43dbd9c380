package somapoint.work

import qupath.lib.images.ImageData
import qupath.lib.objects.PathObject
import qupath.lib.regions.ImagePlane

/** Finding the cells of one image. */
class Detecting {
    private final Workspace space

    Detecting(Workspace space) {
        this.space = space
    }

    /** In `regions`, or without any on all of `plane`. Gives the number of cells added. */
    int detect(Target target, List<PathObject> regions, ImagePlane plane, File model = space.models.current) {
        def byPlane = regions ? regions.groupBy { ImagePlane.getPlane(it.getROI().z, it.getROI().t) } : [(plane): []]
        byPlane.collect { onPlane, its -> merge(target, find(target, its, onPlane, model)) }.sum() as int
    }

    /** Runs the job but changes nothing. The caller closes the result. */
    FoundCells find(Target target, List<PathObject> regions, ImagePlane plane, File model) {
        def job = space.run(kind: 'detect', model: space.backend.upload(model), image: space.imageOf(target, plane),
                regions: ImageObjects.features(regions), annotations: space.annotationsOf(target),
                artefacts: space.keepArtefacts ? 'keep' : 'mark')
        new FoundCells(job, regions, plane)
    }

    /** Brings in a file from `somapoint detect`, by the same rules as a run. */
    int importFile(Target target, File file) {
        String fingerprint = ImageFile.identify(space.installation, target)
        space.monitor.progress('Sending the file', -1, -1)
        def job = space.run(kind: 'import', file: space.backend.upload(file), image: space.imageOf(target), image_fingerprint: fingerprint)
        merge(target, new FoundCells(job, [], ImagePlane.defaultPlane))
    }

    private int merge(Target target, FoundCells found) {
        found.withCloseable {
            int addedCount = space.edit(target) { ImageData data -> found.mergeInto(data, target.name, space.host, space.monitor) } as int
            space.warn(found.notes)
            addedCount
        }
    }
}
