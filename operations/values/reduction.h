// Reductions and sorts of values, without ONNX's rules for element types. Padding does not
// contribute to a result, and a result over the documents of a batch is a placeholder.
#pragma once

#include "absl/functional/function_ref.h"
#include "operations/values/value.h"

namespace oi::ops {

// The reduced axes are kept, with size 1.
Value ReduceAxes(Aggregator aggregator, const Value& x, const Axes& axes);
Value ContractAxes(const Value& a, const Value& b, const Axes& axes);

// The int64 position of each element in a stable sort along `axis`. NaN comes last.
Value SortRank(const Value& x, int axis, bool descending);

// Applies `build` to the storage of `x`. `build` must treat the first `leading_rank` axes as
// independent and keep them. The other axes must be static.
Value TransformTrailingAxes(const Value& x, int leading_rank,
                            absl::FunctionRef<Expr(const Expr&)> build);

}  // namespace oi::ops
