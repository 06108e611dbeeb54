// Conversions between element types, with ONNX's rounding rules.
//
// An integer that a double cannot represent is never rounded. At scoring time it fails a check. In
// a constant it becomes NaN, because exporters often compute such values only to discard them, and
// it is rejected only where it would affect a result.
#pragma once

#include "operations/values/value.h"

namespace oi::ops {

// With `saturate`, a value that overflows an 8-bit float becomes that type's largest finite value.
Value Cast(const Value& x, ElementType to, bool saturate = true);

// Like Cast, but float16 and the smaller floating-point types keep the precision of the float cells
// in which they are computed. Use it for the result of a computation.
Value Convert(const Value& x, ElementType to);

// Returns `x`, of any integer type, as int64. Throws for other types.
Value ConvertToIndexType(const Value& x);

// Wraps `exact_result`, the result of exact integer arithmetic, into the integer type of `like`.
Value WrapInteger(const Value& like, const Value& exact_result);

// If `x` has an integer type, requires that its magnitude is at most 2^53. Returns `x`.
const Value& RequireExact(const Value& x);

}  // namespace oi::ops
