package somapoint.client

import groovy.transform.CompileStatic

import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.FloatBuffer
import java.nio.charset.StandardCharsets

/** Cells as the server packs them: see found_cells.py. */
@CompileStatic
class CellBatch {
    final int count
    final String className
    /** For each cell, which of the requested regions it lies in, or -1. */
    final int[] regions
    final Map<String, float[]> measurements = new LinkedHashMap<>()
    private final int[] offsets
    private final FloatBuffer vertices

    CellBatch(byte[] packed) {
        def buffer = ByteBuffer.wrap(packed).order(ByteOrder.LITTLE_ENDIAN)
        byte[] text = new byte[buffer.getInt()]
        buffer.get(text)
        Map header = Backend.JSON.fromJson(new String(text, StandardCharsets.UTF_8), Map)
        count = (header.get('count') as Number).intValue()
        className = header.get('class_name') as String
        regions = new int[count]
        offsets = new int[count + 1]
        for (int cell = 0; cell < count; cell++)
            regions[cell] = buffer.getInt()
        for (int cell = 0; cell < count; cell++)
            offsets[cell + 1] = offsets[cell] + buffer.getInt()
        def floats = buffer.asFloatBuffer()
        for (String name : header.get('measurements') as List<String>) {
            float[] values = new float[count]
            floats.get(values)
            measurements.put(name, values)
        }
        vertices = floats.slice()
    }

    static CellBatch fromText(String base64) {
        new CellBatch(Base64.decoder.decode(base64))
    }

    /** The cell's x coordinates for axis 0, and its y for axis 1. */
    double[] coordinates(int cell, int axis) {
        double[] values = new double[offsets[cell + 1] - offsets[cell]]
        for (int vertex = 0; vertex < values.length; vertex++)
            values[vertex] = vertices.get(2 * (offsets[cell] + vertex) + axis)
        values
    }
}
