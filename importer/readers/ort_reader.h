// Reads the ORT format: the FlatBuffers file in which ONNX Runtime saves an optimised model.
#pragma once

#include <string_view>

#include "base/limits.h"
#include "operations/model.h"

namespace oi {

// The file identifier "ORTM" follows a small 32-bit offset. The offset's zero bytes distinguish it
// from an .onnx file whose producer name, such as ORTModule, is at the same position.
inline bool IsOrtFormat(std::string_view bytes) {
  return bytes.size() >= 8 && bytes.substr(2, 6) == std::string_view("\0\0ORTM", 6);
}

Model ReadOrt(std::string_view bytes, const Limits& limits);

}  // namespace oi
