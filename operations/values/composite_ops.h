// Composite operations that several lowerings share.
#pragma once

#include "operations/values/arithmetic.h"
#include "operations/values/value.h"

namespace oi::ops {

// NumPy's matmul.
Value MatMul(const Value& a, const Value& b);

// Returns `x + bias`, or `x` if there is no `bias`. `bias` must broadcast to the shape of `x`.
Value AddBias(const Value& x, const std::optional<Value>& bias);

Value Softmax(const Value& x, const AxisList& axes);
Value LogSoftmax(const Value& x, const AxisList& axes);

// The int64 index of the first (or `last`) maximum or minimum. `axis` is kept with size 1.
Value ArgMax(const Value& x, int64_t axis, bool last = false);
Value ArgMin(const Value& x, int64_t axis, bool last = false);

// `value` is (x - mean) / sqrt(variance + epsilon).
struct StandardizeResult {
  Value value;
  Value mean;
  Value inverse_std_dev;
};
StandardizeResult Standardize(const Value& x, const AxisList& axes, double epsilon);

// 1 / sqrt(mean(x^2) + epsilon)
Value InverseRms(const Value& x, const AxisList& axes, double epsilon);

// The inclusive scan of `x` along `axis`. `identity` is the neutral element of `combine`.
Value ComputePrefixScan(Value x, int64_t axis, Value (*combine)(ValueOrScalar, ValueOrScalar),
                        double identity);

Value Gelu(const Value& x);
Value TanhGelu(const Value& x);

// log(1 + x) and exp(x) - 1, accurate near 0.
Value Log1p(const Value& x);
Value Expm1(const Value& x);

Value Softplus(const Value& x);
Value Sign(const Value& x);

}  // namespace oi::ops
