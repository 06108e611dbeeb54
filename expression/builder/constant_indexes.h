#pragma once

#include <vector>

#include "expression/expr.h"

namespace oi {

// `table` has one leading axis for each of `indexes`, followed by the axes that all indexes share.
// Converts in-bounds constant indexes to a strided view of `table` if they are affine, or are the
// mixed-radix digits of an affine index (such as `i / 4` and `i % 4`). Removes the converted
// entries from `indexes`, and their axes from the result.
Expr FoldConstantIndexes(const Expr& table, std::vector<Expr>& indexes, bool from_end);

}  // namespace oi
