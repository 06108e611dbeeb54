// Reads the column names of an input, for a binding such as `x=@features.txt`.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "onnx_import/options.h"

namespace onnx_import {

using Metadata = std::map<std::string, std::string>;

// Returns the path in a binding to `@FILE`, or nullopt for any other binding, such as `@metadata`.
std::optional<std::filesystem::path> GetColumnFile(const Binding& binding);

// Replaces a feature that starts with `@` by the columns that it names.
Binding ResolveColumns(Binding binding, const Metadata& metadata);

}  // namespace onnx_import
