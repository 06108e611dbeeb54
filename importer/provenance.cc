#include "importer/provenance.h"

#include <array>
#include <charconv>

#include "absl/strings/str_cat.h"
#include "base/strings.h"
#include "operations/operator_table.h"

namespace oi {
namespace {

std::string FormatValue(int64_t value) { return absl::StrCat(value); }

std::string FormatValue(float value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

std::string FormatValue(const std::string& text) {
  constexpr size_t kMaxLength = 80;
  return Quoted(std::string_view(text).substr(0, kMaxLength)) +
         (text.size() > kMaxLength ? "..." : "");
}

std::string FormatValue(const OnnxTensor& tensor) {
  return absl::StrCat("tensor ", FormatValue(tensor.name), " ",
                      tensor.error_message.empty()
                          ? ToString(tensor.element) + ToString(tensor.cells.shape())
                          : "of an unknown type");
}

std::string FormatValue(const std::shared_ptr<const OnnxGraph>& graph) {
  return absl::StrCat("graph ", FormatValue(graph->name), " of ", graph->nodes.size(), " nodes");
}

std::string FormatValue(const OnnxType& type) {
  constexpr std::array kKindNames = {"unknown", "tensor", "sequence", "map", "optional"};
  return absl::StrCat(kKindNames[static_cast<size_t>(type.kind)], " type");
}

template <typename T>
std::string FormatValue(const std::vector<T>& values) {
  constexpr size_t kMaxShownValues = 8;
  if (values.size() == 1) return FormatValue(values[0]);
  std::string text = "[";
  for (size_t i = 0; i < std::min(values.size(), kMaxShownValues); ++i)
    absl::StrAppend(&text, i > 0 ? ", " : "", FormatValue(values[i]));
  if (values.size() > kMaxShownValues) absl::StrAppend(&text, ", ... ", values.size(), " in all");
  return text + "]";
}

std::string FormatValue(const OnnxAttribute& attribute) {
  using enum OnnxAttribute::Kind;
  if (!attribute.ref_attr_name.empty())
    return "the function's attribute " + FormatValue(attribute.ref_attr_name);
  if (attribute.kind == kInts) return FormatValue(attribute.ints.ToVector());
  if (attribute.kind == kFloats) return FormatValue(attribute.floats);
  if (attribute.kind == kStrings) return FormatValue(attribute.strings);
  if (attribute.kind == kTensors) return FormatValue(attribute.tensors);
  return attribute.kind == kGraphs ? FormatValue(attribute.graphs) : FormatValue(attribute.types);
}

}  // namespace

Origin MakeOrigin(const OnnxNode& node, int64_t opset) {
  Origin origin{.name = node.name,
                .op = node.op,
                .domain = node.domain,
                .version = ops::GetOperatorVersion(node.domain, node.op, opset),
                .inputs = node.inputs,
                .outputs = node.outputs,
                .source = node.source};
  for (const OnnxAttribute& attribute : node.attributes)
    origin.attributes.emplace_back(attribute.name, FormatValue(attribute));
  return origin;
}

}  // namespace oi
