// Reads JSON tensors and config files, and formats JSON output.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "onnx_import/tensor.h"

namespace onnx_import {

using Json = nlohmann::ordered_json;

// Accepts a byte-order mark, CRLF, comments and Python's bare NaN. Rejects duplicate keys.
Json ParseJson(std::string_view text);

// Escapes non-ASCII characters, so that a name cannot inject terminal control sequences.
std::string FormatJson(const Json& json, int indent = -1);

[[noreturn]] void ThrowUnknownKey(const std::string& key,
                                  const std::vector<std::string>& known_keys);

// Accepts nested arrays, or an object with them under "values", as in a Vespa constant file.
Tensor TensorFromJson(const Json& json);

}  // namespace onnx_import
