// Runs as QuPath's startup script, in its window; see qupath_speed.py.
import com.google.gson.Gson
import javafx.application.Platform
import qupath.lib.gui.QuPathGUI
import qupath.lib.gui.prefs.PathPrefs
import qupath.lib.images.servers.ImageServers
import qupath.lib.objects.PathObjects
import qupath.lib.projects.Projects
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.ROIs
import qupath.lib.scripting.QP

import java.awt.image.BufferedImage
import java.lang.management.ManagementFactory
import java.util.concurrent.atomic.AtomicLong

Map given = new Gson().fromJson(new File(System.getenv('SOMAPOINT_BENCHMARK')).text, Map)
def window = QuPathGUI.instance
def loader = new GroovyClassLoader(this.class.classLoader).tap { addClasspath(given.library) }
def type = { loader.loadClass("somapoint.$it") }

Thread.start {
    def report = new ObservableMap().tap { addPropertyChangeListener { println "${it.propertyName}: ${it.newValue}" } }
    try {
        def host = type('ui.WindowHost').newInstance(qupath: window)
        def project = Projects.createProject(new File(given.project).tap { mkdirs() }, BufferedImage)
        def monitor = [progress: { a, b, c -> }, note: {}, isCancelled: { false }].asType(type('client.Monitor'))
        def space = type('work.Workspace').newInstance(type('client.Installation').newInstance(given.python, given.home), project, host, monitor)
        def detecting = type('work.Detecting').newInstance(space), plane = ImagePlane.defaultPlane
        def open = { String path ->
            def entry = project.addImage(ImageServers.buildServer(path).builder).tap { imageName = new File(path).name }
            // Asking for the image's type would block the window.
            def asking = PathPrefs.imageTypeSettingProperty(), usual = asking.get()
            host.exclusively {
                asking.set(PathPrefs.ImageTypeSetting.AUTO_ESTIMATE)
                window.project = project
                window.openImageEntry(entry)
                asking.set(usual)
            }
            // Older OpenSlide reads no pixel size from a plain TIFF.
            host.exclusively { QP.setPixelSizeMicrons(window.imageData, 0.22, 0.22, null) }
            type('work.Target').of(project, window.imageData)
        }
        def seconds = { Closure work ->
            long start = System.nanoTime()
            work()
            // Until the viewer has taken the change in and the spatial index is built.
            host.exclusively { window.imageData.hierarchy.getObjectsForROI(null, ROIs.createRectangleROI(0, 0, 9, 9, plane)) }
            Math.round((System.nanoTime() - start) / 1e7) / 100d
        }
        space.models.add(space.backend, space.backend.upload(new File(given.model)))

        def target = open(given.slide)
        def regionAt = { PathObjects.createAnnotationObject(ROIs.createRectangleROI(it, it, 2000, 2000, plane)) }
        report['first 2000 px region, s'] = seconds { detecting.detect(target, [regionAt(2000)], plane) }
        report['further regions, s'] = [5000, 8000, 11000].collect { at -> seconds { detecting.detect(target, [regionAt(at)], plane) } }
        report['whole slide to saved project, s'] = seconds { detecting.detect(target, [], plane); space.save(target) }
        report['its cells'] = target.data.hierarchy.detectionObjects.size()

        def job = space.run(kind: 'import', file: space.backend.upload(new File(given.million)), image: space.imageOf(target))
        host.exclusively { target.data.hierarchy.clearAll(); window.viewer.setDownsampleFactor(1) }
        def longestPauseMs = new AtomicLong()
        def watch = Thread.startDaemon {
            while (!Thread.interrupted()) {
                long asked = System.currentTimeMillis()
                Platform.runLater { longestPauseMs.accumulateAndGet(System.currentTimeMillis() - asked, Math::max) }
                sleep(50) { Thread.currentThread().interrupt(); true }
            }
        }
        report['a million from the job into the hierarchy, s'] = seconds {
            report.added = type('work.FoundCells').newInstance(job, [], plane).mergeInto(target.data, 'slide', host, monitor)
        }
        sleep(2000)
        watch.interrupt()
        report['longest pause of the window, s'] = longestPauseMs.get() / 1000d
        System.gc()
        report['heap used and allowed, MB'] = ManagementFactory.memoryMXBean.heapMemoryUsage.with { [used >> 20, max >> 20] }

        def corrections = type('work.Corrections').newInstance(space, target)
        def cells = target.data.hierarchy.detectionObjects.take(3) as List
        corrections.warmUp(plane)
        report['among them: delete, s'] = seconds { corrections.delete([cells[0]]) }
        report['add by click, s'] = seconds { cells[0].getROI().with { corrections.add(centroidX, centroidY, plane) } }
        report['split, s'] = seconds { cells[1].getROI().with { corrections.split(cells[1], [[centroidX - 2, centroidY], [centroidX + 2, centroidY]]) } }
    } catch (Throwable error) {
        error.printStackTrace()
        report.error = error.toString()
    }
    new File(given.report).text = new Gson().toJson(report.content)
    System.exit(0)
}
