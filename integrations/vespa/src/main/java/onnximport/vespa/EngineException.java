package onnximport.vespa;

/** An error of the JNI library. */
final class EngineException extends RuntimeException {
  private static final long serialVersionUID = 1;

  // The values of OnnxImportErrorCode.
  private static final int INVALID_INPUT = 1;
  private static final int INVALID_OPTION = 2;
  private static final int UNSUPPORTED = 3;
  private static final int LIMIT_EXCEEDED = 4;
  private static final int CHECK_FAILED = 5;

  private final int code;
  private final int hitIndex;

  EngineException(int code, String message, int hitIndex) {
    super(message);
    this.code = code;
    this.hitIndex = hitIndex;
  }

  /** The library is not available. */
  EngineException(String message) {
    this(UNSUPPORTED, message, -1);
  }

  /** Returns the index of the hit that was rejected, or -1. */
  int getHitIndex() {
    return hitIndex;
  }

  boolean isInvalidInput() {
    return code == INVALID_INPUT || code == CHECK_FAILED;
  }

  boolean isInvalidOption() {
    return code == INVALID_OPTION;
  }

  /** Returns whether the model and its inputs may be valid, although the engine rejects them. */
  boolean isUnsupported() {
    return code == UNSUPPORTED || code == LIMIT_EXCEEDED;
  }
}
