// Reads the .onnx format. Each function returns nullopt unless the input is a ModelProto with a
// graph.
#pragma once

#include <optional>
#include <string_view>

#include "base/files.h"
#include "operations/model.h"

namespace oi {

std::optional<Model> ReadOnnxFile(const InputFile& file, const Limits& limits);
std::optional<Model> ReadOnnxBytes(std::string_view bytes, const std::optional<Path>& directory,
                                   const Limits& limits);

// Rejects an ONNX IR version that may have fields or semantics that the readers do not know.
void CheckIrVersion(int64_t version);

}  // namespace oi
