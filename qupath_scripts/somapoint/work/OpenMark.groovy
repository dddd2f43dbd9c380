package somapoint.work

import qupath.lib.projects.Project
import somapoint.client.Installation
import somapoint.client.VersionedJson

/** QuPath has no lock, so this says which project is open. qupath/open_marks.py reads it. */
class OpenMark {
    private static final long PID = ProcessHandle.current().pid()
    /** Looked up once, when the menu loads off the UI thread: on macOS it can take seconds. */
    private static final String HOST = lookUpHost()
    private static File inProject

    /** `project` may be null. With `everyProject`, this QuPath promises to mark any that it opens. */
    static synchronized void set(Installation installation, Project project, boolean everyProject) {
        inProject?.delete()
        inProject = null
        def promise = new File(installation.folder, "running/${HOST}-${PID}.json")
        try {
            if (project?.path != null)
                inProject = write(new File(Workspace.folderOf(project), "open/${HOST}-${PID}.json"))
            if (everyProject)
                write(promise)
        } catch (IOException ignored) {
            // A read-only project. Without the promise, this QuPath counts as having any project open.
            promise.delete()
        }
    }

    private static File write(File file) {
        VersionedJson.write(file, [host: HOST, pid: PID])
        file.deleteOnExit()
        file
    }

    private static String lookUpHost() {
        try {
            return InetAddress.localHost.hostName
        } catch (UnknownHostException error) {
            // The name does not resolve, but the message begins with it.
            return error.message.takeWhile { it != ':' }
        }
    }
}
