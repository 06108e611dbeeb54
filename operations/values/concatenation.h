// Operations that slice, join and pad values along one axis.
#pragma once

#include <cstdint>
#include <vector>

#include "operations/values/arithmetic.h"
#include "operations/values/value.h"

namespace oi::ops {

// Elements start, start + step, ..., of which there are `count`. All must be in range.
Value Slice(const Value& x, int64_t axis, const Size& start, const Size& count, int64_t step = 1);
Value Reverse(const Value& x, int64_t axis);

// The slice at `index`, with `axis` removed.
Value SliceAt(const Value& x, int64_t axis, const Size& index);

// `sizes` must sum to the size of `axis`.
std::vector<Value> Split(const Value& x, int64_t axis, const SizeList& sizes);

// `parts` must have the same type, and the same size on every axis except `axis`.
Value Concat(const std::vector<Value>& parts, int64_t axis);
Value Stack(const std::vector<Value>& parts, int64_t axis);

// A negative `before` or `after` crops.
Value Pad(const Value& x, int64_t axis, const Size& before, const Size& after, ValueOrScalar fill);

}  // namespace oi::ops
