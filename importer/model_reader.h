// Reads .onnx and .ort models, detecting the format by content. The result owns all of its data.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "base/files.h"
#include "base/limits.h"
#include "operations/model.h"

namespace oi {

// External data must be inside the file's directory. The caller adds the path to an Error.
Model ReadModel(const InputFile& file, const Limits& limits = {});

// External data is resolved relative to `directory`, and is an error if that is nullopt.
Model ReadModelBytes(std::string_view bytes, const std::optional<std::filesystem::path>& directory,
                     const Limits& limits = {});

}  // namespace oi
