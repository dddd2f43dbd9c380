package somapoint.work

import groovy.transform.CompileStatic
import qupath.lib.objects.PathObject
import qupath.lib.projects.ProjectImageEntry
import somapoint.client.Installation
import somapoint.client.Problem

import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.util.concurrent.CancellationException

/** Counts per region for a whole project, as its objects stand now. */
class StudyTable {
    private final Workspace space

    StudyTable(Workspace space) {
        this.space = space
    }

    /** Choices are `animals` (a file), `positive` and `positive_above`. Gives what to tell the user. */
    String write(Map choices) {
        def studiesDirectory = new File(space.folder, 'studies')
        String animals = choices.animals ? space.backend.upload(existing(choices.animals as File)) : null
        String model = space.models.currentOrNull?.with { space.backend.upload(it) }
        Map spec = [kind: 'count', model: model, positive: choices.positive ?: null, positive_above: level(choices)]
        def all = space.project.imageList
        def entries = all.withIndex().collect { entry, index ->
            if (space.monitor.cancelled)
                throw new CancellationException()
            space.monitor.progress("Counting ${entry.imageName}", index / (double) all.size(), -1)
            def metadata = entry.metadataKeys.collectEntries { [it, entry.getMetadataValue(it) ?: ''] }
            [id: entry.getID(), name: entry.imageName, metadata: metadata] + counted(entry, spec)
        }
        Map answer = space.backend.post('/study', [entries: entries, animals: animals, model: model])
        def folder = OutputPaths.selectTimestampedPath(studiesDirectory)
        answer.files.each { String name, String content -> Installation.writeWhole(new File(folder, name), content.decodeBase64()) }
        (["Wrote ${answer.files.keySet().join(', ')} to $folder"] + answer.notes).join('\n')
    }

    /** An image that fails does so alone. */
    private Map counted(ProjectImageEntry entry, Map spec) {
        try {
            return space.load(entry).withCloseable { Target target ->
                def objects = space.host.exclusively { new ImageObjects(target.data) } as ImageObjects
                def job = spec + [image: space.imageOf(target), objects: objects.describe(target.name), slider_confidence: objects.sliderConfidence]
                space.resultOf(spec.positive ? job + [means: column(objects.cells, "${spec.positive}: Mean")] : job)
            }
        } catch (Problem problem) {
            return [failure: problem.message]
        }
    }

    @CompileStatic
    private static String column(List<PathObject> cells, String measurement) {
        def values = ByteBuffer.allocate(4 * cells.size()).order(ByteOrder.LITTLE_ENDIAN)
        for (PathObject cell : cells)
            values.putFloat((float) cell.measurementList.get(measurement))
        Base64.encoder.encodeToString(values.array())
    }

    private static Double level(Map choices) {
        String text = choices.positive_above?.toString()?.trim()
        if (!choices.positive && !text)
            return null
        if (!choices.positive || !(text ==~ /-?\d*\.?\d+/))
            throw new Problem('To count positive cells, give both a channel and a level such as 0.25, with a decimal point.')
        text as double
    }

    private static File existing(File file) {
        file.isFile() ? file : { throw new Problem("There is no file $file. Check the path.") }()
    }
}
