package somapoint.work

import qupath.lib.images.ImageData
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO
import qupath.lib.objects.PathObject
import qupath.lib.objects.hierarchy.PathObjectHierarchy
import qupath.lib.projects.DefaultProject
import qupath.lib.projects.Project
import qupath.lib.projects.ProjectImageEntry
import qupath.lib.regions.ImagePlane
import somapoint.client.Backend
import somapoint.client.Installation
import somapoint.client.Job
import somapoint.client.Monitor
import somapoint.client.Problem

import java.nio.file.Path

/** One command's view of a project, its images and the server. The menu, scripts and paquo share it. */
class Workspace {
    final Installation installation
    /** Null when an image is open on its own. */
    final Project project
    final Host host
    final Monitor monitor
    final Pixels pixels = new Pixels()
    /** What this command's jobs have warned of. */
    final List<String> warnings = []
    /** Whether this command's runs count folded, out-of-focus and inked areas too. */
    boolean keepArtefacts

    Workspace(Installation installation, Project project, Host host, Monitor monitor) {
        this.installation = installation
        this.project = project
        this.host = host
        this.monitor = monitor
    }

    Backend getBackend() {
        installation.connect()
    }

    File getFolder() {
        if (project?.path == null)
            throw new Problem('Models are kept in a project. Create one with File > Project, and add this image to it.')
        folderOf(project)
    }

    static File folderOf(Project project) {
        project.path.resolveSibling('somapoint').toFile()
    }

    ModelShelf getModels() {
        new ModelShelf(new File(folder, 'models'))
    }

    Job run(Map spec) {
        def job = Job.run(backend, spec, pixels, monitor)
        if (job.result.warning)
            warn([job.result.warning as String])
        job
    }

    void warn(List<String> messages) {
        warnings.addAll(messages)
        messages.each { monitor.note(it) }
    }

    Map resultOf(Map spec) {
        run(spec).withCloseable { it.result }
    }

    Map imageOf(Target target, ImagePlane plane = ImagePlane.defaultPlane) {
        pixels.describe(target.data.server, target.name, plane)
    }

    Map objectsOf(Target target) {
        (host.exclusively { new ImageObjects(target.data) } as ImageObjects).describe(target.name)
    }

    List annotationsOf(Target target) {
        ImageObjects.features(host.exclusively { new ArrayList<PathObject>(target.data.hierarchy.annotationObjects) } as List)
    }

    /** The entry as it is now: from its viewer if it is open, and else from its file. */
    Target load(ProjectImageEntry entry) {
        ImageData open = openData(entry)
        if (open != null)
            return new Target(open, entry)
        ImageData data
        try {
            data = entry.readImageData()
            // From 0.6 on the image is opened lazily, and a missing file should show here.
            Objects.requireNonNull(data.server, 'no reader')
        } catch (IOException | RuntimeException error) {
            throw new Problem("${entry.imageName} cannot be opened (${error.message}). " +
                    'If its file has moved, open the project in QuPath and update its location.', error)
        }
        def target = new Target(data, entry, true)
        // For a file that it cannot read, QuPath gives empty data, which a save would make final.
        if (wasEverSaved(entry) && data.lastSavedPath == null) {
            target.close()
            throw new Problem("${entry.imageName} has objects that this QuPath cannot read. " +
                    "Use the version that saved them, or restore ${dataFile(entry)} from a backup.")
        }
        target
    }

    /** Without opening the image, whose file may be out of reach. Null if it has no data. */
    PathObjectHierarchy hierarchyOf(ProjectImageEntry entry) {
        ImageData open = openData(entry)
        if (open != null || !wasEverSaved(entry))
            return open?.hierarchy
        // On a file that is cut short, readHierarchy never returns, and it ignores QuPath's backup.
        endsWhole(dataFile(entry)) ? entry.readHierarchy() : load(entry).withCloseable { it.data.hierarchy }
    }

    ImageData openData(ProjectImageEntry entry) {
        host.exclusively { host.open.find { project.getEntry(it)?.getID() == entry.getID() } } as ImageData
    }

    /**
     * Runs `edit` on the target's objects wherever they are now: still in a viewer, in one again,
     * or back in the project's file, which is then saved. `edit` must be safe to repeat.
     */
    def edit(Target target, Closure edit) {
        while (true) {
            ImageData open = host.exclusively { host.open.find { it.is(target.data) } } as ImageData
            if (open == null && target.entry == null)
                throw new Problem("${target.name} was closed, and is in no project, so nothing was added. Open it and try again.")
            def now = open != null ? new Target(open, target.entry) : load(target.entry)
            try {
                boolean wasOpen = isOpen(now.data)
                def result = edit(now.data)
                if (!wasOpen && openData(target.entry) == null)
                    save(now)
                // If the user opened or closed the image meanwhile, that copy may lack the edit.
                if (wasOpen ? isOpen(now.data) : openData(target.entry) == null)
                    return result
            } finally {
                now.close()
            }
        }
    }

    /** QuPath's own save writes in place, so a kill would leave half a file as the image's data. */
    void save(Target target) {
        File file = dataFile(target.entry)
        Installation.replaceWhole(file, false) { Path draft ->
            draft.toFile().withOutputStream { PathIO.writeImageData(it, target.data) }
        }
        // The project browser shows this, and QuPath has no public way to make it.
        def summary = DefaultProject.ImageDataSummary.newInstance(target.data, file.lastModified())
        Installation.writeWhole(new File(file.parentFile, 'summary.json'), GsonTools.instance.toJson(summary).getBytes('UTF-8'))
    }

    private static File dataFile(ProjectImageEntry entry) {
        entry.entryPath.resolve('data.qpdata').toFile()
    }

    /** A save by QuPath that was stopped leaves the earlier data in a .bkp file. */
    private static boolean wasEverSaved(ProjectImageEntry entry) {
        entry.hasImageData() || new File(dataFile(entry).path + '.bkp').exists()
    }

    private static boolean endsWhole(File data) {
        data.length() > 3 && new RandomAccessFile(data, 'r').withCloseable {
            it.seek(it.length() - 3)
            it.readLine() == 'EOF'
        }
    }

    private boolean isOpen(ImageData data) {
        host.exclusively { host.open.any { it.is(data) } }
    }
}
