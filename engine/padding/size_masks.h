// A size mask is `if(iota < size, x, fill)`. A program with run-time sizes applies one to each
// value that it reduces or checks along a padded axis.
#pragma once

#include <optional>

#include "engine/padding/bounded_program.h"
#include "expression/expr.h"

namespace oi {

struct SizeMask {
  int axis = 0;  // A loop axis of the user of the masked value.
  NodeExtent extent;
  double fill = 0;
  Operand value;  // `x`, indexed by the same loop axes.
};

std::optional<SizeMask> MatchSizeMask(const Graph& graph, const Operand& masked);

// Returns `x` with `fill` beyond `extent` along `axis`.
Expr ApplySizeMask(const Expr& x, int axis, const NodeExtent& extent, double fill);

// Returns the value of the integer scalar `size` as an extent. Constant terms and factors become
// its offset and scale, so that related sizes can be compared.
NodeExtent MakeExtent(const Graph& graph, NodeId size);

// A lower bound of the value of `extent`, before it is clamped.
double GetMinLength(const Graph& graph, const NodeExtent& extent);

// Replaces the size masks of reductions by extents of their reduced axes.
//
//   Before: sum(if(iota < size, x, 0))
//   After:  sum(x), with the extent `size`
BoundedProgram ConvertSizeMasks(const Program& program, const ExtentMap& extents);

}  // namespace oi
