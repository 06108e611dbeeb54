// Converts import settings to and from the JSON of a config file.
#pragma once

#include <filesystem>

#include "api/json.h"
#include "onnx_import/options.h"

namespace onnx_import {

// The paths in `json` are relative to `directory`.
Options DecodeSettings(const Json& json, const std::filesystem::path& directory);

// Encodes the settings that determine the emitted expressions. The result refers to no file.
Json EncodeSettings(const Options& options);

// Settings in `options` take precedence over those in `defaults`.
Options MergeOptions(Options options, Options defaults);

}  // namespace onnx_import
