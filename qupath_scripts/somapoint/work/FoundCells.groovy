package somapoint.work

import groovy.transform.CompileStatic
import org.locationtech.jts.io.WKTReader
import qupath.lib.images.ImageData
import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.objects.hierarchy.events.PathObjectHierarchyListener
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.GeometryTools
import somapoint.client.CellId
import somapoint.client.Job
import somapoint.client.Monitor

import java.util.concurrent.CancellationException
import java.util.concurrent.atomic.AtomicBoolean

/** The cells of a finished job, on their way into an image. */
@CompileStatic
class FoundCells implements Closeable {
    private static final int ARTEFACT_COLOR = 0xE8590C

    private final Job job
    private final List<UUID> regionIds
    private final ImagePlane plane
    /** What the last merge has to tell the user. */
    List<String> notes = []

    FoundCells(Job job, List<PathObject> regions, ImagePlane plane) {
        this.job = job
        this.plane = plane
        regionIds = regions.collect { it.getID() }
    }

    /** Changes nothing until every cell has arrived. Gives the number of cells added. */
    int mergeInto(ImageData data, String name, Host host, Monitor monitor) {
        List<PathObject> cells = []
        List<int[]> regions = []
        int batches = number('batches').intValue()
        for (int index = 0; index < batches; index++) {
            stopIfCancelled(monitor)
            monitor.progress('Fetching outlines', index / (double) batches, -1)
            def batch = job.batch(index)
            cells.addAll(Detections.of(batch, plane, number('run').intValue(), cells.size()))
            regions.add(batch.regions)
        }
        monitor.progress('Adding outlines', -1, -1)
        def edited = new AtomicBoolean()
        def listener = { edited.set(true) } as PathObjectHierarchyListener
        data.hierarchy.addListener(listener)
        try {
            // A plan is good only for the objects that it was made from, and the user may be editing.
            while (true) {
                def objects = host.exclusively { edited.set(false); new ImageObjects(data) } as ImageObjects
                def plan = job.merge(objects.describe(name))
                Map<UUID, List<PathObject>> reserve = new LinkedHashMap<>()
                def change = removal(objects, plan.remove as byte[], reserve)
                int added = addition(objects, cells, regions, plan.add as byte[], change, reserve)
                def artefacts = plan.artefacts as Map
                updateArtefacts(objects, artefacts, change)
                notes = artefacts.notes as List<String>
                stopIfCancelled(monitor)
                def applied = host.exclusively {
                    if (edited.get())
                        return false
                    change.applyTo(data.hierarchy)
                    ImageObjects.storeRun(data, reserve, plan.ledger as byte[], plan.coverage as String, artefacts.record as String)
                    true
                }
                if (applied)
                    return added
            }
        } finally {
            data.hierarchy.removeListener(listener)
        }
    }

    @Override
    void close() {
        job.close()
    }

    /** Also puts the hidden cells that stay into `reserve`. */
    private static Change removal(ImageObjects objects, byte[] goes, Map<UUID, List<PathObject>> reserve) {
        def change = new Change().remove(objects.detections.findAll { CellId.run(it.getID()) == CellId.PREVIEW })
        int row = objects.cells.size()
        for (List<PathObject> hidden : objects.reserve.values())
            row -= hidden.size()
        for (int shown = 0; shown < row; shown++) {
            if (goes[shown] != 0)
                change.removed.add(objects.cells.get(shown))
        }
        for (Map.Entry<UUID, List<PathObject>> hidden : objects.reserve.entrySet()) {
            for (PathObject cell : hidden.value) {
                if (goes[row++] == 0)
                    Change.group(reserve, hidden.key).add(cell)
            }
        }
        change
    }

    private int addition(ImageObjects objects, List<PathObject> cells, List<int[]> regions, byte[] comes,
                         Change change, Map<UUID, List<PathObject>> reserve) {
        List<PathObject> parents = regionIds.collect { UUID id -> objects.annotations.find { it.getID() == id } }
        float minConfidence = number('min_confidence').floatValue()
        int index = 0, added = 0
        for (int[] ofBatch : regions) {
            for (int region : ofBatch) {
                def cell = cells.get(index)
                if (comes[index++] == 0)
                    continue
                PathObject parent = region >= 0 && region < parents.size() ? parents.get(region) : null
                if (Detections.confidence(cell) < minConfidence) {
                    Change.group(reserve, parent?.getID()).add(cell)
                } else {
                    Change.group(change.added, parent).add(cell)
                    added++
                }
            }
        }
        added
    }

    private void updateArtefacts(ImageObjects objects, Map plan, Change change) {
        def removedIds = new HashSet<String>(plan.remove_ids as List<String>)
        change.remove(objects.annotations.findAll { it.getID().toString() in removedIds })
        for (Map<String, String> fields : plan.add as List<Map<String, String>>) {
            def roi = GeometryTools.geometryToROI(new WKTReader().read(fields.wkt), plane)
            def annotation = PathObjects.createAnnotationObject(roi, PathClass.fromString(fields.class_name, ARTEFACT_COLOR))
            annotation.setID(UUID.fromString(fields.id))
            annotation.setName(fields.name)
            change.add(null, [annotation])
        }
    }

    private Number number(String name) {
        job.result.get(name) as Number
    }

    private static void stopIfCancelled(Monitor monitor) {
        if (monitor.isCancelled())
            throw new CancellationException()
    }
}
