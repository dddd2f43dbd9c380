package somapoint.work

import java.time.LocalDateTime
import java.time.format.DateTimeFormatter

/** Names for models and study directories, which never replace an existing file. */
class OutputPaths {
    /** Returns an unused path in `directory`: the current time, `label`, a number if needed, and `suffix`. */
    static File selectTimestampedPath(File directory, String label = '', String suffix = '') {
        String stem = LocalDateTime.now().format(DateTimeFormatter.ofPattern('yyyy-MM-dd_HH.mm.ss')) + label
        def path = new File(directory, stem + suffix)
        for (int number = 2; path.exists(); number++)
            path = new File(directory, "$stem-$number$suffix")
        path
    }
}
