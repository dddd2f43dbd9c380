package somapoint.ui

import qupath.lib.objects.PathObject
import qupath.lib.objects.hierarchy.PathObjectHierarchy
import qupath.lib.objects.hierarchy.events.PathObjectHierarchyEvent
import qupath.lib.objects.hierarchy.events.PathObjectHierarchyListener
import qupath.lib.objects.hierarchy.events.PathObjectSelectionListener
import somapoint.work.Change
import somapoint.work.Detections

/** Undo for corrections, which QuPath's own stops giving above 10,000 objects. */
class History implements PathObjectHierarchyListener, PathObjectSelectionListener, Closeable {
    private final PathObjectHierarchy hierarchy
    private final Deque<Closure> steps = new ArrayDeque<>()
    /** QuPath's events do not say what the Delete key removed, or which class a cell had. */
    private Map<PathObject, Map> watched = [:]

    History(PathObjectHierarchy hierarchy) {
        this.hierarchy = hierarchy
        hierarchy.addListener(this)
        hierarchy.selectionModel.addPathObjectSelectionListener(this)
        watchSelection()
    }

    void record(Change undo) {
        steps.push { undo.applyTo(hierarchy) }
    }

    boolean undo() {
        if (steps.isEmpty())
            return false
        steps.pop()()
        watchSelection()
        true
    }

    @Override
    void hierarchyChanged(PathObjectHierarchyEvent event) {
        // Our own changes are recorded whole, or are no corrections.
        if (Change.isApplying()) {
            watched = watched.findAll { cell, before -> cell.parent != null }
            return
        }
        def gone = watched.findAll { cell, before -> cell.parent == null }
        def reclassified = watched.findAll { cell, before -> cell.parent != null && cell.pathClass != before.pathClass }
        if (gone)
            record(gone.inject(new Change()) { undo, cell, before -> undo.add(before.parent, [cell]) })
        if (reclassified) {
            steps.push {
                reclassified.each { cell, before -> cell.pathClass = before.pathClass }
                watched = [:]
                hierarchy.fireObjectClassificationsChangedEvent(this, reclassified.keySet())
            }
        }
        if (gone || reclassified)
            watchSelection()
    }

    @Override
    void selectedPathObjectChanged(PathObject selected, PathObject previous, Collection<PathObject> all) {
        // Deleting clears the selection before it removes the objects, so an empty one is passed over.
        if (all)
            watchSelection()
    }

    @Override
    void close() {
        hierarchy.removeListener(this)
        hierarchy.selectionModel.removePathObjectSelectionListener(this)
    }

    private void watchSelection() {
        watched = hierarchy.selectionModel.selectedObjects.findAll { Detections.isOurs(it) && it.parent != null }
                .collectEntries { [it, [parent: it.parent, pathClass: it.pathClass]] }
    }
}
