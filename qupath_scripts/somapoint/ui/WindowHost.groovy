package somapoint.ui

import javafx.application.Platform
import qupath.lib.gui.QuPathGUI
import qupath.lib.images.ImageData
import somapoint.work.Host

import java.util.concurrent.Callable
import java.util.concurrent.ExecutionException
import java.util.concurrent.FutureTask

/** With a window, hierarchies belong to the UI thread. */
class WindowHost extends Host {
    QuPathGUI qupath

    @Override
    List<ImageData> getOpen() {
        qupath.allViewers*.imageData.findAll()
    }

    @Override
    def exclusively(Closure action) {
        if (Platform.isFxApplicationThread())
            return action()
        def task = new FutureTask(action as Callable)
        Platform.runLater(task)
        try {
            return task.get()
        } catch (ExecutionException error) {
            throw error.cause
        }
    }
}
