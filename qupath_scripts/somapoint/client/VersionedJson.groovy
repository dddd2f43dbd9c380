package somapoint.client

import groovy.transform.CompileStatic

/** The small JSON files that the menu stores. A file without `version` is of version 1. */
@CompileStatic
class VersionedJson {
    static final int VERSION = 1

    /** Returns the fields without `version`, or an empty map if `file` does not exist. */
    static Map read(File file) {
        Map fields = file.exists() ? Backend.JSON.fromJson(file.getText('UTF-8'), Map) : [:]
        requireKnownVersion(fields.remove('version') as Number, file.path)
        fields
    }

    static void write(File file, Map fields, boolean secret = false) {
        Installation.writeWhole(file, Backend.JSON.toJson(([version: VERSION] as Map) + fields).getBytes('UTF-8'), secret)
    }

    static void requireKnownVersion(Number version, String source) {
        if (version != null && version.intValue() > VERSION)
            throw new Problem("$source has format version $version, but this menu reads up to $VERSION. " +
                    'Upgrade somapoint, and run "somapoint qupath install" again.')
    }
}
