package somapoint.work

import groovy.transform.CompileStatic
import qupath.lib.images.ImageData
import qupath.lib.objects.PathObject

/** The cells whose fate still rests on their confidence: uncorrected, and in no reviewed region. */
@CompileStatic
class Confidence {
    /** Puts those under `threshold` away and brings the others back. Gives the number now shown. */
    static int applyThreshold(ImageData data, double threshold) {
        def objects = new ImageObjects(data)
        def reviewed = reviewedAreas(objects)
        def change = new Change()
        Map<UUID, List<PathObject>> reserve = new LinkedHashMap<>()
        // QuPath's own undo can bring back a copy of a cell that was put away.
        Set<UUID> ids = new HashSet<>()
        for (PathObject cell : objects.detections) {
            if (Detections.isOurs(cell))
                ids.add(cell.getID())
            if (Detections.confidence(cell) < (float) threshold && isOpen(cell, reviewed)) {
                change.removed.add(cell)
                Change.group(reserve, cell.parent.getID()).add(cell)
            }
        }
        int shown = ids.size() - change.removed.size()
        def byHand = objects.detections.findAll { Detections.isOurs(it) && !Detections.isUntouched(it) }
        for (Map.Entry<UUID, List<PathObject>> hidden : objects.reserve.entrySet()) {
            PathObject parent = objects.annotations.find { it.getID() == hidden.key }
            for (PathObject cell : hidden.value) {
                if (ids.contains(cell.getID()))
                    continue
                // A missed cell that the user has added since must not come twice.
                if (Detections.confidence(cell) >= (float) threshold && isOpen(cell, reviewed) && !Detections.liesIn(cell, byHand)) {
                    Change.group(change.added, parent).add(cell)
                    shown++
                } else {
                    Change.group(reserve, hidden.key).add(cell)
                }
            }
        }
        change.applyTo(data.hierarchy)
        ImageObjects.storeSlider(data, reserve, threshold)
        shown
    }

    /** The least certain of those shown, leaving out `seen`; null if there is none. */
    static PathObject leastCertain(ImageData data, Set<UUID> seen) {
        def objects = new ImageObjects(data)
        def reviewed = reviewedAreas(objects)
        PathObject least = null
        double lowest = Double.POSITIVE_INFINITY
        for (PathObject cell : objects.detections) {
            if (Detections.confidence(cell) < lowest && !seen.contains(cell.getID()) && isOpen(cell, reviewed)) {
                least = cell
                lowest = Detections.confidence(cell)
            }
        }
        least
    }

    private static List<PathObject> reviewedAreas(ImageObjects objects) {
        objects.annotations.findAll { ImageObjects.hasFlag(it, ImageObjects.REVIEWED) }
    }

    private static boolean isOpen(PathObject cell, List<PathObject> reviewed) {
        Detections.isUntouched(cell) && !Detections.liesIn(cell, reviewed)
    }
}
