package somapoint.work

import groovy.transform.CompileStatic
import qupath.lib.objects.PathObject
import qupath.lib.objects.hierarchy.PathObjectHierarchy

/** Objects to take out of a hierarchy and to put in, in one step. */
@CompileStatic
class Change {
    /** For this few, QuPath updates its spatial index; for more, it is quicker to have it rebuilt. */
    private static final int ONE_BY_ONE = 12
    private static final ThreadLocal<Boolean> APPLYING = new ThreadLocal<>()

    final List<PathObject> removed = []
    /** By parent; a null parent is the root. */
    final Map<PathObject, List<PathObject>> added = new LinkedHashMap<>()

    Change remove(Collection<PathObject> objects) {
        removed.addAll(objects)
        this
    }

    Change add(PathObject parent, Collection<PathObject> objects) {
        group(added, parent).addAll(objects)
        this
    }

    static <K> List<PathObject> group(Map<K, List<PathObject>> groups, K key) {
        groups.computeIfAbsent(key) { new ArrayList<PathObject>() }
    }

    /** Gives the change that undoes this one. */
    Change applyTo(PathObjectHierarchy hierarchy) {
        APPLYING.set(true)
        try {
            return swap(hierarchy)
        } finally {
            APPLYING.set(false)
        }
    }

    /** Lets a hierarchy's listener tell our changes from the user's. */
    static boolean isApplying() {
        APPLYING.get()
    }

    private Change swap(PathObjectHierarchy hierarchy) {
        def undo = new Change()
        List<PathObject> present = []
        for (PathObject object : removed) {
            if (object.parent != null) {
                present.add(object)
                group(undo.added, object.parent).add(object)
            }
        }
        for (List<PathObject> objects : added.values())
            undo.remove(objects)
        boolean few = present.size() + undo.removed.size() <= ONE_BY_ONE
        if (!hierarchy.selectionModel.noSelection())
            hierarchy.selectionModel.deselectObjects(new HashSet<PathObject>(hierarchy.selectionModel.selectedObjects).tap { retainAll(new HashSet<PathObject>(present)) })
        if (few)
            present.each { hierarchy.removeObject(it, true) }
        else
            hierarchy.removeObjects(present, true)
        added.each { PathObject wanted, List<PathObject> objects ->
            // The parent may have been deleted meanwhile.
            PathObject parent = wanted?.parent == null ? hierarchy.rootObject : wanted
            if (few)
                objects.each { hierarchy.addObjectBelowParent(parent, it, true) }
            else
                parent.addChildObjects(objects)
        }
        if (!few)
            hierarchy.fireHierarchyChangedEvent(this)
        undo
    }
}
