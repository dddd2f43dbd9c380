package somapoint.ui

import javafx.animation.PauseTransition
import javafx.application.Platform
import javafx.beans.value.ChangeListener
import javafx.event.EventHandler
import javafx.geometry.Insets
import javafx.scene.Scene
import javafx.scene.control.Button
import javafx.scene.control.ButtonBase
import javafx.scene.control.Label
import javafx.scene.control.Slider
import javafx.scene.control.ToggleButton
import javafx.scene.control.Tooltip
import javafx.scene.input.MouseButton
import javafx.scene.input.MouseEvent
import javafx.scene.layout.TilePane
import javafx.scene.layout.VBox
import javafx.stage.Stage
import javafx.util.Duration
import qupath.lib.gui.viewer.tools.PathTools
import qupath.lib.objects.PathObject
import somapoint.client.Monitor
import somapoint.client.Problem
import somapoint.work.Change
import somapoint.work.Confidence
import somapoint.work.Corrections
import somapoint.work.Detections

import java.util.concurrent.Executors

/** The reviewer's buttons. They act on the image that is showing when they are pressed. */
class ReviewPanel implements Monitor {
    private final Menu menu
    private final Stage window = new Stage(title: 'Somapoint: Review')
    private final Label status = new Label(wrapText: true, minHeight: 55), threshold = new Label()
    private final ToggleButton adding = new ToggleButton('Add cells'), splitting = new ToggleButton('Split')
    private final Slider slider = new Slider(0, 1, 0.5)
    /** One at a time, in the order of the clicks. */
    private final edits = Executors.newSingleThreadExecutor { new Thread(it as Runnable, 'somapoint: review').tap { daemon = true } }
    private final Set<UUID> seen = []
    private final List<List<Double>> splitClicks = []
    private PathObject toSplit
    private History history
    private boolean settingSlider

    ReviewPanel(Menu menu) {
        this.menu = menu
        def buttons = new TilePane(6, 6,
                wired(adding, 'Then click on each missed cell') { modeChosen(adding, 'Click on each missed cell.') },
                wired(new Button('Delete'), 'The selected cells; the Delete key works too') { edit(selected()) { c, cells -> c.delete(cells) } },
                wired(splitting, 'Select a cell, press Split, click each part, press Split again') { toggleSplitting() },
                wired(new Button('Merge'), 'The selected cells become one') { edit(selected()) { c, cells -> c.merge(cells) } },
                wired(new Button('Edit outlines'), 'The selected cells become annotations that you can reshape') { edit(selected()) { c, cells -> c.makeEditable(cells) } },
                wired(new Button('Accept outlines'), 'All edited outlines become cells again') { edit(null) { c, none -> c.accept() } },
                wired(new Button('Next uncertain'), 'Step through the cells, least certain first') { nextUncertain() },
                wired(new Button('Undo'), 'Take back the last correction') { status.text = history?.undo() ? 'Undone.' : 'Nothing to undo.' },
                wired(new Button('Mark reviewed'), 'The selected regions are right: keep them, and learn from them') { markReviewed(true) },
                wired(new Button('Unmark reviewed'), 'Let the next Detect change the selected regions again') { markReviewed(false) })
        buttons.prefColumns = 2
        def settled = new PauseTransition(Duration.millis(40))
        settled.onFinished = { Background.reportingErrors { status.text = "${Confidence.applyThreshold(menu.currentTarget().data, slider.value)} cells." } }
        slider.blockIncrement = 0.02
        slider.valueProperty().addListener({ property, before, value ->
            threshold.text = String.format('Least confidence shown: %.2f', value)
            if (!settingSlider)
                settled.playFromStart()
        } as ChangeListener)
        window.initOwner(menu.qupath.stage)
        window.scene = new Scene(new VBox(8, buttons, threshold, slider, status).tap { padding = new Insets(12); prefWidth = 320 })
        window.onHidden = { endModes() }
        menu.qupath.stage.addEventFilter(MouseEvent.MOUSE_CLICKED, { MouseEvent click -> Background.reportingErrors { clicked(click) } } as EventHandler)
        menu.qupath.imageDataProperty().addListener({ property, before, data -> forgetHistory() } as ChangeListener)
    }

    void show() {
        window.show()
        window.toFront()
        if (history == null)
            forgetHistory()
    }

    /** Begins afresh, on another image or after a run. */
    void forgetHistory() {
        endModes()
        seen.clear()
        history?.close()
        history = null
        def data = menu.qupath.imageData
        if (data == null || !window.showing)
            return
        history = new History(data.hierarchy)
        def least = Confidence.leastCertain(data, seen)
        settingSlider = true
        slider.value = least == null ? 0 : Math.floor(100 * Detections.confidence(least)) / 100
        settingSlider = false
        def corrections = new Corrections(menu.workspace(this), menu.currentTarget()), plane = menu.qupath.viewer.imagePlane
        edits.execute {
            try {
                corrections.warmUp(plane)
            } catch (Problem ignored) {
                // The first real click says what is wrong.
            }
        }
    }

    @Override
    void progress(String stage, double fraction, double secondsLeft) {}

    @Override
    void note(String message) {}

    @Override
    boolean isCancelled() {
        false
    }

    private void clicked(MouseEvent click) {
        def viewer = menu.qupath.viewer
        def local = viewer.view.sceneToLocal(click.sceneX, click.sceneY)
        if (!(adding.selected || splitting.selected) || click.button != MouseButton.PRIMARY || !click.stillSincePress ||
                click.clickCount > 1 || !viewer.view.layoutBounds.contains(local))
            return
        def point = viewer.componentPointToImagePoint(local.x, local.y, null, false), plane = viewer.imagePlane
        if (adding.selected) {
            edit(null) { corrections, none -> corrections.add(point.x, point.y, plane) }
        } else {
            splitClicks << [point.x, point.y]
            status.text = "${splitClicks.size()} part(s). Press Split again when each has a click."
        }
    }

    private void toggleSplitting() {
        if (!splitting.selected) {
            def clicks = new ArrayList(splitClicks)
            if (clicks)
                edit(toSplit) { corrections, cell -> corrections.split(cell, clicks) }
            return
        }
        def cells = selected().findAll { Detections.isOurs(it) }
        if (cells.size() != 1) {
            splitting.selected = false
            throw new Problem('Select the one cell to split first.')
        }
        toSplit = cells[0]
        modeChosen(splitting, 'Click once in each part, then press Split again.')
    }

    private void modeChosen(ToggleButton mode, String instruction) {
        ([adding, splitting] - mode)*.selected = false
        splitClicks.clear()
        status.text = mode.selected ? instruction : ''
        // With the points tool, each click would also leave a point.
        menu.qupath.toolManager.selectedTool = PathTools.MOVE
    }

    private void endModes() {
        [adding, splitting]*.selected = false
    }

    private void edit(Object subject, Closure<Change> action) {
        def corrections = new Corrections(menu.workspace(this), menu.currentTarget()), recordIn = history
        edits.execute {
            def outcome
            try {
                Change undo = action(corrections, subject)
                outcome = { recordIn.record(undo); status.text = "${undo.removed.size()} added, ${undo.added.values().sum(0) { it.size() }} removed." }
            } catch (Throwable error) {
                outcome = { throw error }
            }
            Platform.runLater { Background.reportingErrors(outcome) }
        }
    }

    private void nextUncertain() {
        def data = menu.currentTarget().data, cell = Confidence.leastCertain(data, seen)
        status.text = cell == null ? 'You have seen them all.' : String.format('Confidence %.2f', Detections.confidence(cell))
        if (cell == null)
            return
        seen << cell.getID()
        data.hierarchy.selectionModel.selectedObject = cell
        menu.qupath.viewer.centerROI(cell.getROI())
    }

    private void markReviewed(boolean reviewed) {
        def hierarchy = menu.currentTarget().data.hierarchy, areas = menu.selectedAreas()
        if (!areas)
            throw new Problem('Select the region first.')
        if (reviewed && areas.any { Corrections.cellsIn(hierarchy, it) == 0 } &&
                !Forms.ask('Mark reviewed', 'A region has no detected cells, so all of it will be learned as background.', ['It has no cells']))
            return
        Corrections.markReviewed(hierarchy, areas, reviewed)
        status.text = "${areas.size()} region(s) ${reviewed ? 'marked' : 'no longer'} reviewed."
    }

    private List<PathObject> selected() {
        new ArrayList<>(menu.currentTarget().data.hierarchy.selectionModel.selectedObjects)
    }

    private static ButtonBase wired(ButtonBase button, String help, Closure action) {
        button.maxWidth = Double.MAX_VALUE
        button.tooltip = new Tooltip(help)
        button.onAction = { Background.reportingErrors(action) }
        button
    }
}
