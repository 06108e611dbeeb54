#include "test/fuzz/harness.h"

// The constant files of all seeds are in the working directory.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  onnx_import::FuzzModelFile(onnx_import::ToStringView(data, size), ".");
  return 0;
}
