package somapoint.client

import groovy.transform.CompileStatic

import java.nio.file.FileSystemException
import java.nio.file.Files
import java.nio.file.Path
import java.nio.file.StandardCopyOption

/** The Python that the menu was installed from, the user's settings, and the server to talk to. */
@CompileStatic
class Installation {
    private static final String LOCAL_SERVER = 'somapoint.server'
    private static final String REINSTALL = 'Run "somapoint qupath install" again.'
    private static final List<Integer> MOVE_RETRY_DELAYS_MS = [50, 150, 300, 500, 1000]

    final String python
    /** The user's private folder, shared with the Python side. */
    final File folder
    /** The command that Python is started through, if any. */
    private final List<String> pythonPrefix
    private Backend backend
    private Object backendFor

    Installation(String python, String folder, List<String> pythonPrefix = []) {
        this.python = python
        this.pythonPrefix = pythonPrefix
        this.folder = new File(folder)
    }

    /** `url`, `token` and `certificate` of a server elsewhere; without a `url`, work is done here. */
    Map<String, String> getSettings() {
        VersionedJson.read(new File(folder, 'settings.json')) as Map<String, String>
    }

    void setSettings(Map<String, String> settings) {
        VersionedJson.write(new File(folder, 'settings.json'), settings.subMap(['url', 'token', 'certificate']), true)
    }

    synchronized Backend connect() {
        Map<String, String> target = settings.url ? settings : localServer()
        if (target != backendFor) {
            backend = new Backend(target.url, target.token, target.certificate ? new File(target.certificate) : null)
            backendFor = target
        }
        backend
    }

    /** Runs a function of qupath/local_calls.py on this machine, wherever the server is, and returns its result. */
    Map callPython(String function, Map arguments) {
        def process = startPython(['qupath', 'call']) { ProcessBuilder builder -> builder.redirectErrorStream(true) }
        try {
            process.outputStream.withCloseable { it.write(Backend.JSON.toJson([function: function, arguments: arguments]).getBytes('UTF-8')) }
        } catch (IOException ignored) {
            // Python has exited early, and its output says why.
        }
        String output = process.inputStream.getText('UTF-8')
        String line = output.readLines().find { it =~ /^\{"(result|error)": / }
        if (line == null)
            throw new Problem("Python failed: ${output.takeRight(600)}\n$REINSTALL")
        Map response = Backend.JSON.fromJson(line, Map)
        if (response.get('error') != null)
            throw new Problem(response.get('error') as String)
        response.get('result') as Map
    }

    /** Replaces `file` in one step. A secret's draft is a temporary file, which only its owner can read. */
    static void writeWhole(File file, byte[] content, boolean secret = false) {
        replaceWhole(file, secret) { Path draft -> Files.write(draft, content) }
    }

    static void replaceWhole(File file, boolean secret, Closure writeDraft) {
        file.parentFile.mkdirs()
        def draft = secret ? Files.createTempFile(file.parentFile.toPath(), '.', '.partial') :
                file.toPath().resolveSibling(".${UUID.randomUUID()}.partial".toString())
        try {
            writeDraft.call(draft)
            new RandomAccessFile(draft.toFile(), 'rw').withCloseable { it.getFD().sync() }
            moveWithRetries(draft, file.toPath())
        } finally {
            Files.deleteIfExists(draft)
        }
    }

    /** Windows refuses the move while a virus scanner or a sync client has either file open. */
    private static void moveWithRetries(Path source, Path destination) {
        for (int delayMs : MOVE_RETRY_DELAYS_MS) {
            try {
                Files.move(source, destination, StandardCopyOption.ATOMIC_MOVE)
                return
            } catch (FileSystemException ignored) {
                Thread.sleep(delayMs)
            }
        }
        Files.move(source, destination, StandardCopyOption.ATOMIC_MOVE)
    }

    private Map<String, String> localServer() {
        // A system property, so that each script that this QuPath runs finds the same server.
        String[] pidAndUrl = System.getProperty(LOCAL_SERVER)?.split(' ')
        if (pidAndUrl == null || !ProcessHandle.of(pidAndUrl[0] as long).map { it.alive }.orElse(false))
            pidAndUrl = startServer()
        [url: pidAndUrl[1], token: new File(folder, 'token').text]
    }

    private String[] startServer() {
        folder.mkdirs()
        def log = new File(folder, 'server.log')
        String parentPid = ProcessHandle.current().pid() as String
        def process = startPython(['serve', '--port', '0', '--token-file', new File(folder, 'token').path, '--parent-pid', parentPid]) {
            ProcessBuilder builder -> builder.redirectError(log)
        }
        String announcement = process.inputStream.newReader('UTF-8').lines().filter { it.startsWith('Serving at ') }.findFirst().orElse(null)
        if (announcement == null)
            throw new Problem("The somapoint server did not start: ${log.getText('UTF-8').takeRight(600)}\n$REINSTALL")
        String url = announcement.split().last()
        System.setProperty(LOCAL_SERVER, "${process.pid()} $url")
        [process.pid() as String, url] as String[]
    }

    private Process startPython(List<String> arguments, Closure<ProcessBuilder> redirect) {
        // -P keeps Python from importing files in QuPath's working directory. -X utf8 overrides Windows' code page.
        def builder = new ProcessBuilder(pythonPrefix + [python, '-P', '-X', 'utf8', '-m', 'somapoint'] + arguments)
        try {
            return redirect.call(builder).start()
        } catch (IOException error) {
            throw new Problem("Python could not be started from $python. $REINSTALL", error)
        }
    }
}
