package somapoint.work

import com.google.gson.JsonElement
import com.google.gson.JsonParser
import groovy.transform.CompileStatic
import qupath.lib.images.ImageData
import qupath.lib.io.GsonTools
import qupath.lib.objects.PathObject
import qupath.lib.objects.hierarchy.PathObjectHierarchy
import somapoint.client.CellId
import somapoint.client.CellTable
import somapoint.client.VersionedJson

/**
 * An image's objects at one moment. Take it on the thread that owns the hierarchy; the slow work
 * of describing it can then be done on any other.
 */
@CompileStatic
class ImageObjects {
    /** Measurements that flag an annotation. They must match those in annotations/model.py. */
    static final String FINISHED = 'Somapoint: finished', REVIEWED = 'Somapoint: cells reviewed', OUTLINE = 'Somapoint: outline'
    private static final String LEDGER = 'somapoint.ledger', RESERVE = 'somapoint.reserve', ARTEFACTS = 'somapoint.artefacts'
    private static final String COVERAGE = 'somapoint.coverage', SLIDER = 'somapoint.slider', AUDITS = 'somapoint.audits'
    /** Of the layout of these properties and of CellId. Data without it are of version 1. */
    private static final String VERSION = 'somapoint.version'

    final ImageData data
    final List<PathObject> annotations, detections
    /** Cells that the confidence slider has put away, by the id of their parent. */
    final Map<UUID, List<PathObject>> reserve
    /** The cells from runs, shown then hidden, in the order of the table that `describe` made. */
    final List<PathObject> cells = []

    ImageObjects(ImageData data) {
        VersionedJson.requireKnownVersion(data.getProperty(VERSION) as Number, "This image's review state")
        this.data = data
        annotations = new ArrayList<>(data.hierarchy.annotationObjects)
        detections = new ArrayList<>(data.hierarchy.detectionObjects)
        reserve = reserveOf(data)
    }

    Map describe(String name) {
        List<PathObject> byHand = []
        cells.clear()
        for (PathObject detection : detections) {
            if (CellId.run(detection.getID()) == CellId.BY_HAND)
                byHand.add(detection)
            else if (CellId.isFromRun(detection.getID()))
                cells.add(detection)
        }
        int shownCount = cells.size()
        for (List<PathObject> hidden : reserve.values())
            cells.addAll(hidden)
        def table = new CellTable(cells.size())
        for (int row = 0; row < cells.size(); row++) {
            def cell = cells.get(row), roi = cell.getROI()
            table.add(cell.getID(), roi.centroidX, roi.centroidY, roi.getArea(), roi.z, roi.t, Detections.className(cell), row >= shownCount)
        }
        byte[] ledger = (byte[]) data.getProperty(LEDGER)
        [name  : name, features: features(annotations + byHand), coverage: data.getProperty(COVERAGE) ?: '',
         audits: data.getProperty(AUDITS) ?: '', artefacts: data.getProperty(ARTEFACTS) ?: '',
         ledger: ledger == null ? '' : Base64.encoder.encodeToString(ledger)] + table.fields()
    }

    /** Null unless the slider has moved since the last run. */
    Double getSliderConfidence() {
        data.getProperty(SLIDER) as Double
    }

    static List<JsonElement> features(Collection<PathObject> objects) {
        objects.collect { PathObject object ->
            // Through text, because QuPath cannot write coordinates to a tree.
            def feature = JsonParser.parseString(GsonTools.getInstance().toJson(object, PathObject))
            if (isBeingEdited(object))
                feature.asJsonObject.getAsJsonObject('properties').add('measurements', GsonTools.getInstance().toJsonTree([(OUTLINE): 1]))
            feature
        }
    }

    /** Known by its id, because reshaping an annotation clears its measurements. */
    static boolean isBeingEdited(PathObject object) {
        object.isAnnotation() && CellId.run(object.getID()) == CellId.BY_HAND
    }

    static boolean hasFlag(PathObject annotation, String flag) {
        annotation.measurementList.containsKey(flag)
    }

    static boolean mayTeach(PathObjectHierarchy hierarchy) {
        hierarchy.annotationObjects.any {
            it.getROI().isPoint() || hasFlag(it, FINISHED) || hasFlag(it, REVIEWED) || Detections.className(it).equalsIgnoreCase('Background')
        }
    }

    static Map<UUID, List<PathObject>> reserveOf(ImageData data) {
        (data.getProperty(RESERVE) ?: [:]) as Map<UUID, List<PathObject>>
    }

    /** Only Java's and QuPath's own classes go in, so that the file opens without somapoint. */
    static void storeRun(ImageData data, Map<UUID, List<PathObject>> reserve, byte[] ledger, String coverage, String artefacts) {
        data.setProperty(LEDGER, ledger)
        data.setProperty(COVERAGE, coverage)
        data.setProperty(ARTEFACTS, artefacts)
        storeSlider(data, reserve, null)
    }

    /** Whether that changed anything. */
    static boolean storeAudits(ImageData data, String audits) {
        if (data.getProperty(AUDITS) == audits && data.hierarchy.annotationObjects.any { Detections.className(it) == Auditing.FRAME })
            return false
        data.setProperty(AUDITS, audits)
        markChanged(data)
        true
    }

    static void storeSlider(ImageData data, Map<UUID, List<PathObject>> reserve, Double confidence) {
        data.setProperty(RESERVE, reserve)
        if (confidence == null)
            data.removeProperty(SLIDER)
        else
            data.setProperty(SLIDER, confidence)
        markChanged(data)
    }

    private static void markChanged(ImageData data) {
        data.setProperty(VERSION, VersionedJson.VERSION)
        data.setChanged(true)
    }
}
