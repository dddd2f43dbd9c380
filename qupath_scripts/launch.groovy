// Evaluated by each installed script, with `folder` (its own), `command` and `arguments` set.
// Without a command it adds the Extensions menu, as the startup script does.
import com.google.gson.Gson
import qupath.fx.dialogs.Dialogs
import qupath.lib.gui.QuPathGUI
import qupath.lib.scripting.QP

import java.util.concurrent.CompletableFuture


Map config = new Gson().fromJson(new File(folder, 'install.json').getText('UTF-8'), Map)
def parentLoader = getClass().classLoader
def load = {
    def loader = new GroovyClassLoader(parentLoader)
    loader.addURL(folder.toURI().toURL())
    [loader, loader.loadClass('somapoint.client.Installation').newInstance(config.python, config.user_folder, config.python_prefix ?: [])]
}

def qupath = QuPathGUI.getInstance()
if (qupath == null) {
    def (loader, installation) = load()
    def headless = loader.loadClass('somapoint.work.Headless').newInstance(installation, QP.project, QP.currentImageData, arguments)
    headless."$command"()
    return
}

// One menu for the window, whichever way its commands are reached. Compiling it takes seconds, off the UI thread.
def menu = qupath.stage.properties.computeIfAbsent('somapoint.menu') {
    CompletableFuture.supplyAsync {
        def (loader, installation) = load()
        loader.loadClass('somapoint.ui.Menu').newInstance(qupath, installation)
    }
}
def perform = { String name ->
    menu.whenComplete { loaded, error ->
        if (error == null)
            loaded.perform(name)
        else
            Dialogs.showErrorMessage('Somapoint', "The menu did not load. Run \"somapoint qupath install\" again.\n$error")
    }
}
if (command != null)
    perform(command)
else
    config.commands.each { title, name -> qupath.installCommand("Extensions>Somapoint>$title", { perform(name) } as Runnable) }
null
