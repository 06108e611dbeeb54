#include "expression/builder/constant_indexes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "expression/builder.h"
#include "tensor/loop_nest.h"

namespace oi {
namespace {

// All permutations are tried for up to this many digits.
constexpr size_t kMaxPermutedDigits = 5;

// A constant index into one axis of the table, treated as a digit of a mixed-radix number.
struct Digit {
  int axis = 0;
  int64_t radix = 0;  // The size of that axis.
  Shape shape;        // Broadcast axes have size 1.
  Strides strides;
  std::vector<int64_t> values;
};

// Table axes that, when merged in this order, are read at the affine index `index`.
struct AxisGroup {
  Axes axes;
  AffineIndex index;
};

std::optional<Digit> ReadDigit(const Expr& index, int axis, int64_t radix, bool from_end) {
  if (index.stage() != Stage::kConstant) return std::nullopt;
  const Expr unbroadcast = RemoveBroadcast(index);
  Digit digit{axis, radix, unbroadcast.shape()};
  digit.strides = ComputeRowMajorStrides(digit.shape);
  for (int index_axis = 0; index_axis < index.rank(); ++index_axis) {
    digit.strides[index_axis] *= index.VariesAlong(index_axis);
  }
  const std::optional<double> number = index.MatchScalarConstant();
  for (double value : number ? std::vector{*number} : EvaluateConstant(unbroadcast).ToDoubles()) {
    if (from_end && value < 0) value += static_cast<double>(radix);
    if (!(value > -1 && value < static_cast<double>(radix))) return std::nullopt;
    digit.values.push_back(static_cast<int64_t>(value));
  }
  return digit;
}

// The most significant digit comes first.
std::optional<AxisGroup> FitAffineIndexInOrder(const std::vector<const Digit*>& digits,
                                               const Shape& shape) {
  const auto combine_digits = [&](auto get_offset) {
    int64_t value = 0;
    for (size_t d = 0; d < digits.size(); ++d) {
      value = value * digits[d]->radix + digits[d]->values[get_offset(d)];
    }
    return value;
  };
  AxisGroup group{.index = {combine_digits([](size_t) { return 0; })}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    group.index.steps.push_back(combine_digits([&](size_t d) { return digits[d]->strides[axis]; }) -
                                group.index.start);
  }
  std::vector<Strides> buffers = {group.index.steps};
  for (const Digit* digit : digits) {
    group.axes.push_back(digit->axis);
    buffers.push_back(digit->strides);
  }
  for (RowIterator row(shape, buffers); !row.done(); row.Next()) {
    for (int64_t i = 0; i < row.length(); ++i) {
      const auto offset = [&](size_t buffer) {
        return row.offset(buffer) + i * row.stride(buffer);
      };
      if (combine_digits([&](size_t d) { return offset(d + 1); }) !=
          group.index.start + offset(0)) {
        return std::nullopt;
      }
    }
  }
  return group;
}

std::optional<AxisGroup> FitAffineIndex(const Expr& table, std::vector<const Digit*> digits,
                                        const Shape& shape) {
  table.graph().limits().Check(&Limits::computed_cells, CountCells(shape));
  table.graph().budget().Consume(CountCells(shape));
  const auto get_dimension = [&](const Digit* digit) { return table.dimensions()[digit->axis]; };
  std::ranges::sort(digits, {}, get_dimension);
  std::optional<AxisGroup> group = FitAffineIndexInOrder(digits, shape);
  while (!group && digits.size() <= kMaxPermutedDigits &&
         std::ranges::next_permutation(digits, {}, get_dimension).found) {
    group = FitAffineIndexInOrder(digits, shape);
  }
  return group;
}

// The digits of one number form a connected component, where two digits are connected if they vary
// along a common axis.
std::vector<AxisGroup> FindAxisGroups(const Expr& table, const std::vector<Digit>& digits) {
  std::vector<AxisGroup> groups;
  std::vector<const Digit*> non_affine;
  for (const Digit& digit : digits) {
    if (std::optional<AxisGroup> group = FitAffineIndex(table, {&digit}, digit.shape)) {
      groups.push_back(std::move(*group));
    } else {
      non_affine.push_back(&digit);
    }
  }
  while (non_affine.size() > 1) {
    std::vector<const Digit*> component;
    Shape shape = non_affine[0]->shape;
    const auto is_connected = [&](const Digit* digit) {
      return CountCells(BroadcastShapes(shape, digit->shape)) / CountCells(shape) <
             CountCells(digit->shape);
    };
    for (auto next = non_affine.begin(); next != non_affine.end();
         next = std::ranges::find_if(non_affine, is_connected)) {
      shape = BroadcastShapes(shape, (*next)->shape);
      component.push_back(*next);
      non_affine.erase(next);
    }
    if (std::optional<AxisGroup> group = FitAffineIndex(table, component, shape)) {
      groups.push_back(std::move(*group));
    }
  }
  return groups;
}

}  // namespace

Expr FoldConstantIndexes(const Expr& table, std::vector<Expr>& indexes, bool from_end) {
  const auto count = static_cast<int>(indexes.size());
  std::vector<Digit> digits;
  for (int axis = 0; axis < count; ++axis) {
    if (auto digit = ReadDigit(indexes[axis], axis, table.size(axis), from_end)) {
      digits.push_back(std::move(*digit));
    }
  }
  std::vector<AxisGroup> groups = FindAxisGroups(table, digits);
  if (groups.empty()) return table;

  // Each remaining axis forms its own group, which maps to one axis of the result.
  Axes remaining_axes = MakeAxisRange(0, table.rank());
  for (const AxisGroup& group : groups) {
    for (const int axis : group.axes) remaining_axes.Erase(axis);
  }
  for (AxisGroup& group : groups) {
    group.index.steps.insert(group.index.steps.begin(),
                             remaining_axes.size() - group.index.steps.size(), 0);
  }
  Shape shape;
  std::vector<Expr> remaining_indexes;
  for (const int axis : remaining_axes) {
    groups.push_back({{axis}, {0, Strides(remaining_axes.size())}});
    groups.back().index.steps[shape.size()] = table.VariesAlong(axis) ? 1 : 0;
    shape.push_back(table.size(axis));
    if (axis < count) remaining_indexes.push_back(indexes[axis]);
  }
  indexes = std::move(remaining_indexes);

  // If merging the axes requires a copy, keep its layout as close to the table's as possible.
  std::ranges::stable_sort(
      groups, {}, [&](const AxisGroup& group) { return table.dimensions()[group.axes.back()]; });
  const Expr unbroadcast = RemoveBroadcast(table);
  Axes order;
  Shape merged_shape;
  std::vector<AffineIndex> affine_indexes;
  for (const AxisGroup& group : groups) {
    order.insert(order.end(), group.axes.begin(), group.axes.end());
    merged_shape.push_back(1);
    for (const int axis : group.axes) merged_shape.back() *= unbroadcast.size(axis);
    affine_indexes.push_back(group.index);
  }
  return MakeAffineView(Reshape(Transpose(unbroadcast, order), merged_shape), shape,
                        affine_indexes);
}

}  // namespace oi
