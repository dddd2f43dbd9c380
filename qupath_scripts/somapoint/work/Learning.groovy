package somapoint.work

import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.ROIs
import somapoint.client.Backend
import somapoint.client.CellBatch
import somapoint.client.CellId
import somapoint.client.Problem

import java.util.concurrent.CancellationException

/** From the first box to a trained model. */
class Learning {
    static final String UNFINISHED = 'Unfinished*'
    /** Each is held open, with its objects, while the boxes are chosen. */
    private static final int SEARCHED_IMAGES = 12

    private final Workspace space

    Learning(Workspace space) {
        this.space = space
    }

    /** Places boxes, unless some are still unfinished. Gives those that are. */
    List<PathObject> start(Target target, ImagePlane plane) {
        def unfinished = { waiting(target.data.hierarchy, UNFINISHED) }
        if (!space.host.exclusively(unfinished)) {
            def boxes = boxesFor([target], plane)[0]
            space.host.exclusively { addBoxes(target.data.hierarchy, boxes, plane) }
        }
        space.host.exclusively(unfinished) as List
    }

    /** Places boxes over some of the project's images, drawn at random. Gives what to tell the user. */
    String clickNext() {
        space.folder
        List<Target> targets = []
        try {
            space.project.imageList.shuffled().take(SEARCHED_IMAGES).each { targets << space.load(it) }
            def chosen = [targets, boxesFor(targets, ImagePlane.defaultPlane)].transpose().findAll { target, boxes -> boxes }
            chosen.each { Target target, List boxes ->
                space.edit(target) { data -> space.host.exclusively { addBoxes(data.hierarchy, boxes, ImagePlane.defaultPlane) } }
            }
            return (['Open each of these images, and choose Start to go to its new boxes:'] +
                    chosen.collect { target, boxes -> "${target.name} (${boxes.size()})" }).join('\n')
        } finally {
            targets*.close()
        }
    }

    private List boxesFor(List<Target> targets, ImagePlane plane) {
        space.resultOf(kind: 'boxes', images: targets.collect { [image: space.imageOf(it, plane), annotations: space.annotationsOf(it)] }).boxes
    }

    /** Safe to repeat. */
    private static void addBoxes(def hierarchy, List boxes, ImagePlane plane) {
        int number = hierarchy.annotationObjects.count { it.name ==~ /Box \d+/ }
        def there = waiting(hierarchy, UNFINISHED)*.getROI()
        hierarchy.addObjects(boxes.findAll { box -> !there.any { it.imagePlane == plane && it.boundsX == box[0] && it.boundsY == box[1] } }.collect { left, top, right, bottom ->
            def roi = ROIs.createRectangleROI(left, top, right - left, bottom - top, plane)
            PathObjects.createAnnotationObject(roi, PathClass.fromString(UNFINISHED, 0xFF9900)).tap { name = "Box ${++number}"; locked = true }
        })
    }

    /** The boxes or frames of one class that are still to be clicked, by number. */
    static List<PathObject> waiting(def hierarchy, String className) {
        hierarchy.annotationObjects.findAll { Detections.className(it) == className && !ImageObjects.hasFlag(it, ImageObjects.FINISHED) }
                .sort { it.name?.padLeft(20) }
    }

    /** Returns the server's FinishResponse, with the annotations that it names under `areas`. */
    Map planFinish(Target target, List<PathObject> selected, List<Double> viewCenterXY, ImagePlane plane) {
        def annotations = space.host.exclusively { new ArrayList<PathObject>(target.data.hierarchy.annotationObjects) } as List
        Map plan = space.backend.post('/finish', [name: target.name, annotations: ImageObjects.features(annotations),
                selected_ids: selected*.getID()*.toString(), view_center_xy: viewCenterXY, z: plane.z, t: plane.t])
        plan + [areas: annotations.findAll { it.getID().toString() in plan.area_ids }]
    }

    /** Says that every cell in these areas is clicked, even if that is none. */
    static void markFinished(def hierarchy, Collection<PathObject> areas) {
        areas.each {
            it.measurementList.put(ImageObjects.FINISHED, 1d)
            if (Detections.className(it) == UNFINISHED)
                it.pathClass = PathClass.fromString('Training', 0x00A040)
        }
        hierarchy.fireObjectClassificationsChangedEvent(Learning, areas)
    }

    /** `teaching` has the number of clicks by class, and `advice` says how it stands. */
    Map survey(List<Target> targets) {
        space.backend.post('/survey', targets.collect { space.objectsOf(it) })
    }

    /** The project's images that may teach. The caller closes them. */
    List<Target> teachingImages() {
        space.folder
        def entries = space.project.imageList
        entries.withIndex().findResults { entry, index ->
            space.monitor.progress('Looking for clicks', index / (double) entries.size(), -1)
            if (space.monitor.cancelled)
                throw new CancellationException()
            def hierarchy = space.hierarchyOf(entry)
            hierarchy != null && space.host.exclusively { ImageObjects.mayTeach(hierarchy) } ? space.load(entry) : null
        } as List
    }

    /** Sentences on clicks that the user should look at before training. */
    List<String> doubts(List<Target> targets, Map choices) {
        space.resultOf(learningSpec(targets, choices, ImagePlane.defaultPlane) + [kind: 'check']).doubts
    }

    /** Choices are `method`, `effort`, `seed`, `synthesis`, `members`, `from_scratch`, `classes` and `channels`. Gives a report. */
    String train(List<Target> targets, Map choices) {
        File earlier = space.models.currentOrNull
        Map result = trained(targets, choices, earlier)
        File model = space.models.add(space.backend, result.file)
        def lines = ['On the held-back regions:', "New model: ${ModelShelf.describeScores(result.held_back)}"]
        lines += result.held_back.confusion.collect { clicked, found ->
            "$clicked, found as: " + found.findAll { it.value }.collect { name, count -> "$count $name" }.join(', ')
        }
        if (result.earlier_held_back)
            lines += ['On those that the earlier model was not trained on:',
                      "New model: ${ModelShelf.describeScores(result.compared_held_back)}",
                      "Earlier model: ${ModelShelf.describeScores(result.earlier_held_back)}"]
        else if (earlier)
            lines += 'No comparison with the earlier model: it was trained on held-back regions, or does not fit these images.'
        (lines + "Saved as ${model.name}, and now in use.").join('\n')
    }

    /** Like `train`, but leaves the project as it is. */
    String trainInto(File model, List<Target> targets, Map choices) {
        Map result = trained(targets, choices, null)
        space.backend.download(result.file, model)
        "Held back: ${ModelShelf.describeScores(result.held_back)}."
    }

    /** Shows the labels that training would start from, as detections. Gives their number. */
    int preview(Target target, ImagePlane plane, Map choices) {
        def batch = CellBatch.fromText(space.resultOf(learningSpec([target], choices, plane) + [kind: 'preview']).cells)
        def cells = Detections.of(batch, plane, CellId.PREVIEW, 0, PathClass.fromString('Label preview*', 0x00E63C))
        space.host.exclusively { withoutPreview(target).add(null, cells).applyTo(target.data.hierarchy) }
        cells.size()
    }

    static Change withoutPreview(Target target) {
        new Change().remove(target.data.hierarchy.detectionObjects.findAll { CellId.run(it.getID()) == CellId.PREVIEW })
    }

    /** Writes what the image teaches, for `somapoint train` on the image's file. */
    void export(Target target, File file) {
        String fingerprint = ImageFile.identify(space.installation, target)
        Map collection = space.backend.post('/annotations', space.objectsOf(target))
        space.installation.callPython('write-export', [path: file.absolutePath, text: Backend.JSON.toJson(collection), fingerprint: fingerprint])
    }

    private Map trained(List<Target> targets, Map choices, File earlier) {
        space.resultOf(learningSpec(targets, choices, ImagePlane.defaultPlane) +
                choices.subMap('method', 'effort', 'seed', 'synthesis', 'members', 'from_scratch') +
                [kind: 'train', earlier_model: earlier == null ? null : space.backend.upload(earlier)])
    }

    private Map learningSpec(List<Target> targets, Map choices, ImagePlane plane) {
        if (!targets)
            throw new Problem('No image has any clicks. Choose Start, click every cell in a box, and mark it finished.')
        [images: targets.collect { [image: space.imageOf(it, plane), objects: space.objectsOf(it)] }] + choices.subMap('classes', 'channels')
    }
}
