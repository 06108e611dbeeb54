// The storage of axes whose size is known only when scoring.
//
// Padding may contain any value, so an operation that reads across such an axis masks it first.
// The program is therefore correct with static shapes, and the engine only has to skip work.
#pragma once

#include <vector>

#include "operations/values/value.h"

namespace oi::ops {

bool HasPadding(const Value& x);

// Storage in which some axes are split into one axis for each of their factors.
struct FactoredExpr {
  Expr expr;
  Axes factor_axes;                 // The axes of `expr` that come from the split axes,
  std::vector<AxisFactor> factors;  // and the factor of each.
};

// `x` must have no symbolic terms.
FactoredExpr SplitFactors(const Value& x, const Axes& axes);

// Returns x.expr with its padding along x.factor_axes replaced by `fill`.
Expr MaskPadding(const FactoredExpr& x, double fill);

// Returns a static bool vector that is true at the storage positions of the valid elements.
Value MarkValidElements(const Value& x, int axis);

// Crops or zero-pads `axis` of `storage` to `capacity`.
Expr ResizeStorage(const Expr& storage, int axis, int64_t capacity);

// Returns the storage position of the valid element at each of `indexes`.
Expr ComputeStoragePositions(Context& context, const AxisLayout& layout, Expr indexes);

// Moves the elements along `axis` into the layout `target`, and requires that the sizes are equal.
// Returns nullopt if they never are. The batch factor of `x` keeps its kind.
std::optional<Value> ConvertAxisLayout(const Value& x, int axis, const AxisLayout& target);

// Returns `x` with the valid elements along `axis` as a prefix of the storage.
Value CompactAxis(const Value& x, int axis);

// Replaces `axis`, which has a batch factor, by the three axes of a BatchSplit.
Value SplitBatchAxis(const Value& x, int axis);

// Returns the value of one document, which has no batch factor.
Value RemoveBatchFactors(const Value& x);

}  // namespace oi::ops
