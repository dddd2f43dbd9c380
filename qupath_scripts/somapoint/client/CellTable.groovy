package somapoint.client

import groovy.transform.CompileStatic

import java.nio.ByteBuffer
import java.nio.ByteOrder

/** The cells that an image holds, as the server wants them: see PRESENT_ROW in corrections.py. */
@CompileStatic
class CellTable {
    private static final int ROW_BYTES = 36

    private final ByteBuffer rows
    private final Map<String, Integer> classNumbers = new LinkedHashMap<>()

    CellTable(int count) {
        rows = ByteBuffer.allocate(ROW_BYTES * count).order(ByteOrder.LITTLE_ENDIAN)
    }

    void add(UUID id, double x, double y, double areaPx2, int z, int t, String className, boolean hidden) {
        classNumbers.putIfAbsent(className, classNumbers.size())
        rows.putInt(CellId.run(id)).putInt(CellId.index(id))
                .putFloat((float) x).putFloat((float) y).putFloat((float) Math.sqrt(areaPx2 / Math.PI))
                .putInt(z).putInt(t).putInt(classNumbers.get(className))
                .putShort((short) (hidden ? 1 : 0)).putShort((short) (CellId.isReclassified(id, className) ? 1 : 0))
    }

    Map fields() {
        [cells: Base64.encoder.encodeToString(rows.array()), class_names: new ArrayList<String>(classNumbers.keySet())]
    }
}
