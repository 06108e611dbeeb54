package onnximport.vespa;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** Owns a native object, and frees it once it is closed and no call is using it. */
final class NativeHandle implements AutoCloseable {
  // Vespa does not deconstruct a component whose constructor failed after it opened a model.
  private static final Cleaner CLEANER = Cleaner.create();

  private final SharedAddress shared;
  private final Cleaner.Cleanable ownership;

  NativeHandle(long address, LongConsumer free) {
    shared = new SharedAddress(address, free, new AtomicInteger(1));
    ownership = CLEANER.register(this, shared::release);
  }

  <T> T call(LongFunction<T> function) {
    try {
      shared.acquire();
    } finally {
      Reference.reachabilityFence(this);
    }
    try {
      return function.apply(shared.address());
    } finally {
      shared.release();
    }
  }

  @Override
  public void close() {
    ownership.clean();
  }

  private record SharedAddress(long address, LongConsumer free, AtomicInteger referenceCount) {
    void acquire() {
      if (referenceCount.getAndUpdate(count -> count == 0 ? 0 : count + 1) == 0) {
        throw new IllegalStateException("the model is closed");
      }
    }

    void release() {
      if (referenceCount.decrementAndGet() == 0) free.accept(address);
    }
  }
}
