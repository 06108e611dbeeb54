#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/error.h"
#include "base/strings.h"
#include "config/generated_file.h"
#include "config/manifest.h"

namespace oi {
namespace {

using OrderedJson = nlohmann::ordered_json;

// Escapes non-ASCII characters, so that the output contains no terminal control sequences.
std::string FormatJson(const OrderedJson& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true);
}

bool IsUtf8(const std::string& text) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return true;
  const auto dump = [&](OrderedJson::error_handler_t error_handler) {
    return OrderedJson(text).dump(-1, ' ', false, error_handler);
  };
  return dump(OrderedJson::error_handler_t::ignore) == dump(OrderedJson::error_handler_t::replace);
}

std::string SanitizeString(const std::string& text) {
  return IsUtf8(text) ? text : Printable(text);
}

OrderedJson EncodeStrings(const std::vector<std::string>& texts) {
  OrderedJson list = OrderedJson::array();
  for (const std::string& text : texts) list.push_back(SanitizeString(text));
  return list;
}

// The program identifies these strings by hash, so invalid UTF-8 is preserved as hexadecimal.
OrderedJson EncodeByteString(const std::string& text) {
  return IsUtf8(text) ? OrderedJson(text) : OrderedJson{{"hex", absl::BytesToHexString(text)}};
}

OrderedJson EncodeBound(double value) {
  if (std::isfinite(value)) return value;
  return value > 0 ? "inf" : "-inf";
}

void AddPort(OrderedJson& entry, const Port& port) {
  entry["element_type"] = ToString(port.element);
  entry["shape"] = port.shape;
  entry["batched"] = port.batched;
}

void AddProvenance(OrderedJson& entry, const ExpressionModule& module,
                   const std::vector<int32_t>& origins) {
  OrderedJson names = OrderedJson::array();
  for (const int32_t origin : origins) names.push_back(SanitizeString(module.origins[origin].name));
  entry["nodes"] = std::move(names);
  entry["origins"] = origins;
}

OrderedJson EncodeInput(const ExpressionModule::Input& input) {
  OrderedJson entry = {{"onnx_name", SanitizeString(input.port.name)},
                       {"feature", SanitizeString(input.feature)},
                       {"type", ToString(input.type)}};
  AddPort(entry, input.port);
  if (input.column) entry["column"] = *input.column;
  return entry;
}

OrderedJson EncodeFunction(const ExpressionModule& module,
                           const ExpressionModule::Function& function) {
  OrderedJson entry = {{"name", function.name}};
  if (function.parameters.empty()) {
    entry["type"] = ToString(function.type);
  } else {
    entry["parameters"] = function.parameters;
  }
  entry["expression"] = SanitizeString(function.expression);
  AddProvenance(entry, module, function.origins);
  return entry;
}

OrderedJson EncodeOutput(const ExpressionModule::Output& output) {
  OrderedJson entry = {{"onnx_name", SanitizeString(output.port.name)},
                       {"function", output.function}};
  if (!output.scalar_function.empty()) entry["scalar_function"] = output.scalar_function;
  AddPort(entry, output.port);
  if (!output.labels.empty()) entry["labels"] = EncodeStrings(output.labels);
  return entry;
}

OrderedJson EncodeCheck(const ExpressionModule::Check& check) {
  OrderedJson entry = {{"function", check.function},
                       {"low", EncodeBound(check.bounds.low)},
                       {"high", EncodeBound(check.bounds.high)},
                       {"message", SanitizeString(check.bounds.message)}};
  if (check.origin >= 0) entry["origin"] = check.origin;
  return entry;
}

OrderedJson EncodeOrigin(const Origin& origin) {
  OrderedJson attributes = OrderedJson::array();
  for (const auto& [name, value] : origin.attributes) {
    attributes.push_back({{"name", SanitizeString(name)}, {"value", SanitizeString(value)}});
  }
  OrderedJson entry = {
      {"name", SanitizeString(origin.name)},     {"op", SanitizeString(origin.op)},
      {"domain", SanitizeString(origin.domain)}, {"version", origin.version},
      {"inputs", EncodeStrings(origin.inputs)},  {"outputs", EncodeStrings(origin.outputs)},
      {"attributes", std::move(attributes)}};
  if (!origin.source.empty()) entry["source"] = SanitizeString(origin.source);
  return entry;
}

OrderedJson EncodeVariable(const ManifestVariable& variable) {
  OrderedJson entry = {{"name", SanitizeString(variable.name)}};
  if (!variable.declared.empty()) entry["declared"] = SanitizeString(variable.declared);
  if (!variable.inferred.empty()) entry["inferred"] = SanitizeString(variable.inferred);
  return entry;
}

// Writes one entry per line, which keeps diffs small and only one entry in memory as JSON.
template <typename Item, typename Encoder>
void AppendArray(std::string& text, const char* key, const std::vector<Item>& items,
                 Encoder encode) {
  absl::StrAppend(&text, ",\n  \"", key, "\": [");
  for (const Item& item : items) {
    absl::StrAppend(&text, &item == items.data() ? "\n    " : ",\n    ", FormatJson(encode(item)));
  }
  text += items.empty() ? "]" : "\n  ]";
}

AtomicFileSet::Part MakePartForConstant(const ExpressionModule::Constant& constant,
                                        const FileSetOptions& options) {
  return MakeConstantPart(
      "constants/" + constant.name, constant.value,
      options.binary_constants ? ConstantFormat::kBinary : ConstantFormat::kJson);
}

std::string FormatManifestRoot(const ExpressionModule& module,
                               const std::vector<ManifestVariable>& variables,
                               std::span<const AtomicFileSet::Reference> files) {
  std::string text = absl::StrCat("{\n  \"format_version\": ", kManifestVersion,
                                  ",\n  \"written_by\": \"", std::string(kChecksumPlaceholder),
                                  "\",\n  \"name\": ", FormatJson(SanitizeString(module.name)));
  AppendArray(text, "inputs", module.inputs, EncodeInput);
  AppendArray(text, "constants", module.constants, [&](const ExpressionModule::Constant& constant) {
    const AtomicFileSet::Reference& file = files[&constant - module.constants.data()];
    OrderedJson entry = {{"feature", "constant(" + constant.name + ")"},
                         {"type", ToString(constant.value.type)},
                         {"file", file.path}};
    if (!file.checksum.empty()) entry["checksum"] = file.checksum;
    AddProvenance(entry, module, constant.origins);
    return entry;
  });
  AppendArray(text, "functions", module.functions, [&](const ExpressionModule::Function& function) {
    return EncodeFunction(module, function);
  });
  AppendArray(text, "outputs", module.outputs, EncodeOutput);
  AppendArray(text, "checks", module.checks, EncodeCheck);
  AppendArray(text, "strings", module.strings, EncodeByteString);
  AppendArray(text, "origins", module.origins, EncodeOrigin);
  AppendArray(text, "variables", variables, EncodeVariable);
  return InsertChecksum(std::move(text) + "\n}\n");
}

// Quotes inside JSON strings are escaped, so the pattern cannot match inside a name.
std::vector<AtomicFileSet::Reference> FindConstantFiles(const std::string& text) {
  static const RE2 kFile(R"re(,"file":"(constants/[\w.]+)"(?:,"checksum":"(\w+)")?)re");
  std::vector<AtomicFileSet::Reference> files;
  re2::StringPiece remaining(text);
  for (AtomicFileSet::Reference file;
       RE2::FindAndConsume(&remaining, kFile, &file.path, &file.checksum);) {
    files.push_back(file);
  }
  return files;
}

}  // namespace

std::string FormatManifest(const ExpressionModule& module, const FileSetOptions& options,
                           const std::vector<ManifestVariable>& variables) {
  std::vector<AtomicFileSet::Reference> files;
  for (const ExpressionModule::Constant& constant : module.constants)
    files.push_back({MakePartForConstant(constant, options).path()});
  return FormatManifestRoot(module, variables, files);
}

WriteResult WriteManifest(const ExpressionModule& module, const Path& directory,
                          const FileSetOptions& options,
                          const std::vector<ManifestVariable>& variables) {
  AtomicFileSet file_set = {.root = "manifest.json",
                            .format_root =
                                [&](std::span<const AtomicFileSet::Reference> files) {
                                  return FormatManifestRoot(module, variables, files);
                                },
                            .parse_references = FindConstantFiles};
  for (const ExpressionModule::Constant& constant : module.constants) {
    file_set.parts.push_back(MakePartForConstant(constant, options));
  }
  return WriteFileSet(file_set, directory, options.force);
}

}  // namespace oi
