// Operations that reshape, transpose and broadcast values.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "operations/values/arithmetic.h"
#include "operations/values/value.h"

namespace oi::ops {

Value Reshape(const Value& x, const SizeList& shape);
Value Broadcast(const Value& x, const SizeList& shape);
// ONNX's Expand: a size of 1 in `shape` keeps the size that `x` has.
Value Expand(const Value& x, const SizeList& shape);

Value Transpose(const Value& x, const Axes& permutation);
Value MoveAxis(const Value& x, int64_t from, int64_t to);
Value Unsqueeze(const Value& x, const AxisList& axes);  // `axes` refer to the result.
Value Squeeze(const Value& x, const AxisList& axes);

// Reshapes `x`, which must have 1 element, to rank 0. `description` names `x` in the error.
Value ReshapeToScalar(const Value& x, const std::string& description);

// Merges the axes in [first, end) into one axis. `first` and `end` must not be negative.
Value MergeAxes(const Value& x, int first, int end);

// Splits `axis` into two axes, the first of size `part_count`.
Value SplitAxis(const Value& x, int64_t axis, int64_t part_count);

// Repeats each slice along `axis` consecutively: [a, b] becomes [a, a, b, b].
Value RepeatInterleave(const Value& x, int64_t axis, int64_t repeat_count);

// Reshapes `vector` to rank `rank`, with size 1 on all axes except `axis`, as for a channel bias.
Value ReshapeAlongAxis(const Value& vector, int64_t axis, int rank);

// The int64 index of each element of `x` along `axis`. All other axes have size 1.
Value IotaAlongAxis(const Value& x, int64_t axis);

// 0, 1, ..., size - 1, as int64.
Value Iota(Context& context, const Size& size);

}  // namespace oi::ops
