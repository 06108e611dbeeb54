// Parses the JSON config file of `--config`.
#include "onnx_import/options.h"

#include <algorithm>
#include <array>
#include <climits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "api/columns.h"
#include "api/exceptions.h"
#include "api/json.h"
#include "api/settings.h"
#include "base/error.h"
#include "base/files.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

using oi::ThrowError;
using enum oi::ErrorCode;

struct Config {
  Options options;
  std::filesystem::path directory;
};

std::string ReadString(const Json& json) {
  if (!json.is_string()) ThrowError(kInvalidOption, "expected a string, got {}", json.type_name());
  return json.get<std::string>();
}

std::vector<std::string> ReadStrings(const Json& json) {
  if (!json.is_array()) return {ReadString(json)};
  std::vector<std::string> strings;
  for (const Json& item : json) strings.push_back(ReadString(item));
  return strings;
}

int64_t ReadSize(const Json& json) {
  if (!json.is_number())
    ThrowError(kInvalidOption, "expected an integer, got {}", json.type_name());
  const auto size = json.get<double>();
  if (size < 0 || size > 0x1p62 || size != static_cast<int64_t>(size)) {
    ThrowError(kInvalidOption, "expected an integer in [0, 2^62], got {}", FormatJson(json));
  }
  return json.get<int64_t>();
}

void ReadName(const std::string& /*key*/, const Json& value, Config& config) {
  config.options.name = ReadString(value);
}

void ReadOutputs(const std::string& /*key*/, const Json& value, Config& config) {
  for (const std::string& output : ReadStrings(value)) config.options.outputs.push_back(output);
}

void ReadDim(const std::string& name, const Json& value, Config& config) {
  config.options.dims[name] = ReadSize(value);
}

void ReadMaxDim(const std::string& name, const Json& value, Config& config) {
  config.options.max_dims[name] = ReadSize(value);
}

void ReadPrecision(const std::string& /*key*/, const Json& value, Config& config) {
  config.options.precision = ReadString(value);
}

void ReadThreads(const std::string& /*key*/, const Json& value, Config& config) {
  config.options.threads = static_cast<int>(std::min<int64_t>(ReadSize(value), INT_MAX));
}

void ReadLimit(const std::string& name, const Json& value, Config& config) {
  config.options.limits[name] = ReadSize(value);
}

void ReadShape(const std::string& input, const Json& value, Config& config) {
  Shape& shape = config.options.shapes[input];
  shape = value.is_array() ? Shape() : *Options::ParseShape(ReadString(value));
  for (size_t i = 0; value.is_array() && i < value.size(); ++i) shape.push_back(ReadSize(value[i]));
}

void ReadConstant(const std::string& input, const Json& value, Config& config) {
  config.options.constants.insert_or_assign(
      input, value.is_string() ? *Tensor::Read(config.directory / ReadString(value))
                               : TensorFromJson(value));
}

void ReadBinding(const std::string& pattern, const Json& value, Config& config) {
  if (value.is_array() && value.empty())
    ThrowError(kInvalidOption, "the list of features is empty");
  config.options.bindings.push_back(value.is_array() ? Binding{pattern, "", ReadStrings(value)}
                                                     : Binding{pattern, ReadString(value)});
  Binding& binding = config.options.bindings.back();
  if (const std::optional<std::filesystem::path> file = GetColumnFile(binding))
    binding.feature = "@" + (config.directory / *file).native();
}

struct ConfigKey {
  const char* key;
  const char* flag;  // The command-line flag's name, which is also accepted as a key.
  bool is_map;       // Whether the value is an object, with one call of `read` for each member.
  void (*read)(const std::string& member, const Json& value, Config& config);
};

constexpr auto kSettings = std::to_array<ConfigKey>({
    {"name", "name", false, ReadName},
    {"dims", "dim", true, ReadDim},
    {"shapes", "shape", true, ReadShape},
    {"constants", "const", true, ReadConstant},
    {"bindings", "bind", true, ReadBinding},
    {"outputs", "output", false, ReadOutputs},
    {"limits", "limit", true, ReadLimit},
    {"max_dims", "max-dim", true, ReadMaxDim},
    {"precision", "precision", false, ReadPrecision},
    {"threads", "threads", false, ReadThreads},
});

void ReadSetting(const std::string& key, const Json& value, Config& config) {
  const auto* setting = std::ranges::find_if(
      kSettings, [&](const ConfigKey& known) { return key == known.key || key == known.flag; });
  if (setting == kSettings.end()) {
    std::vector<std::string> keys;
    for (const ConfigKey& known : kSettings) keys.emplace_back(known.key);
    ThrowUnknownKey(key, keys);
  }
  WithErrorContext({oi::ContextKind::kField, key, Quoted(key)}, [&] {
    if (!setting->is_map) return setting->read("", value, config);
    if (!value.is_object()) {
      ThrowError(kInvalidOption, R"(expected an object such as {{"NAME": ...}}, got {})",
                 value.type_name());
    }
    for (const auto& member : value.items()) {
      WithErrorContext({oi::ContextKind::kField, member.key(), Quoted(member.key())},
                       [&] { setting->read(member.key(), member.value(), config); });
    }
  });
}

}  // namespace

Options DecodeSettings(const Json& json, const std::filesystem::path& directory) {
  if (!json.is_object()) {
    ThrowError(kInvalidOption,
               R"(expected an object of settings, such as {{"dims": {{"sequence": 128}}}}, got {})",
               json.type_name());
  }
  Config config{.directory = directory};
  for (const auto& setting : json.items()) ReadSetting(setting.key(), setting.value(), config);
  return std::move(config.options);
}

Json EncodeSettings(const Options& options) {
  Json json = Json::object();
  if (!options.name.empty()) json["name"] = options.name;
  if (!options.dims.empty()) json["dims"] = options.dims;
  if (!options.shapes.empty()) json["shapes"] = options.shapes;
  for (const auto& [input, value] : options.constants)
    json["constants"][input]["values"] = ParseJson(value.ToString());
  for (const Binding& binding : options.bindings) {
    json["bindings"].emplace(
        binding.pattern, binding.columns.empty() ? Json(binding.feature) : Json(binding.columns));
  }
  if (!options.outputs.empty()) json["outputs"] = options.outputs;
  if (!options.limits.empty()) json["limits"] = options.limits;
  return json;
}

Options MergeOptions(Options options, Options defaults) {
  if (options.name.empty()) options.name = defaults.name;
  if (options.outputs.empty()) options.outputs = defaults.outputs;
  if (options.precision.empty()) options.precision = defaults.precision;
  if (!options.threads) options.threads = defaults.threads;
  // A fixed size overrides a default upper bound of its dimension, and vice versa.
  for (const auto& [name, size] : options.dims) defaults.max_dims.erase(name);
  for (const auto& [name, bound] : options.max_dims) defaults.dims.erase(name);
  options.dims.merge(defaults.dims);
  options.max_dims.merge(defaults.max_dims);
  options.shapes.merge(defaults.shapes);
  options.constants.merge(defaults.constants);
  options.limits.merge(defaults.limits);
  options.bindings.insert(options.bindings.end(), defaults.bindings.begin(),
                          defaults.bindings.end());
  return options;
}

Result<Options> Options::WithConfig(const std::filesystem::path& path) const {
  return CatchExceptions(path.native(), [&] {
    return MergeOptions(*this, DecodeSettings(ParseJson(oi::ReadFile(path)), path.parent_path()));
  });
}

Result<Shape> Options::ParseShape(std::string_view text) {
  return CatchExceptions("", [&] {
    Shape shape;
    if (text.empty()) return shape;
    const std::vector<std::string> sizes = absl::StrSplit(std::string(text), 'x');
    for (const std::string& size : sizes) {
      if (!absl::SimpleAtoi(size, &shape.emplace_back()) || shape.back() < 0) {
        ThrowError(kInvalidOption, "expected a shape such as 2x3, got {}", Quoted(text));
      }
    }
    return shape;
  });
}

}  // namespace onnx_import
