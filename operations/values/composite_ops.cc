#include "operations/values/composite_ops.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "operations/values/concatenation.h"
#include "operations/values/conversion.h"
#include "operations/values/layout.h"

namespace oi::ops {
namespace {

Value FindExtremumIndex(const Value& x, const Value& extremum, int64_t axis, bool last) {
  if (AreIdentical(x.size(axis), 0)) {
    ThrowInvalidInput(
        "cannot find the index of a maximum or minimum along axis {}, which has size 0", axis);
  }
  const Value indices = IotaAlongAxis(x, axis);
  // If there is a NaN, `extremum` is NaN and equals no element.
  const Value is_extremum = x == extremum || IsNan(x);
  if (last) return Max(Where(is_extremum, indices, 0), axis);
  return Min(Where(is_extremum, indices, indices.range().high), axis);
}

}  // namespace

Value MatMul(const Value& a, const Value& b) {
  if (a.rank() == 0 || b.rank() == 0 ||
      !RequireEqualSizes(a.size(-1), b.size(b.rank() == 1 ? 0 : -2))) {
    ThrowInvalidInput("incompatible shapes for matrix multiplication: {} and {}",
                      ToString(a.shape()), ToString(b.shape()));
  }
  if (b.rank() == 1) return Squeeze(Dot(a, b, -1), -1);
  if (a.rank() == 1) return Squeeze(Dot(Unsqueeze(a, -1), b, -2), -2);
  return Squeeze(Dot(Unsqueeze(a, -1), Unsqueeze(b, -3), -2), -2);
}

Value AddBias(const Value& x, const std::optional<Value>& bias) {
  return bias ? x + Broadcast(*bias, x.shape()) : x;
}

Value Softmax(const Value& x, const AxisList& axes) {
  const Value e = Exp(x - Max(x, axes));
  return e / Sum(e, axes);
}

Value LogSoftmax(const Value& x, const AxisList& axes) {
  const Value shifted = x - Max(x, axes);
  // The maximum contributes exp(0) = 1. Log1p adds that 1, so that small terms are not absorbed.
  return shifted - Log1p(Sum(Where(shifted == 0, 0, Exp(shifted)), axes) +
                         (Sum(Cast(shifted == 0, x.type()), axes) - 1));
}

Value ArgMax(const Value& x, int64_t axis, bool last) {
  return FindExtremumIndex(x, PropagatingMax(x, axis), axis, last);
}
Value ArgMin(const Value& x, int64_t axis, bool last) {
  return FindExtremumIndex(x, PropagatingMin(x, axis), axis, last);
}

StandardizeResult Standardize(const Value& x, const AxisList& axes, double epsilon) {
  const Value mean = Mean(x, axes);
  const Value centered = x - mean;
  const Value inverse_std_dev = InverseRms(centered, axes, epsilon);
  return {centered * inverse_std_dev, mean, inverse_std_dev};
}

Value InverseRms(const Value& x, const AxisList& axes, double epsilon) {
  return 1 / Sqrt(Mean(Square(x), axes) + epsilon);
}

// Hillis-Steele scan: each round doubles the range that a partial result covers, so n elements take
// log n rounds.
Value ComputePrefixScan(Value x, int64_t axis, Value (*combine)(ValueOrScalar, ValueOrScalar),
                        double identity) {
  for (int64_t offset = 1; offset < InferRange(x.size(axis)).high; offset *= 2)
    x = combine(x, Pad(x, axis, offset, -offset, identity));
  return x;
}

Value Gelu(const Value& x) { return x * (Erf(x / std::numbers::sqrt2) + 1) * 0.5; }

// (1 + tanh(u)) / 2 equals sigmoid(2u), which avoids cancellation for negative u.
Value TanhGelu(const Value& x) {
  return x * Sigmoid((x + Square(x) * x * 0.044715) * std::sqrt(8 / std::numbers::pi));
}

// In Log1p and Expm1, the quotient compensates for the rounding error of `sum` or `e` near 1.
Value Log1p(const Value& x) {
  const Value sum = x + 1;
  return Where(sum == 1 || sum == kInfinity, x, Log(sum) * (x / (sum - 1)));
}

Value Expm1(const Value& x) {
  const Value e = Exp(x);
  return Where(e == 1, x, Where(Abs(x) < 1, (e - 1) * (x / Log(e)), e - 1));
}

Value Softplus(const Value& x) { return Relu(x) + Log1p(Exp(-Abs(x))); }

Value Sign(const Value& x) { return Where(x > 0, 1, Where(x < 0, -1, x)); }

}  // namespace oi::ops
