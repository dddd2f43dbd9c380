package somapoint.work

import qupath.lib.images.ImageData
import qupath.lib.objects.PathObject
import qupath.lib.projects.Project
import qupath.lib.regions.ImagePlane
import somapoint.client.Installation
import somapoint.client.Monitor
import somapoint.client.Problem

/** The commands under `QuPath script`, with `--args name=value` in place of dialogs. */
class Headless implements Monitor {
    private static final List<String> OPTIONS = ['scope', 'method', 'effort', 'seed', 'classes', 'channels', 'regions',
                                                 'z', 't', 'file', 'confidence', 'url', 'token-file', 'certificate',
                                                 'synthesis', 'members', 'from_scratch', 'positive', 'positive_above',
                                                 'frames', 'thickness', 'keep_artefacts']

    private final Workspace space
    private final ImageData data
    private final Map<String, String> options
    private long printedAtMs = System.currentTimeMillis()

    Headless(Installation installation, Project project, ImageData data, List<String> arguments) {
        this.data = data
        space = new Workspace(installation, project, new Host(open: data == null ? [] : [data]), this)
        options = arguments.collectEntries { argument ->
            def (name, value) = argument.split('=', 2) as List
            if (!(name in OPTIONS) || value == null)
                throw new Problem("\"$argument\" is not understood. Give name=value, with a name from $OPTIONS.")
            [name, value]
        }
        OpenMark.set(installation, project, false)
    }

    void start() {
        note("${new Learning(space).start(target, plane).size()} boxes are unfinished.")
        note(new Learning(space).survey([target]).advice)
    }

    void clickNext() {
        note(new Learning(space).clickNext())
    }

    void markFinished() {
        Learning.markFinished(target.data.hierarchy, requiredRegions)
    }

    void previewLabels() {
        note("${new Learning(space).preview(target, plane, choices)} labels are shown until the next Detect.")
    }

    void train() {
        def learning = new Learning(space)
        def targets = options.scope == 'project' ? learning.teachingImages() : [target]
        try {
            note(learning.train(targets, choices))
        } finally {
            targets*.close()
        }
    }

    void detect() {
        if (!(options.keep_artefacts in [null, 'true', 'false']))
            throw new Problem("keep_artefacts must be true or false, got \"${options.keep_artefacts}\".")
        space.keepArtefacts = options.keep_artefacts == 'true'
        if (options.scope == 'project')
            note(new ProjectRun(space, space.models.current).run())
        else
            note("${new Detecting(space).detect(target, options.regions ? requiredRegions : [], plane)} cells added.")
    }

    void review() {
        if (options.confidence)
            note("${Confidence.applyThreshold(target.data, options.confidence as double)} cells are shown.")
        if (options.regions || !options.confidence)
            Corrections.markReviewed(target.data.hierarchy, requiredRegions, true)
    }

    void audit() {
        def auditing = new Auditing(space)
        if (options.frames)
            note("${auditing.layFrames(target, options.regions ? requiredRegions : [], plane, options)} frames are laid.")
        else
            note(auditing.outcome(target, options.thickness))
    }

    void studyTable() {
        note(new StudyTable(space).write(options.subMap('positive', 'positive_above') + [animals: options.file ? file : null]))
    }

    void models() {
        if (options.file)
            space.models.add(space.backend, space.backend.upload(file))
        space.models.all.each { note(it.name + (it == space.models.currentOrNull ? ' (in use)' : '')) }
    }

    void exportAnnotations() {
        new Learning(space).export(target, file.directory ? new File(file, target.name.replaceAll(/[\\\/:]/, '_') + '.geojson') : file)
    }

    void importDetections() {
        note("${new Detecting(space).importFile(target, file)} cells added.")
    }

    void settings() {
        // From a file, because other users can see a command line.
        String token = options['token-file'] ? new File(options['token-file']).text : ''
        space.installation.settings = [url: options.url ?: '', token: token, certificate: options.certificate ?: '']
        note("Connected to somapoint ${space.backend.get('/info').version} at ${space.backend.url}.")
    }

    @Override
    void progress(String stage, double fraction, double secondsLeft) {
        if (System.currentTimeMillis() - printedAtMs > 15_000 && fraction >= 0)
            note("$stage: ${Math.round(100 * fraction)}%" + (secondsLeft >= 0 ? ", ${Math.round(secondsLeft)} s left" : ''))
    }

    @Override
    void note(String message) {
        printedAtMs = System.currentTimeMillis()
        println message
    }

    @Override
    boolean isCancelled() {
        Thread.currentThread().isInterrupted()
    }

    private Target getTarget() {
        if (data == null)
            throw new Problem('There is no image. Give --image, or --project.')
        Target.of(space.project, data)
    }

    private ImagePlane getPlane() {
        ImagePlane.getPlane((options.z ?: '0') as int, (options.t ?: '0') as int)
    }

    private File getFile() {
        options.file ? new File(options.file) : { throw new Problem('Give --args file=PATH.') }()
    }

    private Map getChoices() {
        // QuPath splits its arguments at commas, so lists are joined with +.
        options.subMap('method', 'effort', 'seed', 'synthesis') +
                options.subMap('classes', 'channels', 'members', 'from_scratch').collectEntries { k, v -> [k, v.tokenize('+')] }
    }

    private List<PathObject> getRequiredRegions() {
        def names = options.regions?.tokenize('+') ?: []
        target.data.hierarchy.annotationObjects.findAll { it.getROI().isArea() && (it.name in names || Detections.className(it) in names) } as List ?:
                { throw new Problem("${target.name} has no such regions. Give --args regions=NAME, with the name or class of area annotations.") }()
    }
}
