#include "operations/ml/common.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "absl/strings/str_join.h"
#include "base/strings.h"

namespace oi::ops {
namespace {

using enum ElementType;

std::string FormatAttributeNames(const ListAttributeNames& names) {
  std::vector<std::string> quoted;
  for (const std::string_view name : {names.floats, names.ints, names.strings, names.tensor}) {
    if (!name.empty()) quoted.push_back(Quoted(name));
  }
  return absl::StrJoin(quoted, " or ");
}

// Softmax over the non-zero scores.
Value SoftmaxZero(const Value& x) {
  const Value max_score = Max(x, -1);
  const Value is_nonzero = !(Abs(x) <= 1e-7);
  const Value e = Where(is_nonzero, Exp(x - max_score), 0);
  const Value sum = Sum(e, -1);
  return Where(sum == 0, 0.5, e / sum);
}

// The inverse normal CDF, using Winitzki's approximation of the inverse of erf. It is accurate to
// only three digits, but matches ONNX's reference implementation and ONNX Runtime.
Value Probit(const Value& p) {
  constexpr double kA = 0.147;
  const Value x = 2 * p - 1;
  const Value log = Log((1 - x) * (1 + x));
  const Value shift = 2 / (std::numbers::pi * kA) + 0.5 * log;
  const Value magnitude = std::numbers::sqrt2 * Sqrt(Sqrt(Square(shift) - log * (1 / kA)) - shift);
  return Where(x < 0, -magnitude, magnitude);
}

}  // namespace

ListAttribute ReadList(Node& node, const ListAttributeNames& names) {
  const auto has_attribute = [&](std::string_view name) {
    return !name.empty() && node.HasAttribute(name);
  };
  ListAttribute list;
  const auto assign_list = [&](ElementType type, const auto& cells) {
    if (cells.empty()) return;
    if (!list.cells.empty())
      ThrowInvalidInput("at most one of the attributes {} may be set", FormatAttributeNames(names));
    list = {type, {cells.begin(), cells.end()}};
  };
  if (has_attribute(names.floats)) assign_list(kFloat, node.Floats(names.floats));
  if (has_attribute(names.ints)) assign_list(kInt64, node.Ints(names.ints));
  if (has_attribute(names.strings)) {
    std::vector<double> hashes;
    for (const std::string& text : node.Strings(names.strings)) {
      hashes.push_back(node.context().InternString(text));
    }
    assign_list(kString, hashes);
  }
  if (has_attribute(names.tensor)) {
    const OnnxTensor& tensor = node.Tensor(names.tensor);
    for (const std::string& text : tensor.strings) node.context().InternString(text);
    assign_list(tensor.element, tensor.cells.ToDoubles());
  }
  const auto is_inexact = [](double x) { return std::abs(x) >= kMaxExactInteger; };
  if (IsInteger(list.type) && std::ranges::any_of(list.cells, is_inexact)) {
    ThrowUnsupported(
        "attribute {} contains an integer of magnitude 2^53 or more, which a ranking expression "
        "cannot represent exactly",
        FormatAttributeNames(names));
  }
  return list;
}

ListAttribute ReadRequiredList(Node& node, const ListAttributeNames& names) {
  ListAttribute list = ReadList(node, names);
  if (list.cells.empty())
    ThrowInvalidInput("required attribute {} is missing or empty", FormatAttributeNames(names));
  return list;
}

void ExpectAttributeLength(std::string_view attribute, int64_t size, int64_t expected) {
  if (size != expected) {
    ThrowInvalidInput("attribute {} must have {} values, got {}", Quoted(attribute), expected,
                      size);
  }
}

Value ReadFloatTensor(Node& node, std::string_view name, const Shape& shape) {
  const ListAttribute list = ReadList(node, {.floats = name});
  ExpectAttributeLength(name, list.size(), CountCells(shape));
  return Value::FromNumbers(node.context(), kFloat, shape, list.cells);
}

Value ReshapeToMatrix(const Value& x) {
  return x.rank() == 1 ? Unsqueeze(x, 0) : x.ExpectRank(2, "the input");
}

Value ConvertToFloatMatrix(const Value& x) { return Convert(ReshapeToMatrix(x), kFloat); }

PostTransform ReadPostTransform(Node& node) {
  const std::initializer_list<std::string_view> names = {"NONE", "SOFTMAX", "LOGISTIC",
                                                         "SOFTMAX_ZERO", "PROBIT"};
  const std::string name = node.Choice("post_transform", names);
  return static_cast<PostTransform>(std::ranges::find(names, name) - names.begin());
}

Value ApplyPostTransform(const Value& scores, PostTransform transform) {
  switch (transform) {
    case PostTransform::kSoftmax:
      return Softmax(scores, -1);
    case PostTransform::kLogistic:
      return Sigmoid(scores);
    case PostTransform::kSoftmaxZero:
      return SoftmaxZero(scores);
    case PostTransform::kProbit:
      return Probit(scores);
    case PostTransform::kNone:
      break;
  }
  return scores;
}

Value ComputeBinaryScores(const Value& score, PostTransform transform, bool is_probability) {
  const auto make_pair = [&](double first, double second) {
    return Value::FromNumbers(score.context(), score.type(), {2}, std::array{first, second});
  };
  const Value signed_scores = score * make_pair(-1, 1);
  const bool uses_complement = is_probability || transform == PostTransform::kProbit;
  return ApplyPostTransform(uses_complement ? signed_scores + make_pair(1, 0) : signed_scores,
                            transform);
}

Value LookupLabel(const ListAttribute& labels, const Value& index) {
  const Value class_index = Squeeze(Convert(index, kInt64), -1);
  bool labels_are_indexes = labels.type == kInt64;
  for (int64_t i = 0; i < labels.size(); ++i)
    labels_are_indexes = labels_are_indexes && labels.cells[i] == i;
  return labels_are_indexes ? class_index : Take(labels.ToValue(index.context()), class_index, 0);
}

}  // namespace oi::ops
