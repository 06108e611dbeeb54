#include <string>

#include "test/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string bytes(onnx_import::ToStringView(data, size));
  if (size >= 8) onnx_import::FuzzModelFile(bytes.replace(4, 4, "ORTM"));
  return 0;
}
