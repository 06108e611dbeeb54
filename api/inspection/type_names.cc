#include "api/inspection/type_names.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "onnx_import/buffer.h"

namespace onnx_import {
namespace {

using Kind = oi::OnnxType::Kind;

// Indexed by the TensorProto::DataType value.
constexpr auto kCppNames = std::to_array<const char*>({"",
                                                       "float",
                                                       "uint8_t",
                                                       "int8_t",
                                                       "uint16_t",
                                                       "int16_t",
                                                       "int32_t",
                                                       "int64_t",
                                                       "std::string",
                                                       "bool",
                                                       "MLFloat16",
                                                       "double",
                                                       "uint32_t",
                                                       "uint64_t",
                                                       "std::complex<float>",
                                                       "std::complex<double>",
                                                       "BFloat16",
                                                       "Float8E4M3FN",
                                                       "Float8E4M3FNUZ",
                                                       "Float8E5M2",
                                                       "Float8E5M2FNUZ",
                                                       "UInt4x2",
                                                       "Int4x2",
                                                       "Float4E2M1x2",
                                                       "Float8E8M0",
                                                       "UInt2x4",
                                                       "Int2x4",
                                                       "Float6E2M3",
                                                       "Float6E3M2"});

std::string GetCppElementName(size_t element) {
  return element < kCppNames.size() ? kCppNames[element] : "";
}

void AppendSize(std::string* text, const oi::OnnxType::Dimension& size) {
  *text += size.value ? absl::StrCat(*size.value) : size.name.empty() ? "?" : size.name;
}

}  // namespace

std::string GetOnnxElementName(int element) {
  if (element == 14 || element == 15) return element == 14 ? "complex64" : "complex128";
  return GetCppElementName(element).empty() ? "unknown"
                                            : ToString(static_cast<ElementType>(element));
}

std::string FormatOnnxType(const oi::OnnxType& type) {
  const std::string inner =
      type.contained_types.empty() ? "unknown" : FormatOnnxType(type.contained_types[0]);
  switch (type.kind) {
    case Kind::kTensor:
      return absl::StrCat(
          "tensor(", GetOnnxElementName(type.element), ")",
          type.shape ? "[" + absl::StrJoin(*type.shape, ",", AppendSize) + "]" : "");
    case Kind::kSequence:
      return "seq(" + inner + ")";
    case Kind::kMap:
      return absl::StrCat("map(", GetOnnxElementName(type.element), ",", inner, ")");
    case Kind::kOptional:
      return "optional(" + inner + ")";
    default:
      return "unknown";
  }
}

std::string FormatCppType(const oi::OnnxType& type) {
  if (type.kind == Kind::kTensor) return GetCppElementName(type.element);
  const std::string inner =
      type.contained_types.empty() ? "" : FormatCppType(type.contained_types[0]);
  if (inner.empty()) return "";
  if (type.kind == Kind::kMap)
    return "std::map<" + GetCppElementName(type.element) + "," + inner + ">";
  return (type.kind == Kind::kSequence ? "std::vector<" : "std::optional<") + inner + ">";
}

oi::OnnxType MakeOnnxTensorType(oi::ElementType element, const oi::Shape& shape) {
  oi::OnnxType type{.kind = Kind::kTensor, .element = static_cast<int32_t>(element)};
  type.shape.emplace();
  for (const int64_t size : shape) type.shape->push_back({size});
  return type;
}

}  // namespace onnx_import
