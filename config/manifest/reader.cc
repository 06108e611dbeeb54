#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "config/manifest.h"
#include "config/manifest/json_field.h"
#include "expression/features.h"

namespace oi {
namespace {

using manifest::Json;
using manifest::JsonField;

// Infers the defaults for the port keys that a manifest may omit.
Port InferPort(const TensorType& type) {
  std::vector<Dimension> axes = type.dimensions();
  // Sorts d2 before d10.
  std::ranges::stable_sort(axes, {}, [](const Dimension& axis) { return axis.name.size(); });
  Port port = {.element = ParseElementType(ToString(type.cell())).value()};
  for (const Dimension& axis : axes) port.shape.push_back(axis.size);
  if (TensorType::FromShape(type.cell(), port.shape) != type) port.shape = type.shape();
  port.batched = !port.shape.empty() && port.shape[0] == 1;
  return port;
}

std::string ReadByteString(const JsonField& field) {
  static const RE2 kHex("((?:[0-9a-f]{2})*)");
  if (field.is_string()) return field.GetString();
  const std::string hex = field["hex"].MatchPattern(kHex, "pairs of hexadecimal digits");
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
  }
  return bytes;
}

Origin ReadOrigin(const JsonField& entry) {
  Origin origin = {.name = entry["name"].GetString(),
                   .op = entry.GetOptionalString("op"),
                   .domain = entry.GetOptionalString("domain"),
                   .version = entry.Find("version") ? entry["version"].GetUnsignedInteger() : 0,
                   .inputs = entry.GetStrings("inputs"),
                   .outputs = entry.GetStrings("outputs"),
                   .source = entry.GetOptionalString("source")};
  for (const JsonField& attribute : entry.GetArray("attributes")) {
    origin.attributes.emplace_back(attribute["name"].GetString(), attribute["value"].GetString());
  }
  return origin;
}

class ManifestReader {
 public:
  ManifestReader(const Path& directory, const Limits& limits)
      : directory_(directory), limits_(limits) {}

  ExpressionModule Read(const JsonField& root) && {
    if (const int64_t version = root["format_version"].GetUnsignedInteger();
        version != kManifestVersion) {
      ThrowUnsupported(
          "unsupported manifest format_version {}: expected {}; use a newer onnx-import, or emit "
          "the manifest again",
          version, kManifestVersion);
    }
    module_.name = root["name"].GetIdentifier();
    for (const JsonField& entry : root.GetArray("origins"))
      module_.origins.push_back(ReadOrigin(entry));
    for (const JsonField& entry : root.GetArray("strings"))
      module_.strings.push_back(ReadByteString(entry));
    for (const JsonField& entry : root.GetArray("inputs")) AddInput(entry);
    for (const JsonField& entry : root.GetArray("functions")) AddFunction(entry);
    for (const JsonField& entry : root.GetArray("outputs")) AddOutput(entry);
    for (const JsonField& entry : root.GetArray("checks")) AddCheck(entry);
    if (module_.outputs.empty()) root.ThrowInvalid("has no outputs");
    // Constants are read last, so that other errors are reported before gigabytes are loaded.
    for (const JsonField& entry : root.GetArray("constants")) AddConstant(entry);
    return std::move(module_);
  }

 private:
  Port ReadPort(const JsonField& entry, const TensorType& type) const {
    Port port = InferPort(type);
    port.name = entry["onnx_name"].GetString();
    if (const std::optional<JsonField> name = entry.Find("element_type")) {
      const std::optional<ElementType> element = ParseElementType(name->GetString());
      if (!element) {
        name->ThrowInvalid("must be an ONNX element type, such as float or int64, got " +
                           Quoted(name->GetString()));
      }
      port.element = *element;
    }
    if (entry.Find("shape")) {
      port.shape.clear();
      for (const JsonField& size : entry.GetArray("shape"))
        port.shape.push_back(size.GetUnsignedInteger());
    }
    const bool can_batch = !port.shape.empty() && port.shape[0] == 1;
    port.batched = can_batch && (!entry.Find("batched") || entry["batched"].GetBool());
    entry.WithErrorContext([&] {
      limits_.Check(&Limits::rank, std::ssize(port.shape));
      limits_.Check(&Limits::cells, CountCells(port.shape));
    });
    return port;
  }

  int32_t ReadOriginIndex(const JsonField& index) const {
    return static_cast<int32_t>(index.GetUnsignedInteger(std::ssize(module_.origins)));
  }

  std::vector<int32_t> ReadProvenance(const JsonField& entry) {
    std::vector<int32_t> origins;
    for (const JsonField& index : entry.GetArray("origins"))
      origins.push_back(ReadOriginIndex(index));
    if (entry.Find("origins")) return origins;
    for (std::string& name : entry.GetStrings("nodes")) {
      origins.push_back(static_cast<int32_t>(module_.origins.size()));
      module_.origins.push_back({.name = std::move(name)});
    }
    return origins;
  }

  const TensorType& GetFunctionType(const JsonField& name) const {
    const auto found = function_types_.find(name.GetString());
    if (found == function_types_.end()) {
      name.ThrowInvalid("refers to the undefined function " + Quoted(name.GetString()));
    }
    return found->second;
  }

  void AddInput(const JsonField& entry) {
    ExpressionModule::Input input = {.feature = entry["feature"].GetString(),
                                     .type = entry["type"].GetTensorType()};
    if (!input.feature.empty()) {
      input.feature =
          entry["feature"].WithErrorContext([&] { return NormalizeFeature(input.feature); });
    }
    input.port = ReadPort(entry, input.type);
    if (entry.Find("column"))
      input.column = entry["column"].GetUnsignedInteger(CountCells(input.port.shape));
    module_.inputs.push_back(std::move(input));
  }

  void AddFunction(const JsonField& entry) {
    ExpressionModule::Function function = {.name = entry["name"].GetIdentifier(),
                                           .expression = entry["expression"].GetString(),
                                           .origins = ReadProvenance(entry)};
    for (const JsonField& name : entry.GetArray("parameters")) {
      function.parameters.push_back(name.GetIdentifier());
    }
    if (function.parameters.empty()) function.type = entry["type"].GetTensorType();
    if (!function_types_.emplace(function.name, function.type).second) {
      entry.ThrowInvalid("redefines the function " + Quoted(function.name));
    }
    module_.functions.push_back(std::move(function));
  }

  void AddOutput(const JsonField& entry) {
    const std::string function = entry["function"].GetString();
    const Port port =
        ReadPort(entry, function.empty() ? TensorType() : GetFunctionType(entry["function"]));
    if (function.empty() && CountCells(port.shape) > 0) {
      entry.ThrowInvalid("has the non-empty shape " + ToString(port.shape) + ", but no function");
    }
    if (entry.Find("scalar_function")) GetFunctionType(entry["scalar_function"]);
    module_.outputs.push_back(
        {port, function, entry.GetOptionalString("scalar_function"), entry.GetStrings("labels")});
  }

  void AddCheck(const JsonField& entry) {
    GetFunctionType(entry["function"]);
    module_.checks.push_back(
        {entry["function"].GetString(),
         {entry["low"].GetBound(), entry["high"].GetBound(), entry["message"].GetString()},
         entry.Find("origin") ? ReadOriginIndex(entry["origin"]) : -1});
  }

  void AddConstant(const JsonField& entry) {
    static const RE2 kFeature(R"(constant\(([A-Za-z_]\w*)\))");
    std::string name = entry["feature"].MatchPattern(kFeature, "constant(NAME)");
    const TensorType type = entry["type"].GetTensorType();
    const std::string file = entry["file"].GetString();
    Tensor value = entry.WithErrorContext([&] { return LoadConstant(file, type); });
    module_.constants.push_back({std::move(name), std::move(value), ReadProvenance(entry)});
  }

  Tensor LoadConstant(const std::string& name, const TensorType& type) {
    const InputFile file(ResolveInsideDirectory(directory_, name), limits_);
    const ConstantFormat format = DetectConstantFormat(name);
    try {
      // The limit is cumulative, since a manifest can reference one file many times.
      limits_.Check(&Limits::file_bytes, bytes_read_ += file.size());
      return ReadConstant(file.ReadAll(), format, type, limits_);
    } catch (const Error& error) {
      throw error.AddContext(ContextKind::kFile, (directory_ / name).native());
    }
  }

  const Path& directory_;
  const Limits& limits_;
  ExpressionModule module_;
  std::map<std::string, TensorType> function_types_;
  int64_t bytes_read_ = 0;
};

bool HasJsonPrefix(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  const size_t first = bytes.find_first_not_of(" \t\r\n");
  // An ORT file starts with a 32-bit offset, whose first byte can have any value.
  return first != std::string_view::npos && (bytes[first] == '{' || bytes[first] == '/') &&
         !bytes.substr(0, 8).contains('\0');
}

}  // namespace

bool IsManifest(std::string_view bytes) {
  return HasJsonPrefix(bytes) && bytes.contains("\"format_version\"");
}

bool IsManifest(const InputFile& file) {
  return HasJsonPrefix(file.ReadPrefix()) && IsManifest(file.ReadAll());
}

ExpressionModule ParseManifest(std::string_view text, const Path& directory, const Limits& limits) {
  const Json root = ParseJson<Json>(text);
  return ManifestReader(directory, limits).Read(JsonField(root, ""));
}

ExpressionModule ReadManifest(const Path& path, const Limits& limits) {
  const std::string text = ReadFile(path, limits);
  try {
    return ParseManifest(text, path.parent_path(), limits);
  } catch (const Error& error) {
    throw error.AddContext(ContextKind::kFile, path.native());
  }
}

}  // namespace oi
