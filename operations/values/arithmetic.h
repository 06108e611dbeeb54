// ONNX's arithmetic on values. Operands broadcast and must have the same type; a scalar operand
// must be representable in that type. Integer results truncate and wrap around. An integer result
// that a double cannot represent exactly is an error.
#pragma once

#include <optional>

#include "operations/values/value.h"

namespace oi::ops {

// Returns `x`, or throws if its type is not floating-point.
const Value& ExpectFloating(const Value& x);

// An operand: a Value, or a scalar that adopts the type of the other operand.
struct ValueOrScalar {
  ValueOrScalar(const Value& value) : value(&value) {}  // NOLINT(*-explicit-*)
  ValueOrScalar(double number) : number(number) {}      // NOLINT(*-explicit-*)
  ValueOrScalar(const Size& size)                       // NOLINT(*-explicit-*)
      : number(static_cast<double>(size.constant())), size(size.is_static() ? nullptr : &size) {}

  const Value* value = nullptr;
  double number = 0;
  const Size* size = nullptr;  // Replaces `number` if it is symbolic.
};

Value operator+(ValueOrScalar a, ValueOrScalar b);
Value operator-(ValueOrScalar a, ValueOrScalar b);
Value operator*(ValueOrScalar a, ValueOrScalar b);
Value operator/(ValueOrScalar a, ValueOrScalar b);
Value operator-(const Value& x);

// The remainder has the sign of `b` in FloorMod, and the sign of `a` in TruncatedMod.
Value FloorMod(ValueOrScalar a, ValueOrScalar b);
Value TruncatedMod(ValueOrScalar a, ValueOrScalar b);

// The result has the type of `base`, regardless of the type of `exponent`.
Value Pow(const Value& base, ValueOrScalar exponent);

// These return bool. The logical operators also require bool operands.
Value operator<(ValueOrScalar a, ValueOrScalar b);
Value operator<=(ValueOrScalar a, ValueOrScalar b);
Value operator>(ValueOrScalar a, ValueOrScalar b);
Value operator>=(ValueOrScalar a, ValueOrScalar b);
Value operator==(ValueOrScalar a, ValueOrScalar b);
Value operator&&(const Value& a, const Value& b);
Value operator||(const Value& a, const Value& b);
Value operator!(const Value& x);
Value IsNan(const Value& x);

// Elementwise select: a NaN or infinity in the unselected operand does not affect the result. At
// least one of `then` and `otherwise` must be a Value.
Value Where(const Value& condition, ValueOrScalar then, ValueOrScalar otherwise);

// These return NaN if any operand is NaN.
Value Maximum(ValueOrScalar a, ValueOrScalar b);
Value Minimum(ValueOrScalar a, ValueOrScalar b);
inline Value Clamp(const Value& x, ValueOrScalar low, ValueOrScalar high) {
  return Minimum(Maximum(x, low), high);
}

// Applies a unary `op` elementwise. Integer types support only Abs, Relu and Erf (truncated).
Value ApplyUnaryOp(ScalarOp op, const Value& x);
inline Value Abs(const Value& x) { return ApplyUnaryOp(ScalarOp::kAbs, x); }
inline Value Floor(const Value& x) { return ApplyUnaryOp(ScalarOp::kFloor, x); }
inline Value Ceil(const Value& x) { return ApplyUnaryOp(ScalarOp::kCeil, x); }
inline Value Round(const Value& x) { return ApplyUnaryOp(ScalarOp::kRound, x); }
inline Value Relu(const Value& x) { return ApplyUnaryOp(ScalarOp::kRelu, x); }
inline Value Sqrt(const Value& x) { return ApplyUnaryOp(ScalarOp::kSqrt, x); }
inline Value Exp(const Value& x) { return ApplyUnaryOp(ScalarOp::kExp, x); }
inline Value Log(const Value& x) { return ApplyUnaryOp(ScalarOp::kLog, x); }
inline Value Erf(const Value& x) { return ApplyUnaryOp(ScalarOp::kErf, x); }
inline Value Tanh(const Value& x) { return ApplyUnaryOp(ScalarOp::kTanh, x); }
inline Value Sigmoid(const Value& x) { return ApplyUnaryOp(ScalarOp::kSigmoid, x); }
inline Value Square(const Value& x) { return x * x; }
Value Trunc(const Value& x);

// One axis or a list of axes.
struct AxisList {
  AxisList(int64_t axis) : axes{axis} {}                          // NOLINT(*-explicit-*)
  AxisList(const Axes& list) : axes(list.begin(), list.end()) {}  // NOLINT(*-explicit-*)
  AxisList(IntList list) : axes(std::move(list)) {}               // NOLINT(*-explicit-*)

  // Returns the axes as non-negative indexes. Throws if an axis is out of range for `rank`.
  Axes Normalize(int rank) const;
  Axes NormalizeDistinct(int rank) const;  // Also throws on a duplicate axis.

  IntList axes;
};

inline Axes GetAllAxes(const Value& x) { return MakeAxisRange(0, x.rank()); }

// Reductions keep the reduced axes with size 1. Max and Min skip NaN, which is faster than
// PropagatingMax and PropagatingMin, whose result is NaN if any element is.
Value Sum(const Value& x, const AxisList& axes);
Value Mean(const Value& x, const AxisList& axes);
Value Product(const Value& x, const AxisList& axes);
Value Max(const Value& x, const AxisList& axes);
Value Min(const Value& x, const AxisList& axes);
Value PropagatingMax(const Value& x, const AxisList& axes);
Value PropagatingMin(const Value& x, const AxisList& axes);

// Sum(a * b, axes) as a contraction, which does not materialise `a * b`.
Value Dot(const Value& a, const Value& b, const AxisList& axes);

}  // namespace oi::ops
