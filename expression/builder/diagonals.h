// Constants that depend on two axes only through the difference of their indexes, such as causal
// masks and relative positions. One of n by m cells is a view of a vector of n + m - 1 cells, so
// operations on it are folded in linear time.
//
//   Before: abs(iota[column] - iota[row]) <= 64
//   After:  band[n - 1 - row + column]
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "expression/expr.h"
#include "expression/scalar_op.h"

namespace oi {

// These return nullopt unless the result is such a constant, and too large to be folded.

// The operands have the same shape.
std::optional<Expr> TryApplyAlongDiagonals(ScalarOp op, CellType cell,
                                           std::span<const Expr> operands);

// `table` has one axis for each index, followed by the axes of the indexes.
std::optional<Expr> TryGatherAlongDiagonals(const Expr& table, std::span<const Expr> indexes,
                                            bool from_end);

}  // namespace oi
