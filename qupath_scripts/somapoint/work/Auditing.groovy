package somapoint.work

import org.locationtech.jts.io.WKTReader
import qupath.lib.images.ImageData
import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.GeometryTools
import somapoint.client.Problem

/** The count audit: counting frames, and what the clicks in them show. */
class Auditing {
    static final String FRAME = 'Audit*'

    private final Workspace space

    Auditing(Workspace space) {
        this.space = space
    }

    /** Over `regions`, or without any over all that was searched. Choices are `frames` and `seed`. Gives their number. */
    int layFrames(Target target, List<PathObject> regions, ImagePlane plane, Map choices) {
        ImagePlane onPlane = regions ? ImagePlane.getPlane(regions[0].getROI().z, regions[0].getROI().t) : plane
        String model = space.project == null ? null : space.models.currentOrNull?.with { space.backend.upload(it) }
        Map result = space.resultOf(choices.subMap('frames', 'seed') + [kind: 'frames', model: model,
                image: space.imageOf(target, onPlane), objects: space.objectsOf(target), regions: ImageObjects.features(regions)])
        space.edit(target) { ImageData data ->
            space.host.exclusively {
                if (ImageObjects.storeAudits(data, result.audits as String))
                    data.hierarchy.addObjects(result.frames.collect { frame(it.name, it.wkt, onPlane) })
            }
        }
        result.frames.size()
    }

    /** What to tell the user. A thickness in micrometres is remembered for the study's report. */
    String outcome(Target target, String thickness) {
        if (thickness && !(thickness.trim() ==~ /\d*[.,]?\d+/))
            throw new Problem('Give the thickness as a number of micrometres, such as 40, or leave it empty.')
        Map result = space.resultOf(kind: 'audit', image: space.imageOf(target), objects: space.objectsOf(target),
                thickness_um: thickness ? thickness.trim().replace(',', '.') as double : null)
        space.edit(target) { ImageData data -> space.host.exclusively { ImageObjects.storeAudits(data, result.audits as String) } }
        result.text
    }

    private static PathObject frame(String name, String wkt, ImagePlane plane) {
        def roi = GeometryTools.geometryToROI(new WKTReader().read(wkt), plane)
        PathObjects.createAnnotationObject(roi, PathClass.fromString(FRAME, 0x00B4FF)).tap { it.name = name; locked = true }
    }
}
