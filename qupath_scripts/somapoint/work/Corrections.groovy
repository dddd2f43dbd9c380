package somapoint.work

import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.objects.hierarchy.PathObjectHierarchy
import qupath.lib.regions.ImagePlane
import qupath.lib.regions.ImageRegion
import somapoint.client.CellBatch
import somapoint.client.CellId
import somapoint.client.Problem

/** A reviewer's edits to one image. Each gives the Change that undoes it. */
class Corrections {
    private static final int NEIGHBOURHOOD_PX = 400

    private final Workspace space
    private final Target target
    private final PathObjectHierarchy hierarchy

    Corrections(Workspace space, Target target) {
        this.space = space
        this.target = target
        hierarchy = target.data.hierarchy
    }

    Change add(double x, double y, ImagePlane plane) {
        def near = ImageRegion.createInstance((int) x - NEIGHBOURHOOD_PX, (int) y - NEIGHBOURHOOD_PX,
                2 * NEIGHBOURHOOD_PX, 2 * NEIGHBOURHOOD_PX, plane.z, plane.t)
        def neighbours = space.host.exclusively { detectionsIn(near).findAll { Detections.isOurs(it) } } as List
        def batch = CellBatch.fromText(outline(x, y, plane, neighbours).cells)
        apply(new Change().add(neighbours.min { Math.hypot(it.getROI().centroidX - x, it.getROI().centroidY - y) }?.parent?.with {
            it.hasROI() && it.getROI().contains(x, y) ? it : null
        }, Detections.of(batch, plane, CellId.BY_HAND)))
    }

    /** Has the server load the model and survey the image, so that the first click is quick too. */
    void warmUp(ImagePlane plane) {
        outline(target.data.server.width / 2d, target.data.server.height / 2d, plane, [])
    }

    Change delete(List<PathObject> selected) {
        apply(new Change().remove(ours(selected)))
    }

    Change split(PathObject cell, List<List<Double>> clicksXY) {
        apply(new Change().remove(ours([cell])).add(cell.parent, edited('split', [cell], clicksXY)))
    }

    Change merge(List<PathObject> selected) {
        def cells = ours(selected)
        apply(new Change().remove(cells).add(cells[0].parent, edited('merge', cells)))
    }

    /** Turns cells into annotations, which QuPath lets the user reshape. */
    Change makeEditable(List<PathObject> selected) {
        def change = new Change().remove(ours(selected))
        change.removed.each { cell ->
            def annotation = PathObjects.createAnnotationObject(cell.getROI(), cell.pathClass)
            annotation.setID(CellId.byHand())
            change.add(cell.parent, [annotation])
        }
        apply(change)
    }

    /** Turns all editable outlines back into cells, which then teach as exact labels. */
    Change accept() {
        def outlines = space.host.exclusively { hierarchy.annotationObjects.findAll { ImageObjects.isBeingEdited(it) } } as List
        if (!outlines)
            throw new Problem('No outline is being edited. Select cells and choose Edit outlines first.')
        def change = new Change().remove(outlines)
        outlines.each { PathObject outline ->
            def cells = edited('accept', [outline])
            cells[0].measurementList.put(ImageObjects.OUTLINE, 1d)
            change.add(outline.parent, cells)
        }
        apply(change)
    }

    /** Says that the cells in these areas are right. A run then leaves them alone, and Train learns them. */
    static void markReviewed(PathObjectHierarchy hierarchy, Collection<PathObject> areas, boolean reviewed) {
        areas.each { area ->
            if (reviewed)
                area.measurementList.put(ImageObjects.REVIEWED, (double) cellsIn(hierarchy, area))
            else
                area.measurementList.remove(ImageObjects.REVIEWED)
        }
        hierarchy.fireObjectMeasurementsChangedEvent(Corrections, areas)
    }

    static int cellsIn(PathObjectHierarchy hierarchy, PathObject area) {
        hierarchy.getObjectsForROI(null, area.getROI()).count { Detections.isOurs(it) }
    }

    private Map outline(double x, double y, ImagePlane plane, List<PathObject> neighbours) {
        space.resultOf(kind: 'outline', model: space.backend.upload(space.models.current),
                image: space.imageOf(target, plane), click_xy: [x, y], neighbours: ImageObjects.features(neighbours))
    }

    private List<PathObject> edited(String action, List<PathObject> cells, List clicksXY = []) {
        def request = [action       : action, cells: ImageObjects.features(cells), clicks_xy: clicksXY,
                       pixel_size_um: Pixels.pixelSizeUm(target.data.server)]
        def batch = new CellBatch(space.backend.postForBytes('/edits', request))
        Detections.of(batch, cells[0].getROI().imagePlane, CellId.BY_HAND, 0, cells[0].pathClass as PathClass)
    }

    private Collection<PathObject> detectionsIn(ImageRegion region) {
        hierarchy.respondsTo('getAllDetectionsForRegion') ? hierarchy.getAllDetectionsForRegion(region, null) :
                hierarchy.getObjectsForRegion(null, region, null)
    }

    private Change apply(Change change) {
        space.host.exclusively { change.applyTo(hierarchy) } as Change
    }

    private static List<PathObject> ours(List<PathObject> selected) {
        selected.findAll { it != null && Detections.isOurs(it) } ?: { throw new Problem('Select one or more of somapoint\'s cells first.') }()
    }
}
