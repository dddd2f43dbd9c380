package somapoint.work

import groovy.transform.CompileStatic
import qupath.lib.measurements.MeasurementList
import qupath.lib.measurements.MeasurementListFactory
import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.ROIs
import somapoint.client.CellBatch
import somapoint.client.CellId

/** Making and recognising our detections. */
@CompileStatic
class Detections {
    static final String CONFIDENCE = 'Confidence'

    /** They are numbered from `firstIndex` within `run`, and have the batch's class unless given one. */
    static List<PathObject> of(CellBatch batch, ImagePlane plane, int run, int firstIndex = 0, PathClass given = null) {
        PathClass pathClass = given ?: (batch.className ? PathClass.fromString(batch.className) : null)
        String className = pathClass?.toString() ?: ''
        List<PathObject> cells = new ArrayList<>(batch.count)
        for (int cell = 0; cell < batch.count; cell++) {
            def measurements = MeasurementListFactory.createMeasurementList(batch.measurements.size(), MeasurementList.MeasurementListType.FLOAT)
            for (Map.Entry<String, float[]> column : batch.measurements.entrySet())
                measurements.put(column.key, (double) column.value[cell])
            measurements.close()
            def roi = ROIs.createPolygonROI(batch.coordinates(cell, 0), batch.coordinates(cell, 1), plane)
            // QuPath works the bounds out on first use, which would otherwise be on the UI thread.
            roi.getBoundsX()
            def detection = PathObjects.createDetectionObject(roi, pathClass, measurements)
            detection.setID(run == CellId.BY_HAND ? CellId.byHand() : CellId.of(run, firstIndex + cell, className))
            cells.add(detection)
        }
        cells
    }

    static String className(PathObject object) {
        object.pathClass?.toString() ?: ''
    }

    static double confidence(PathObject cell) {
        cell.measurementList.get(CONFIDENCE)
    }

    static boolean isOurs(PathObject object) {
        object.isDetection() && (CellId.isFromRun(object.getID()) || CellId.run(object.getID()) == CellId.BY_HAND)
    }

    /** Whether it is still just as a run made it. */
    static boolean isUntouched(PathObject cell) {
        CellId.isFromRun(cell.getID()) && !CellId.isReclassified(cell.getID(), className(cell))
    }

    static boolean liesIn(PathObject cell, Collection<PathObject> areas) {
        def roi = cell.getROI()
        for (PathObject area : areas) {
            if (area.getROI().imagePlane == roi.imagePlane && area.getROI().contains(roi.centroidX, roi.centroidY))
                return true
        }
        false
    }
}
