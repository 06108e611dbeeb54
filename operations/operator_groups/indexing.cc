// Operators that select elements by index.
#include "operations/lowering.h"

namespace oi::ops {
namespace {

Value Gather(Node& node) { return Take(node.Input(0), node.Input(1), node.Int("axis", 0)); }

Value GatherElements(Node& node) {
  Value x = node.Input(0);
  const Value& indices = node.Input(1).ExpectRank(x.rank(), "the indices");
  const int gather_axis = node.Axis("axis", x, 0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != gather_axis) x = Slice(x, axis, 0, indices.size(axis));
  }
  return TakeAlongAxis(x, indices, gather_axis);
}

Value GatherND(Node& node) {
  const Value& x = node.Input(0);
  const Value& indices = node.Input(1);
  if (node.Int("batch_dims", 0) < 0) {
    ThrowInvalidInput("attribute \"batch_dims\" must not be negative, got {}",
                      node.Int("batch_dims"));
  }
  const int batch_dims = node.Axis("batch_dims", indices, 0);
  if (indices.size(-1) > x.rank() - batch_dims) {
    ThrowInvalidInput("the index tuple length {} exceeds the data's {} non-batch axes",
                      indices.size(-1), x.rank() - batch_dims);
  }
  const auto tuple_length = static_cast<int>(indices.size(-1));
  const int outer_rank = indices.rank() - 1;
  const int slice_rank = x.rank() - batch_dims - tuple_length;

  // `table` is reshaped to [indexed axes..., batch axes..., 1..., slice axes...], and each index
  // component to [batch axes..., remaining outer axes of `indices`..., 1...].
  Value table = x;
  std::vector<Value> indexes;
  for (int component = 0; component < tuple_length; ++component) {
    table = MoveAxis(table, batch_dims + component, component);
    const Value index = SliceAt(indices, -1, component);
    indexes.push_back(Unsqueeze(index, MakeAxisRange(outer_rank, outer_rank + slice_rank)));
  }
  table = Unsqueeze(table, MakeAxisRange(tuple_length + batch_dims, tuple_length + outer_rank));
  SizeList shape = indices.shape();
  shape.pop_back();
  for (int axis = -slice_rank; axis < 0; ++axis) shape.push_back(x.size(axis));
  return Broadcast(GatherValues(table, indexes), shape);
}

Value OneHot(Node& node) {
  const int64_t axis = node.Int("axis", -1);
  const Value indices = Unsqueeze(Convert(node.Input(0), ElementType::kInt64), axis);
  const Size depth = Convert(node.Input(1), ElementType::kInt64).ToSize();
  const Value& values = node.Input(2).ExpectShape({2}, "\"values\"");
  const Value classes = ReshapeAlongAxis(Iota(node.context(), depth), axis, indices.rank());
  const Value negative_classes = node.version() < 11 ? classes : classes - depth;
  return Where(indices == Where(indices < 0, negative_classes, classes), SliceAt(values, 0, 1),
               SliceAt(values, 0, 0));
}

Value ReverseSequence(Node& node) {
  const Value& x = node.Input(0);
  const int time_axis = node.Axis("time_axis", x, 0);
  const int batch_axis = node.Axis("batch_axis", x, 1);
  if (time_axis == batch_axis)
    ThrowInvalidInput("time_axis and batch_axis must differ, but are both {}", time_axis);
  const Value lengths = ReshapeAlongAxis(
      node.Input(1).ExpectShape({x.size(batch_axis)}, "the lengths"), batch_axis, x.rank());
  RequireAtMost(lengths, x.size(time_axis), "a sequence's length is out of range");
  const Value step = IotaAlongAxis(x, time_axis);
  return TakeAlongAxis(x, Where(step < lengths, lengths - 1 - step, step), time_axis);
}

Value Trilu(Node& node) {
  const Value& x = node.Input(0);
  const Value diagonal = IotaAlongAxis(x, -1) - IotaAlongAxis(x, -2);
  const Value k = node.HasInput(1) ? ReshapeToScalar(node.Input(1), "k") : diagonal.MakeScalar(0);
  return Where(node.Flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

constexpr Operator kIndexingOperators[] = {
    {"Gather", 1, Gather}, {"GatherElements", 11, GatherElements},   {"GatherND", 11, GatherND},
    {"OneHot", 9, OneHot}, {"ReverseSequence", 10, ReverseSequence}, {"Trilu", 14, Trilu},
};

}  // namespace

OperatorList GetIndexingOperators() { return kIndexingOperators; }

}  // namespace oi::ops
