// The ONNX Runtime library that this one forwards to.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <span>
#include <string_view>

namespace onnx_import::ort {

struct RealLibrary {
  void* handle = nullptr;
  const OrtApiBase* base = nullptr;
  const OrtApi* api = nullptr;
  // Whether `api` has GetTensorElementTypeAndShapeDataReference.
  bool has_shape_references = false;
  // The table `api` and what follows it, since its size depends on the library's release.
  std::span<const std::byte> table_bytes;
};

// Loads the library on the first call. If that fails, it logs why, and `api` is null.
const RealLibrary& GetRealLibrary();

// Whether `status` is a success. Releases it otherwise.
inline bool CheckStatus(const OrtApi& api, OrtStatus* status) {
  if (status != nullptr) api.ReleaseStatus(status);
  return status == nullptr;
}

// Writes one line to standard error.
void LogLine(std::string_view text);

}  // namespace onnx_import::ort
