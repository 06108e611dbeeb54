#include "expression/expr.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "expression/patterns.h"

namespace oi {
namespace {

// Returns, for each of `rank` axes, whether `axes` contains it. Throws if an axis is out of range
// or duplicated.
SmallVector<bool> MakeAxisMask(const Axes& axes, size_t rank) {
  SmallVector<bool> mask(rank);
  for (const int axis : axes) {
    if (axis < 0 || axis >= rank || mask[axis]) {
      ThrowInvalidInput("invalid axes [{}]: expected distinct axes of a tensor of rank {}",
                        absl::StrJoin(axes, ","), rank);
    }
    mask[axis] = true;
  }
  return mask;
}

// Returns a view with the listed axes of `x`. Expr::kBroadcast inserts an axis of size 1.
Expr SelectAxes(const Expr& x, const Axes& axes) {
  Shape shape;
  Axes dimensions;
  for (const int axis : axes) {
    shape.push_back(axis == Expr::kBroadcast ? 1 : x.size(axis));
    dimensions.push_back(axis == Expr::kBroadcast ? axis : x.dimensions()[axis]);
  }
  return {x.graph(), x.id(), std::move(shape), std::move(dimensions)};
}

}  // namespace

Expr::Expr(Graph& graph, NodeId id)
    : Expr(graph, id, graph[id].shape, MakeAxisRange(0, graph[id].rank())) {}

Expr::Expr(Graph& graph, NodeId id, Shape shape, Axes dimensions)
    : graph_(&graph), id_(id), shape_(std::move(shape)), dimensions_(std::move(dimensions)) {
  if (CountCells(shape_) == 0) {
    id_ = kNoNode;
    std::ranges::fill(dimensions_, kBroadcast);
  }
}

Expr Expr::Empty(Graph& graph, Shape shape) {
  Axes dimensions(shape.size());
  return {graph, kNoNode, std::move(shape), std::move(dimensions)};
}

Strides Expr::strides() const {
  Strides result(rank());
  if (empty()) return result;
  const Strides node_strides = ComputeRowMajorStrides(node().shape);
  for (int axis = 0; axis < rank(); ++axis) {
    if (VariesAlong(axis)) result[axis] = node_strides[dimensions_[axis]];
  }
  return result;
}

std::optional<double> Expr::MatchScalarConstant() const {
  return empty() ? std::nullopt : oi::MatchScalarConstant(node());
}

Axes MakeAxisRange(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Expr Transpose(const Expr& x, const Axes& order) {
  MakeAxisMask(order, x.rank());
  if (order.size() != x.rank()) {
    ThrowInvalidInput("invalid permutation: expected {} axes, got {}", x.rank(), order.size());
  }
  return SelectAxes(x, order);
}

Expr MoveAxis(const Expr& x, int from, int to) {
  MakeAxisMask({from}, x.rank());
  MakeAxisMask({to}, x.rank());
  Axes order = MakeAxisRange(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return SelectAxes(x, order);
}

Expr Broadcast(const Expr& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (BroadcastShapes(x.shape(), shape) != shape) {
    ThrowInvalidInput("cannot broadcast shape {} to {}", ToString(x.shape()), ToString(shape));
  }
  Axes dimensions = x.dimensions();
  dimensions.insert(dimensions.begin(), shape.size() - x.rank(), Expr::kBroadcast);
  return {x.graph(), x.id(), shape, std::move(dimensions)};
}

Expr RemoveBroadcast(const Expr& x) {
  if (x.empty()) return x;
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = x.VariesAlong(axis) ? shape[axis] : 1;
  return {x.graph(), x.id(), std::move(shape), x.dimensions()};
}

Expr Unsqueeze(const Expr& x, const Axes& axes) {
  Axes selected;
  int next = 0;
  for (const bool is_inserted : MakeAxisMask(axes, x.rank() + axes.size())) {
    selected.push_back(is_inserted ? Expr::kBroadcast : next++);
  }
  return SelectAxes(x, selected);
}

Expr Squeeze(const Expr& x, const Axes& axes) {
  const SmallVector<bool> is_removed = MakeAxisMask(axes, x.rank());
  Axes kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_removed[axis]) {
      kept.push_back(axis);
    } else if (x.size(axis) != 1) {
      ThrowInvalidInput("cannot squeeze axis {} of shape {}: expected size 1, got {}", axis,
                        ToString(x.shape()), x.size(axis));
    }
  }
  return SelectAxes(x, kept);
}

}  // namespace oi
