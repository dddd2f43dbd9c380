package somapoint.client

import groovy.transform.CompileStatic

/**
 * Our detections carry their origin in their UUID, the one tag that every QuPath version keeps and
 * that no command changes. Its four 32-bit parts are our mark, the run, a hash of the class that
 * the run gave, and the cell's index in the run.
 */
@CompileStatic
class CellId {
    static final int BY_HAND = 0
    static final int PREVIEW = 1
    private static final int MARK = 0x50A7A901
    private static final int FOREIGN = -1

    static UUID of(int run, int index, String className) {
        new UUID(join(MARK, run), join(className.hashCode(), index))
    }

    static UUID byHand() {
        new UUID(join(MARK, BY_HAND), UUID.randomUUID().leastSignificantBits)
    }

    static int run(UUID id) {
        (int) (id.mostSignificantBits >> 32) == MARK ? (int) id.mostSignificantBits : FOREIGN
    }

    static int index(UUID id) {
        (int) id.leastSignificantBits
    }

    static boolean isFromRun(UUID id) {
        run(id) > PREVIEW
    }

    static boolean isReclassified(UUID id, String className) {
        (int) (id.leastSignificantBits >> 32) != className.hashCode()
    }

    private static long join(int high, int low) {
        ((long) high << 32) | Integer.toUnsignedLong(low)
    }
}
