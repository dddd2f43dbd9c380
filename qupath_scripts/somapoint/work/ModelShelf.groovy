package somapoint.work

import somapoint.client.Backend
import somapoint.client.Installation
import somapoint.client.Problem

/** A project's models. None is ever replaced; one is in use. */
class ModelShelf {
    private static final String SUFFIX = '.somapoint'

    final File folder

    ModelShelf(File folder) {
        this.folder = folder
    }

    /** Newest first. */
    List<File> getAll() {
        (folder.listFiles() ?: []).findAll { it.name.endsWith(SUFFIX) }.sort { it.name }.reverse()
    }

    File getCurrentOrNull() {
        def choice = new File(folder, 'in-use.txt')
        choice.exists() ? all.find { it.name == choice.getText('UTF-8').trim() } : null
    }

    File getCurrent() {
        currentOrNull ?: { throw new Problem('This project has no model in use. Choose Train first, or pick one under Models.') }()
    }

    void use(File model) {
        Installation.writeWhole(new File(folder, 'in-use.txt'), model.name.getBytes('UTF-8'))
    }

    /** Keeps the server's file `id` and puts it to use. */
    File add(Backend backend, String id) {
        Map facts = backend.get("/models/$id")
        def model = OutputPaths.selectTimestampedPath(folder, "_${facts.method}_${id.take(6)}", SUFFIX)
        backend.download(id, model)
        use(model)
        model
    }

    static String describeScores(Map scores) {
        def figure = { it == null ? 'undefined' : String.format(Locale.ROOT, '%.3f', it as double) }
        "det-F1 ${figure(scores.det_f1)}, count error ${figure(scores.rce)} (${scores.found_count} found, ${scores.true_count} clicked)"
    }
}
