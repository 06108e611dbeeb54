#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "expression/expr.h"

namespace oi {

// Several values as slices of one array along its last axis: value i is `cells[..., indexes[i]]`.
struct MergedSlices {
  Expr cells;
  std::vector<int64_t> indexes;
};

// `x` as a strided view of `source`: the operand of `x.node()` if that is a StridedViewOp, and
// otherwise `x.node()` itself.
struct StridedView {
  explicit StridedView(const Expr& x);

  NodeId source;
  StridedViewOp op;  // Has one stride for each axis of `x`.
};

// If `slices` are views of one node that differ only in their offsets, returns a view that contains
// all of them.
std::optional<MergedSlices> MergeSlices(std::span<const Expr> slices);

}  // namespace oi
