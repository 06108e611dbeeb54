// Matrix multiplication, Einstein summation and determinants.
#include "operations/operator_groups/matrices.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/strings.h"
#include "operations/lowering.h"

namespace oi::ops {
namespace {

// Each Einsum axis is labelled by one character: a letter, or the character code 1, 2, ... for the
// axes of an ellipsis, numbered from the last axis so that they broadcast.
std::string MakeEllipsisLabels(size_t count) {
  if (count >= '.')
    ThrowUnsupported("an ellipsis may cover at most {} axes, got {}", '.' - 1, count);
  std::string labels;
  while (count > 0) labels += static_cast<char>(count--);
  return labels;
}

std::string ParseLabels(const std::string& term, size_t ellipsis_rank) {
  const std::vector<std::string> sides = absl::StrSplit(term, absl::MaxSplits("...", 1));
  for (const std::string& side : sides) {
    if (!std::ranges::all_of(side, absl::ascii_isalpha)) {
      ThrowInvalidInput(
          "invalid term {} in the equation: expected letters and at most one ellipsis",
          Quoted(term));
    }
  }
  return sides.size() == 1 ? term : sides[0] + MakeEllipsisLabels(ellipsis_rank) + sides[1];
}

// Returns `x` with one axis for each of `all_labels`. A label repeated in `labels` takes a
// diagonal.
Value AlignToLabels(const Value& x, const std::string& labels, const std::string& all_labels) {
  Value distinct = x;
  std::string distinct_labels = labels;
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const auto first = static_cast<int>(labels.find(labels[axis]));
    if (first == axis) continue;
    if (!RequireEqualSizes(x.size(first), x.size(axis)))
      ThrowInvalidInput("axes with the same label must have the same size, got {} and {}",
                        x.size(first), x.size(axis));
    distinct = Squeeze(TakeAlongAxis(distinct, IotaAlongAxis(distinct, first), axis), axis);
    distinct_labels.erase(axis, 1);
  }
  Axes permutation;
  Axes missing_axes;
  for (int axis = 0; axis < std::ssize(all_labels); ++axis) {
    const size_t source = distinct_labels.find(all_labels[axis]);
    if (source == std::string::npos) {
      missing_axes.push_back(axis);
    } else {
      permutation.push_back(static_cast<int>(source));
    }
  }
  return Unsqueeze(Transpose(distinct, permutation), missing_axes);
}

// The implicit output has the ellipsis, followed by the letters that occur once, in sorted order.
std::string InferOutputLabels(const std::string& labels, size_t ellipsis_rank) {
  std::string unique_labels;
  for (const char label : labels) {
    if (absl::ascii_isalpha(label) && std::ranges::count(labels, label) == 1)
      unique_labels += label;
  }
  std::ranges::sort(unique_labels);
  return MakeEllipsisLabels(ellipsis_rank) + unique_labels;
}

Value Einsum(Node& node) {
  const std::string equation = absl::StrReplaceAll(node.String("equation"), {{" ", ""}});
  const std::vector<std::string> sides = absl::StrSplit(equation, absl::MaxSplits("->", 1));
  std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != node.input_count()) {
    ThrowInvalidInput("equation {} has {} terms, but the node has {} inputs", Quoted(equation),
                      terms.size(), node.input_count());
  }

  std::string input_labels;
  size_t ellipsis_rank = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const size_t rank = node.Input(i).rank();
    const size_t term_ellipsis_rank = rank - std::min(rank, ParseLabels(terms[i], 0).size());
    terms[i] = ParseLabels(terms[i], term_ellipsis_rank);
    if (terms[i].size() != rank) {
      ThrowInvalidInput("equation {} labels {} axes of input {}, which has rank {}",
                        Quoted(equation), terms[i].size(), i, rank);
    }
    ellipsis_rank = std::max(ellipsis_rank, term_ellipsis_rank);
    input_labels += terms[i];
  }
  const std::string output = sides.size() == 2 ? ParseLabels(sides[1], ellipsis_rank)
                                               : InferOutputLabels(input_labels, ellipsis_rank);
  for (const char label : output) {
    if (input_labels.find(label) == std::string::npos || std::ranges::count(output, label) > 1) {
      ThrowInvalidInput("equation {} has an output label that is duplicated or occurs in no input",
                        Quoted(equation));
    }
  }
  std::string all_labels = output;
  for (const char label : input_labels) {
    if (all_labels.find(label) == std::string::npos) all_labels += label;
  }

  // Contract from left to right, summing over each label as soon as no later term uses it.
  const auto reduction_axes =
      MakeAxisRange(static_cast<int>(output.size()), static_cast<int>(all_labels.size()));
  Value result = AlignToLabels(node.Input(0), terms[0], all_labels);
  if (terms.size() == 1) return Squeeze(Sum(result, reduction_axes), reduction_axes);
  size_t consumed_label_count = terms[0].size();
  for (size_t i = 1; i < terms.size(); ++i) {
    consumed_label_count += terms[i].size();
    Axes contracted_axes = reduction_axes;
    contracted_axes.EraseIf(
        [&](int axis) { return input_labels.rfind(all_labels[axis]) >= consumed_label_count; });
    result = Dot(result, AlignToLabels(node.Input(i), terms[i], all_labels), contracted_axes);
  }
  return Squeeze(result, reduction_axes);
}

Value GroupedMatMul(Node& node) {
  const Value& x = node.Input(0).ExpectRank(2, "the input");
  const Value& stored_weights = node.Input(1).ExpectRank(3, "the weights");
  const Value weights = node.Flag("transB") ? MoveAxis(stored_weights, 1, 2) : stored_weights;
  const Value& groups = node.Input(2).ExpectRank(2, "group_indices");
  groups.ExpectShape({x.size(0), groups.size(1)}, "group_indices");
  const Value y = Squeeze(MatMul(Unsqueeze(x, Axes{1, 2}), LookupRows(weights, groups)), 2);
  if (!node.HasInput(3)) return y;
  return y +
         LookupRows(node.Input(3).ExpectShape({weights.size(0), y.size(2)}, "the bias"), groups);
}

// Gaussian elimination with partial pivoting.
Value Det(Node& node) {
  Value m = ExpectFloating(node.Input(0));
  if (m.size(-1) != m.size(-2)) {
    ThrowInvalidInput("the input of shape {} is not square in its last two axes",
                      ToString(m.shape()));
  }
  ConsumeUnrollBudget(node.context(), m.size(-1));
  const SizeList shape = m.shape();
  Value determinant = Broadcast(m.MakeScalar(1), SizeList(shape.begin(), shape.end() - 2));
  for (int64_t remaining_count = m.size(-1) - 1; remaining_count >= 0; --remaining_count) {
    const Value pivot_index = ArgMax(Abs(Slice(m, -1, 0, 1)), -2);
    const Value row = TakeAlongAxis(m, pivot_index, -2);
    const Value pivot = Slice(row, -1, 0, 1);
    determinant = determinant * Squeeze(Where(pivot_index == 0, pivot, -pivot), Axes{-2, -1});
    const Value swapped = Where(IotaAlongAxis(m, -2) == pivot_index, Slice(m, -2, 0, 1), m);
    const Value remaining_rows = Slice(swapped, -2, 1, remaining_count);
    const Value factors = Slice(remaining_rows, -1, 0, 1) / Where(pivot == 0, 1, pivot);
    m = Slice(remaining_rows, -1, 1, remaining_count) -
        factors * Slice(row, -1, 1, remaining_count);
  }
  return determinant;
}

constexpr Operator kMatrixOperators[] = {
    {"Det", 11, Det},
    {"Einsum", 12, Einsum},
    {"Gemm", 1, Gemm},
    {"GroupedMatMul", 29, GroupedMatMul},
    {"MatMul", 1, [](Node& node) { return MatMul(node.Input(0), node.Input(1)); }},
};

}  // namespace

Value Gemm(Node& node) {
  node.Ignore({"broadcast"});
  Value a = node.Input(0);
  Value b = node.Input(1).ExpectRank(2, "B");
  if (node.Flag("transA") && a.rank() > 1) a = MoveAxis(a, -1, -2);
  if (node.Flag("transB")) b = MoveAxis(b, -1, -2);
  // Integer inputs are scaled in double, and the result is truncated once.
  const auto to_floating = [](const Value& x) {
    return IsFloating(x.type()) ? x : Convert(x, ElementType::kDouble);
  };
  Value y = to_floating(MatMul(a, b)) * node.Float("alpha", 1);
  const double beta = node.Float("beta", 1);
  if (node.HasInput(2) && beta != 0)
    y = AddBias(y, to_floating(node.Input(2).ExpectType(a.type(), "C")) * beta);
  return Convert(y, a.type());
}

OperatorList GetMatrixOperators() { return kMatrixOperators; }

}  // namespace oi::ops
