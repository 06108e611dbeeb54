// Evaluation of ranking expressions, and the text utilities that front ends share with the library.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "onnx_import/options.h"
#include "onnx_import/result.h"

namespace onnx_import {

// "1.2.3"
ONNX_IMPORT_EXPORT std::string_view GetVersion();

// Evaluates `expression`, and returns a tensor literal or a number at full precision. `inputs` maps
// each feature name to a literal.
ONNX_IMPORT_EXPORT Result<std::string> Evaluate(
    std::string_view expression, const std::map<std::string, std::string>& inputs = {},
    const Limits& limits = {});

// Escapes each byte of a control character or of invalid UTF-8 in `text` as \xNN.
ONNX_IMPORT_EXPORT std::string Printable(std::string_view text);

// Escapes `text` and encloses it in double quotes.
ONNX_IMPORT_EXPORT std::string Quoted(std::string_view text);

// Encodes `text` as an ASCII JSON string. Invalid UTF-8 becomes U+FFFD.
ONNX_IMPORT_EXPORT std::string JsonString(std::string_view text);

// Returns `; did you mean "x"?` for the candidate nearest to `name`, or "" if none is close.
ONNX_IMPORT_EXPORT std::string FormatSuggestion(std::string_view name,
                                                std::span<const std::string> candidates);

// Writes `text` atomically, after a `#` comment with its checksum. Replacing a file that it did not
// write, or that was edited, requires `force`.
ONNX_IMPORT_EXPORT Status WriteText(const std::filesystem::path& path, std::string_view text,
                                    bool force = false);

}  // namespace onnx_import
