#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "expression/graph.h"

namespace oi {

// A NumPy-style array view of a node. Each axis is either a dimension of the node or a broadcast
// axis. An axis of size 1 is always a broadcast axis. An empty array has a shape but no node.
//
// An Expr is a handle for building graphs. Moving or destroying its graph invalidates it.
class Expr {
 public:
  static constexpr int kBroadcast = -1;

  Expr() = default;

  // Views the node in its own shape.
  Expr(Graph& graph, NodeId id);

  // `dimensions[axis]` is a dimension of the node or kBroadcast. Each dimension occurs exactly
  // once.
  Expr(Graph& graph, NodeId id, Shape shape, Axes dimensions);

  // `shape` must contain a 0.
  static Expr Empty(Graph& graph, Shape shape);

  Graph& graph() const { return *graph_; }
  NodeId id() const { return id_; }
  const Node& node() const { return (*graph_)[id_]; }
  bool empty() const { return id_ == kNoNode; }

  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return CountCells(shape_); }
  int64_t size(int axis) const { return shape_[axis]; }

  const Axes& dimensions() const { return dimensions_; }
  bool VariesAlong(int axis) const { return dimensions_[axis] != kBroadcast; }

  // The stride of each axis in the node's row-major layout, or 0 for a broadcast axis.
  Strides strides() const;

  // Unlike node(), these are also valid for an empty array.
  ValueRange range() const { return empty() ? ValueRange{0, 0, true, false} : node().range; }
  Stage stage() const { return empty() ? Stage::kConstant : node().stage; }
  CellType cell() const { return empty() ? CellType::kFloat : node().cell; }

  // Returns the value if this is a scalar constant, possibly broadcast.
  std::optional<double> MatchScalarConstant() const;

  bool operator==(const Expr&) const = default;

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = kNoNode;
  Shape shape_;
  Axes dimensions_;
};

// Returns {first, first + 1, ..., end - 1}.
Axes MakeAxisRange(int first, int end);

// Views that change only the axis list, and never add a node.

// Axis i of the result is axis `order[i]` of `x`.
Expr Transpose(const Expr& x, const Axes& order);
Expr MoveAxis(const Expr& x, int from, int to);

// Broadcasts `x` to `shape`, by NumPy's rule.
Expr Broadcast(const Expr& x, const Shape& shape);

// Returns `x` with each broadcast axis reduced to size 1.
Expr RemoveBroadcast(const Expr& x);

// Inserts axes of size 1. `axes` are their indexes in the result.
Expr Unsqueeze(const Expr& x, const Axes& axes);

// Removes `axes`, which must have size 1.
Expr Squeeze(const Expr& x, const Axes& axes);

}  // namespace oi
