package somapoint.ui

import javafx.application.Platform
import javafx.beans.value.ChangeListener
import qupath.fx.dialogs.Dialogs
import qupath.fx.dialogs.FileChoosers
import qupath.lib.gui.QuPathGUI
import qupath.lib.gui.viewer.tools.PathTools
import qupath.lib.objects.PathObject
import somapoint.client.Installation
import somapoint.client.Monitor
import somapoint.client.Problem
import somapoint.work.Auditing
import somapoint.work.Detecting
import somapoint.work.Detections
import somapoint.work.Learning
import somapoint.work.ModelShelf
import somapoint.work.OpenMark
import somapoint.work.ProjectRun
import somapoint.work.StudyTable
import somapoint.work.Target
import somapoint.work.Workspace

/** The commands in QuPath's window. Each starts on the UI thread and captures its image at once. */
class Menu {
    private static final String THIS_IMAGE = 'This image', WHOLE_PROJECT = 'Whole project'

    final QuPathGUI qupath
    final Installation installation
    final WindowHost host
    private Map lastChoices = [:], lastStudyChoices = [:]
    private ReviewPanel panel

    Menu(QuPathGUI qupath, Installation installation) {
        this.qupath = qupath
        this.installation = installation
        host = new WindowHost(qupath: qupath)
        OpenMark.set(installation, qupath.project, true)
        qupath.projectProperty().addListener({ property, before, project -> OpenMark.set(installation, project, true) } as ChangeListener)
    }

    /** Runs the named command. Any thread may call this. */
    void perform(String command) {
        Platform.runLater { Background.reportingErrors { this."$command"() } }
    }

    void start() {
        def target = currentTarget(), plane = qupath.viewer.imagePlane
        inBackground('Start', { space -> new Learning(space).with { [start(target, plane), survey([target])] } }) { boxes, survey ->
            goTo(target, boxes[0])
            Forms.ask('Start', "Click once on every cell in a box, then choose Mark finished.\n\n${survey.advice}", ['OK'], [:], false)
            qupath.toolManager.selectedTool = PathTools.POINTS
        }
    }

    void clickNext() {
        inBackground('Click next', { new Learning(it).clickNext() }) { Forms.ask('Click next', it as String, ['OK'], [:], false) }
    }

    void markFinished() {
        def target = currentTarget(), hierarchy = target.data.hierarchy, viewer = qupath.viewer
        def selected = selectedAreas(), viewCenterXY = [viewer.centerPixelX, viewer.centerPixelY], plane = viewer.imagePlane
        inBackground('Mark finished', { new Learning(it).planFinish(target, selected, viewCenterXY, plane) }) { Map plan ->
            if (plan.warnings && !Forms.ask('Mark finished', plan.warnings.join('\n\n'), ['Every cell in it is clicked']))
                return
            if (!host.open.any { it.is(target.data) })
                throw new Problem("${target.name} was closed, so nothing was marked. Open it and try again.")
            Learning.markFinished(hierarchy, plan.areas)
            def left = Learning.waiting(hierarchy, plan.is_audit ? Auditing.FRAME : Learning.UNFINISHED)
            goTo(target, left.find())
            if (plan.is_audit)
                Dialogs.showInfoNotification('Somapoint', left ? "${left.size()} frame(s) to go." : 'That was the last frame. Choose Audit for the result.')
            else
                inBackground('Counting clicks', { new Learning(it).survey([target]) }) { Dialogs.showInfoNotification('Somapoint', it.advice) }
        }
    }

    void previewLabels() {
        def target = currentTarget(), plane = qupath.viewer.imagePlane
        inBackground('Preview labels', { new Learning(it).preview(target, plane, [:]) }) { count ->
            Dialogs.builder().title('Somapoint: Preview labels').nonModal().buttons('Remove preview')
                    .contentText("These $count outlines are where training starts. It improves them as it goes.").showAndWait()
            Learning.withoutPreview(target).applyTo(target.data.hierarchy)
        }
    }

    void train() {
        workspace(null).folder
        def target = qupath.imageData == null ? null : currentTarget()
        String scope = target == null ? WHOLE_PROJECT : qupath.project.imageList.size() == 1 ? THIS_IMAGE :
                Forms.ask('Train', 'Learn from the clicks and reviewed regions of:', [WHOLE_PROJECT, THIS_IMAGE])
        if (scope == null)
            return
        inBackground('Train', { Workspace space ->
            def learning = new Learning(space), earlier = space.models.currentOrNull
            def targets = scope == THIS_IMAGE ? [target] : learning.teachingImages()
            try {
                def info = space.backend.get('/info'), survey = learning.survey(targets)
                if (!survey.teaching)
                    throw new Problem("There is nothing to learn from yet. ${survey.advice}")
                def channels = targets[0].data.server.metadata.channels*.name
                Map choices = host.exclusively { Forms.training(info, survey, channels, lastChoices) }
                if (choices?.classes == [] || choices?.channels == [] || choices?.members == [])
                    throw new Problem('Tick at least one class, one channel and, for ensemble, one member.')
                lastChoices = choices ?: lastChoices
                def doubts = choices == null ? [] : learning.doubts(targets, choices)
                if (doubts && !host.exclusively { Forms.ask('Train', doubts.join('\n\n'), ['Train anyway']) })
                    choices = null
                choices == null ? [null, null, null] : [learning.train(targets, choices), earlier, space.models]
            } finally {
                targets*.close()
            }
        }) { report, earlier, shelf ->
            def buttons = earlier ? ['Use the new model', 'Go back to the earlier one'] : ['OK']
            if (report && Forms.ask('Train', report, buttons, [:], false) == 'Go back to the earlier one')
                shelf.use(earlier)
        }
    }

    void detect() {
        File model = workspace(null).models.current
        def target = qupath.imageData == null ? null : currentTarget(), plane = qupath.viewer.imagePlane
        def regions = target == null ? [] : selectedAreas()
        def scopes = (regions ? ['Selected annotations'] : []) + (target == null ? [] : ['All tissue']) + WHOLE_PROJECT
        String scope = Forms.ask('Detect', "Model: ${model.name}\nCorrections and reviewed regions are kept.", scopes)
        if (scope == WHOLE_PROJECT)
            detectInProject(model)
        else if (scope != null)
            inBackground('Detect', { Workspace space ->
                [new Detecting(space).detect(target, scope == 'All tissue' ? [] : regions, plane, model), space.warnings]
            }) { count, warnings ->
                added('Detect', target, count, warnings)
            }
    }

    void review() {
        currentTarget()
        panel = panel ?: new ReviewPanel(this)
        panel.show()
    }

    void audit() {
        def target = currentTarget(), hierarchy = target.data.hierarchy, plane = qupath.viewer.imagePlane
        def regions = selectedAreas().findAll { Detections.className(it) != Auditing.FRAME }
        Map choices = Forms.audit(regions.size(), hierarchy.annotationObjects.any { Detections.className(it) == Auditing.FRAME },
                Learning.waiting(hierarchy, Auditing.FRAME).size())
        def clickFrames = {
            qupath.overlayOptions.showDetections = false
            hierarchy.selectionModel.clearSelection()
            goTo(target, Learning.waiting(hierarchy, Auditing.FRAME).find())
            qupath.toolManager.selectedTool = PathTools.POINTS
        }
        if (choices?.action == Forms.LAY_FRAMES)
            inBackground('Audit', { new Auditing(it).layFrames(target, regions, plane, choices) }) { clickFrames() }
        else if (choices?.action == Forms.GO_ON)
            clickFrames()
        else if (choices != null)
            inBackground('Audit', { new Auditing(it).outcome(target, choices.thickness) }) {
                qupath.overlayOptions.showDetections = true
                Forms.ask('Audit', it as String, ['OK'], [:], false)
            }
    }

    void studyTable() {
        workspace(null).folder
        Map choices = Forms.study(lastStudyChoices)
        if (choices == null)
            return
        lastStudyChoices = choices
        inBackground('Study table', { new StudyTable(it).write(choices) }) { Forms.ask('Study table', it as String, ['OK'], [:], false) }
    }

    void models() {
        def shelf = workspace(null).models
        inBackground('Models', { Workspace space ->
            shelf.all.collectEntries { model ->
                try {
                    def scores = space.backend.get("/models/${space.backend.upload(model)}").held_back
                    return ["${model.name}: ${ModelShelf.describeScores(scores)}".toString(), model]
                } catch (Problem ignored) {
                    return [model.name, model]
                }
            }
        }) { Map<String, File> models ->
            def choice = Forms.choice(models.keySet() as List, models.find { it.value == shelf.currentOrNull }?.key)
            String pressed = Forms.ask('Models', 'Each score is from that model\'s own held-back regions.',
                    (models ? ['Use'] : []) + 'Add from file', [Model: choice])
            File file = pressed == 'Add from file' ? FileChoosers.promptForFile('A model from somapoint train') : null
            if (pressed == 'Use')
                shelf.use(models[choice.value])
            else if (file != null)
                inBackground('Models', { shelf.add(it.backend, it.backend.upload(file)) })
        }
    }

    void exportAnnotations() {
        def target = currentTarget()
        File file = FileChoosers.promptToSaveFile('Export annotations', new File(target.name + '.geojson'))
        if (file != null)
            inBackground('Export annotations', { new Learning(it).export(target, file) }) { Dialogs.showInfoNotification('Somapoint', "Wrote $file") }
    }

    void importDetections() {
        def target = currentTarget()
        File file = FileChoosers.promptForFile('A GeoJSON file from somapoint detect')
        if (file != null)
            inBackground('Import detections', { [new Detecting(it).importFile(target, file), it.warnings] }) { count, warnings ->
                added('Import detections', target, count, warnings)
            }
    }

    void settings() {
        Map settings = Forms.settings(installation.settings)
        if (settings == null)
            return
        installation.settings = settings
        inBackground('Connecting', { "Connected to somapoint ${it.backend.get('/info').version} at ${it.backend.url}." }) {
            Dialogs.showInfoNotification('Somapoint', it)
        }
    }

    Workspace workspace(Monitor monitor) {
        new Workspace(installation, qupath.project, host, monitor)
    }

    Target currentTarget() {
        if (qupath.imageData == null)
            throw new Problem('Open an image first.')
        Target.of(qupath.project, qupath.imageData)
    }

    List<PathObject> selectedAreas() {
        qupath.imageData.hierarchy.selectionModel.selectedObjects.findAll { it.isAnnotation() && it.getROI().isArea() } as List
    }

    private void detectInProject(File model) {
        inBackground('Detect in project', { Workspace space ->
            def run = new ProjectRun(space, model)
            int left = run.remaining.size(), done = space.project.imageList.size() - left
            double seconds = run.estimateSeconds()
            String text = (done ? "$done image(s) are done from an unfinished run. " : '') + "$left image(s) will take " +
                    (seconds < 0 ? 'an unknown time' : "about ${Background.duration(seconds)}") +
                    '. Each is saved when it is done, open images too. If you stop, Detect goes on from there.'
            host.exclusively { Forms.ask('Detect in project', text, ['Run']) } ? run.run() : null
        }) { report ->
            qupath.refreshProject()
            if (report)
                Dialogs.showMessageDialog('Somapoint', report as String)
        }
    }

    private void added(String title, Target target, int count, List<String> warnings) {
        panel?.forgetHistory()
        Dialogs.showInfoNotification('Somapoint', "${target.name}: $count cells added.")
        if (warnings)
            Forms.ask(title, warnings.join('\n'), ['OK'], [:], false)
    }

    private void goTo(Target target, PathObject box) {
        def viewer = qupath.viewer
        if (box == null || !viewer.imageData.is(target.data))
            return
        def roi = box.getROI()
        // A frame cut by its region's edge may be a sliver, and must be seen among its surroundings.
        double sidePx = Math.max(Math.max(roi.boundsWidth, roi.boundsHeight), 64d)
        double downsample = 1.4 * sidePx / Math.min(viewer.view.width, viewer.view.height)
        viewer.setZPosition(roi.z)
        viewer.setTPosition(roi.t)
        viewer.setDownsampleFactor(downsample)
        viewer.setCenterPixelLocation(roi.boundsX + roi.boundsWidth / 2, roi.boundsY + roi.boundsHeight / 2)
    }

    private void inBackground(String title, Closure work, Closure then = {}) {
        def project = qupath.project
        Background.run(qupath.stage, title, { Monitor monitor -> work(new Workspace(installation, project, host, monitor)) }, then)
    }
}
