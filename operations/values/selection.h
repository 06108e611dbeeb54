// Axes whose size depends on the data, such as that of `x[mask]`.
//
// Selecting elements moves none of them: the axis keeps its storage, and its layout gets the mask.
// `f(x[mask])` is then elementwise on all of `x`, and a reduction or a scatter of the result is a
// select. Only an operation that needs the position among the selected elements compacts them.
#pragma once

#include "operations/values/value.h"

namespace oi::ops {

// Returns the layout of the elements of the vector `condition` that are not zero.
AxisLayout MakeSelectionLayout(const Value& condition);

// Returns the slices along axis 0 of `x` that `selection` selects. Before the selection, that axis
// has the same layout as `condition`.
Value SelectSlices(const Value& x, const Value& condition, const AxisLayout& selection);

// Returns the indexes of the elements of the vector `condition` that are not zero.
Value FindNonZeroIndexes(const Value& condition);

// Returns `then` if the scalar `condition` is true, and `otherwise` if not. Both have the same
// rank, but their sizes may differ.
Value SelectTensor(const Value& condition, Value then, Value otherwise);

// For each storage position of a bounded `factor`, whether it has a valid element.
Expr BuildValidityMask(const AxisFactor& factor);

// For each storage position of `factor`, the index of its element among the valid ones.
Expr BuildElementIndexes(Context& context, const AxisFactor& factor);

// The inverse of BuildElementIndexes, for `indexes` of any shape.
Expr BuildStoragePositions(Context& context, const AxisFactor& factor, const Expr& indexes);

}  // namespace oi::ops
