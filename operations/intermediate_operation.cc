#include "operations/intermediate_operation.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/strings.h"

namespace oi::ops {
namespace {

using Kind = OnnxAttribute::Kind;

const OnnxAttribute& GetOrEmpty(const OnnxAttribute* attribute) {
  static const OnnxAttribute kEmptyAttribute;
  return attribute != nullptr ? *attribute : kEmptyAttribute;
}

template <typename Values>
const auto& GetSingleValue(std::string_view name, const Values& values) {
  if (values.empty()) ThrowInvalidInput("required attribute {} is missing", Quoted(name));
  if (values.size() > 1)
    ThrowInvalidInput("attribute {} must have 1 value, got {}", Quoted(name), values.size());
  return values[0];
}

}  // namespace

IntermediateOperation::IntermediateOperation(Context& context, const OnnxNode& node,
                                             int64_t version, DatumList inputs,
                                             std::vector<Attribute> attributes,
                                             std::shared_ptr<const void>& memo)
    : context_(context),
      node_(node),
      version_(version),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      memo_(memo) {
  Ignore({"consumed_inputs"});  // A memory reuse hint in version 1 of many operators.
}

bool IntermediateOperation::HasInput(size_t index) const {
  accessed_input_count_ = std::max(accessed_input_count_, index + 1);
  return index < inputs_.size() && inputs_[index].kind != Datum::Kind::kNone;
}

const Value& IntermediateOperation::Input(size_t index) const {
  if (!HasInput(index)) ThrowInvalidInput("required input {} is missing", index);
  return inputs_[index].tensor();
}

std::optional<Value> IntermediateOperation::OptionalInput(size_t index) const {
  return HasInput(index) ? std::optional(Input(index)) : std::nullopt;
}

std::vector<Value> IntermediateOperation::Inputs(size_t first) const {
  std::vector<Value> values;
  for (size_t index = first; index < inputs_.size(); ++index) values.push_back(Input(index));
  return values;
}

const DatumList& IntermediateOperation::AllInputs() const {
  accessed_input_count_ = inputs_.size();
  return inputs_;
}

bool IntermediateOperation::HasAttribute(std::string_view name) const {
  return std::ranges::contains(attributes_, name, &Attribute::name);
}

const OnnxAttribute* IntermediateOperation::FindAttribute(std::string_view name, Kind kind) {
  constexpr std::array kKindNames = {"integers", "floats", "strings", "tensors", "graphs", "types"};
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found == attributes_.end()) return nullptr;
  found->is_read = true;
  if (found->value->kind != kind) {
    ThrowInvalidInput("attribute {} must contain {}, got {}", Quoted(name),
                      kKindNames[std::to_underlying(kind)],
                      kKindNames[std::to_underlying(found->value->kind)]);
  }
  return found->value;
}

const IntList& IntermediateOperation::Ints(std::string_view name) {
  return GetOrEmpty(FindAttribute(name, Kind::kInts)).ints;
}

const std::vector<float>& IntermediateOperation::Floats(std::string_view name) {
  return GetOrEmpty(FindAttribute(name, Kind::kFloats)).floats;
}

const std::vector<std::string>& IntermediateOperation::Strings(std::string_view name) {
  return GetOrEmpty(FindAttribute(name, Kind::kStrings)).strings;
}

int64_t IntermediateOperation::Int(std::string_view name, std::optional<int64_t> default_value) {
  return default_value && !HasAttribute(name) ? *default_value : GetSingleValue(name, Ints(name));
}

bool IntermediateOperation::StrictFlag(std::string_view name, bool default_value) {
  const int64_t number = Int(name, default_value ? 1 : 0);
  if (number != 0 && number != 1)
    ThrowInvalidInput("attribute {} must be 0 or 1, got {}", Quoted(name), number);
  return number == 1;
}

float IntermediateOperation::Float(std::string_view name, std::optional<double> default_value) {
  return default_value && !HasAttribute(name) ? static_cast<float>(*default_value)
                                              : GetSingleValue(name, Floats(name));
}

std::string IntermediateOperation::String(std::string_view name,
                                          std::optional<std::string> default_value) {
  return default_value && !HasAttribute(name) ? *std::move(default_value)
                                              : GetSingleValue(name, Strings(name));
}

ElementType IntermediateOperation::Type(std::string_view name,
                                        std::optional<ElementType> default_value) {
  // 0 is ONNX's UNDEFINED, which selects `default_value`.
  const int64_t number = default_value ? Int(name, 0) : Int(name);
  return default_value && number == 0 ? *default_value : ElementTypeFromOnnx(number);
}

int IntermediateOperation::Axis(std::string_view name, const Value& x,
                                std::optional<int64_t> default_value) {
  return x.NormalizeAxis(Int(name, default_value));
}

const OnnxTensor& IntermediateOperation::Tensor(std::string_view name) {
  const OnnxTensor& tensor =
      GetSingleValue(name, GetOrEmpty(FindAttribute(name, Kind::kTensors)).tensors);
  if (!tensor.error_message.empty())
    ThrowInvalidInput("attribute {}: {}", Quoted(name), tensor.error_message);
  return tensor;
}

const OnnxGraph& IntermediateOperation::Subgraph(std::string_view name) {
  return *GetSingleValue(name, GetOrEmpty(FindAttribute(name, Kind::kGraphs)).graphs);
}

std::string IntermediateOperation::Choice(std::string_view name,
                                          std::initializer_list<std::string_view> choices) {
  std::string choice = String(name, std::string(*choices.begin()));
  if (!std::ranges::contains(choices, choice)) {
    ThrowInvalidInput("attribute {} must be one of {}, got {}", Quoted(name),
                      absl::StrJoin(std::vector<std::string>(choices.begin(), choices.end()), ", "),
                      Quoted(choice));
  }
  return choice;
}

std::string IntermediateOperation::RequiredChoice(std::string_view name,
                                                  std::initializer_list<std::string_view> choices) {
  String(name);  // Throws if the attribute is absent.
  return Choice(name, choices);
}

std::optional<IntList> IntermediateOperation::IntsOrInput(std::string_view name, size_t index,
                                                          int64_t since_version) {
  if (version_ < since_version && HasAttribute(name)) return Ints(name);
  if (!HasInput(index)) return std::nullopt;
  return Input(index).KnownInts();
}

std::optional<SizeList> IntermediateOperation::SizesOrInput(std::string_view name, size_t index,
                                                            int64_t since_version) {
  if (version_ < since_version && HasAttribute(name)) return Ints(name);
  if (!HasInput(index)) return std::nullopt;
  return Input(index).ToSizes();
}

void IntermediateOperation::Ignore(std::initializer_list<std::string_view> names) {
  for (Attribute& attribute : attributes_)
    attribute.is_read |= std::ranges::contains(names, attribute.name);
}

void IntermediateOperation::RejectUnreadInputsAndAttributes() const {
  for (size_t index = accessed_input_count_; index < inputs_.size(); ++index) {
    if (inputs_[index].kind == Datum::Kind::kNone) continue;
    ThrowUnsupported(
        "input {} is not supported for this operator and opset, and ignoring it might change the "
        "result; export the model without it",
        index);
  }
  for (const Attribute& attribute : attributes_) {
    if (attribute.is_read) continue;
    ThrowUnsupported(
        "unknown attribute {} in opset {}: ignoring it might change the result; export the model "
        "without it",
        Quoted(attribute.name), version_);
  }
}

}  // namespace oi::ops
