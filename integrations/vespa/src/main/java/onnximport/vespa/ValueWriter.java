package onnximport.vespa;

import com.yahoo.data.access.Inspector;
import com.yahoo.tensor.IndexedTensor;
import com.yahoo.tensor.Tensor;
import java.nio.ByteBuffer;

/** Concatenates values in Vespa's binary tensor format, which the JNI library decodes. */
final class ValueWriter {
  private static final byte MAPPED_FORMAT = 1;
  private static final byte DENSE_DOUBLE_FORMAT = 2;
  private static final int MAX_HEADER_BYTES = 5; // Of a tensor, or of one of its dimensions.
  private static final int MAX_ARRAY_LENGTH = Integer.MAX_VALUE - 8;

  private ByteBuffer buffer = ByteBuffer.allocate(1024);

  byte[] getBytes() {
    return buffer.array();
  }

  int getByteCount() {
    return buffer.position();
  }

  void writeNumber(double number) {
    reserve(MAX_HEADER_BYTES + Double.BYTES);
    buffer.put(DENSE_DOUBLE_FORMAT).put((byte) 0).putDouble(number);
  }

  void writeTensor(Tensor tensor) {
    if (tensor.type().rank() == 0) {
      writeNumber(tensor.asDouble());
    } else if (tensor instanceof IndexedTensor dense) {
      long size = dense.size();
      writeHeader(dense.shape(), size);
      for (long i = 0; i < size; i++) buffer.putDouble(dense.get(i));
    } else {
      writeEncodedTensor(new byte[] {MAPPED_FORMAT}); // The library rejects it at this byte.
    }
  }

  void writeEncodedTensor(byte[] bytes) {
    reserve(bytes.length);
    buffer.put(bytes);
  }

  /** Writes an array of numbers as a vector. */
  void writeArray(Inspector array) {
    int size = array.entryCount();
    writeHeader(new long[] {size}, size);
    for (int i = 0; i < size; i++) buffer.putDouble(array.entry(i).asDouble());
  }

  /** The dimensions have empty names. The highest bit of an integer marks it as four bytes long. */
  private void writeHeader(long[] shape, long cellCount) {
    reserve(MAX_HEADER_BYTES * (1L + shape.length) + cellCount * Double.BYTES);
    buffer.put(DENSE_DOUBLE_FORMAT).putInt(shape.length | Integer.MIN_VALUE);
    for (long size : shape) buffer.put((byte) 0).putInt((int) size | Integer.MIN_VALUE);
  }

  void reserve(long byteCount) {
    if (buffer.remaining() >= byteCount) return;
    long required = buffer.position() + byteCount;
    if (required > MAX_ARRAY_LENGTH) {
      throw new IllegalArgumentException("the model's inputs exceed 2 GB: " + required + " bytes");
    }
    long capacity = Math.min(Math.max(required, 2L * buffer.capacity()), MAX_ARRAY_LENGTH);
    buffer = ByteBuffer.allocate((int) capacity).put(buffer.flip());
  }
}
