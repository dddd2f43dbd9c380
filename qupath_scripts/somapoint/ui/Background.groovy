package somapoint.ui

import javafx.application.Platform
import javafx.geometry.Insets
import javafx.scene.Scene
import javafx.scene.control.Button
import javafx.scene.control.Label
import javafx.scene.control.ProgressBar
import javafx.scene.layout.VBox
import javafx.stage.Stage
import org.slf4j.LoggerFactory
import qupath.fx.dialogs.Dialogs
import somapoint.client.Monitor
import somapoint.client.Problem

import java.util.concurrent.CancellationException

/** Work off the UI thread, with a progress window that leaves QuPath usable. */
class Background implements Monitor {
    private final Stage window = new Stage()
    private final Label status = new Label('Starting'), lastNote = new Label(wrapText: true, minHeight: 55)
    private final ProgressBar bar = new ProgressBar(maxWidth: Double.MAX_VALUE)
    private volatile boolean stopped

    /** Runs `work` with a Monitor, then gives its result to `then` on the UI thread. */
    static void run(Stage owner, String title, Closure work, Closure then = {}) {
        def monitor = new Background(owner, title)
        Thread.startDaemon("somapoint: $title") {
            def outcome
            try {
                def result = work(monitor)
                outcome = { then(result) }
            } catch (Throwable error) {
                outcome = { throw error }
            }
            Platform.runLater {
                monitor.window.close()
                reportingErrors(outcome)
            }
        }
    }

    static void reportingErrors(Closure action) {
        try {
            action()
        } catch (CancellationException ignored) {
            Dialogs.showInfoNotification('Somapoint', 'Cancelled.')
        } catch (Problem problem) {
            Dialogs.showErrorMessage('Somapoint', problem.message)
        } catch (OutOfMemoryError ignored) {
            Dialogs.showErrorMessage('Somapoint', 'QuPath ran out of memory. Give it more in its preferences, or detect in fewer regions.')
        } catch (Throwable error) {
            LoggerFactory.getLogger(Background).error('Somapoint failed', error)
            Dialogs.showErrorMessage('Somapoint', "Something unexpected went wrong: $error\nTry again; if it repeats, report it with the text of View > Show log.")
        }
    }

    static String duration(double seconds) {
        seconds < 90 ? "${Math.ceil(seconds) as int} s" : seconds < 5400 ? "${Math.round(seconds / 60)} min" : String.format('%.1f h', seconds / 3600)
    }

    private Background(Stage owner, String title) {
        def cancel = new Button(text: 'Cancel', cancelButton: true)
        cancel.onAction = { stopped = true; cancel.disable = true }
        window.onCloseRequest = { it.consume(); cancel.fire() }
        window.initOwner(owner)
        window.title = "Somapoint: $title"
        window.scene = new Scene(new VBox(8, status, bar, lastNote, cancel).tap { padding = new Insets(14); prefWidth = 460 })
        window.show()
    }

    @Override
    void progress(String stage, double fraction, double secondsLeft) {
        Platform.runLater {
            status.text = stage + (secondsLeft >= 0 ? ": ${duration(secondsLeft)} left" : '')
            bar.progress = fraction
        }
    }

    @Override
    void note(String message) {
        LoggerFactory.getLogger(Background).info(message)
        Platform.runLater { lastNote.text = (lastNote.text.readLines().takeRight(1) + message).join('\n') }
    }

    @Override
    boolean isCancelled() {
        stopped
    }
}
