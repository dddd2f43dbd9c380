package somapoint.work

import qupath.lib.projects.ProjectImageEntry
import qupath.lib.regions.ImagePlane
import somapoint.client.Problem
import somapoint.client.VersionedJson

import java.util.concurrent.CancellationException
import java.util.function.ToIntFunction

/** Detection over a whole project. It notes each saved image, so that it can go on after a stop. */
class ProjectRun {
    private static final int SAMPLED_IMAGES = 3

    private final Workspace space
    private final File model, record
    private final String modelId
    private final Set<String> done = []

    ProjectRun(Workspace space, File model) {
        this.space = space
        this.model = model
        record = new File(space.folder, 'unfinished-run.json')
        Map earlier = VersionedJson.read(record)
        modelId = space.backend.upload(model)
        if (earlier.model == modelId)
            done.addAll(earlier.done)
    }

    List<ProjectImageEntry> getRemaining() {
        space.project.imageList.findAll { !(it.getID() in done) }
    }

    /** From timed samples of a few of the remaining images; negative if none could be timed. */
    double estimateSeconds() {
        def entries = remaining
        def sampled = entries.collate(Math.max(1, Math.ceil(entries.size() / SAMPLED_IMAGES) as int))*.first()
        def seconds = sampled.findResults { entry ->
            try {
                return space.load(entry).withCloseable {
                    space.resultOf(kind: 'estimate', model: modelId, image: space.imageOf(it)).seconds
                }
            } catch (Problem ignored) {
                return null  // The run itself reports it.
            }
        }
        seconds ? seconds.average() * entries.size() : -1
    }

    String run() {
        runEach { ProjectImageEntry entry ->
            int count = space.load(entry).withCloseable { new Detecting(space).detect(it, [], ImagePlane.defaultPlane, model) }
            // What is noted as done must be on disk, also for an image that is open.
            def open = space.openData(entry)
            if (open != null)
                space.host.exclusively { entry.saveImageData(open) }
            count
        }
    }

    /** `detect` gives an entry's number of new cells. An image that fails does so alone. */
    String runEach(ToIntFunction<ProjectImageEntry> detect) {
        def entries = remaining, failures = []
        int skipped = space.project.imageList.size() - entries.size()
        entries.eachWithIndex { entry, index ->
            if (space.monitor.cancelled)
                throw new CancellationException()
            space.monitor.note("Image ${index + 1} of ${entries.size()}: ${entry.imageName}")
            try {
                space.monitor.note("${entry.imageName}: ${detect.applyAsInt(entry)} cells added.")
                done << entry.getID()
                VersionedJson.write(record, [model: modelId, done: done])
            } catch (Problem problem) {
                failures << problem.message
            }
        }
        if (failures)
            throw new Problem("${failures.size()} of ${entries.size()} images failed and are unchanged. " +
                    "Detect again to retry just those.\n${failures.join('\n')}")
        record.delete()
        (["Detected in ${entries.size()} image(s)" + (skipped ? ", after $skipped done earlier." : '.')] + space.warnings).join('\n')
    }
}
