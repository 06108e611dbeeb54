// Vector implementations of the operators of expression/scalar_op.h.
#if defined(OI_ENGINE_KERNELS_SCALAR_OPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_SCALAR_OPS_INL_H_
#undef OI_ENGINE_KERNELS_SCALAR_OPS_INL_H_
#else
#define OI_ENGINE_KERNELS_SCALAR_OPS_INL_H_
#endif

#include <array>
#include <limits>

#include "engine/kernels/math-inl.h"
#include "engine/kernels/math_double-inl.h"
#include "expression/scalar_op.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE::scalar_ops {

using enum ScalarOp;

template <class V>
inline constexpr bool kIsDouble = sizeof(hn::TFromV<V>) == sizeof(double);

template <class V>
HWY_INLINE V Broadcast(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

template <class V>
HWY_NOINLINE V ComputeWithLibm(ScalarOp op, V a, V b) {
  const hn::DFromV<V> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  HWY_ALIGN hn::TFromV<V> lanes[2 * kLanes];
  hn::Store(a, d, lanes);
  hn::Store(b, d, lanes + kLanes);
  std::array<double, 2 * kLanes> wide;
  std::array<double, kLanes> results;
  for (size_t i = 0; i < wide.size(); ++i) wide[i] = lanes[i];
  const std::array<const double*, 2> operands = {wide.data(), wide.data() + kLanes};
  GetScalarOpInfo(op).apply(operands.data(), results);
  for (size_t i = 0; i < kLanes; ++i) lanes[i] = static_cast<hn::TFromV<V>>(results[i]);
  return hn::Load(d, lanes);
}

// Returns `result` in the `valid` lanes. The C library computes the other lanes, which are rare.
template <class V, class M>
HWY_INLINE V FixInvalidLanes(V result, M valid, ScalarOp op, V a, V b) {
  if (HWY_LIKELY(hn::AllTrue(hn::DFromV<V>(), valid))) return result;
  return hn::IfThenElse(valid, result, ComputeWithLibm(op, a, b));
}

// Exact fmod: the rounded quotient is at most 1 too large, and the FMA does not round the product.
template <class V>
HWY_INLINE V ComputeRemainder(V a, V b) {
  if (!HWY_NATIVE_FMA) return ComputeWithLibm(kMod, a, b);
  const V divisor = hn::Abs(b);
  const V quotient = hn::Floor(hn::Div(hn::Abs(a), divisor));
  V remainder = hn::NegMulAdd(quotient, divisor, hn::Abs(a));
  remainder =
      hn::IfThenElse(hn::Lt(remainder, Broadcast<V>(0)), hn::Add(remainder, divisor), remainder);
  const V max_quotient = Broadcast<V>(1 / std::numeric_limits<hn::TFromV<V>>::epsilon());
  return FixInvalidLanes(hn::CopySign(remainder, a),
                         hn::And(hn::Lt(quotient, max_quotient), hn::Lt(remainder, divisor)), kMod,
                         a, b);
}

// Relative error below 1e-12, which suffices for a result that is rounded to float.
HWY_INLINE doubles::V ApproximatePower(doubles::V a, doubles::V b) {
  using V = doubles::V;
  const V zero = Broadcast<V>(0);
  const V half = hn::Mul(b, Broadcast<V>(0.5));
  const auto is_odd = hn::Lt(hn::Floor(half), half);
  const auto is_integer = hn::Eq(hn::Floor(b), b);
  const V magnitude = doubles::Exp(hn::Mul(b, doubles::Log(hn::Abs(a))));
  const auto valid = hn::And(hn::Ge(magnitude, zero), hn::Or(hn::Ge(a, zero), is_integer));
  return FixInvalidLanes(
      hn::IfThenElse(hn::And(is_integer, is_odd), hn::CopySign(magnitude, a), magnitude), valid,
      kPow, a, b);
}

// Avoids hn::Ne, which is false for NaN on x86.
template <class V>
HWY_INLINE auto IsTrue(V x) {
  return hn::Not(hn::Eq(x, Broadcast<V>(0)));
}

constexpr bool ProducesMask(ScalarOp op) {
  return op == kNot || op == kIsNan || (op >= kEqual && op <= kOr);
}

template <ScalarOp kOp, class V>
HWY_INLINE auto ComputeMask(V a) {
  if constexpr (kOp == kNot) return hn::Eq(a, Broadcast<V>(0));
  if constexpr (kOp == kIsNan) return hn::IsNaN(a);
}

template <ScalarOp kOp, class V>
HWY_INLINE auto ComputeMask(V a, V b) {
  if constexpr (kOp == kEqual) return hn::Eq(a, b);
  if constexpr (kOp == kNotEqual) return hn::Not(hn::Eq(a, b));
  if constexpr (kOp == kLess) return hn::Lt(a, b);
  if constexpr (kOp == kLessEqual) return hn::Le(a, b);
  if constexpr (kOp == kGreater) return hn::Gt(a, b);
  if constexpr (kOp == kGreaterEqual) return hn::Ge(a, b);
  if constexpr (kOp == kAnd) return hn::And(IsTrue(a), IsTrue(b));
  if constexpr (kOp == kOr) return hn::Or(IsTrue(a), IsTrue(b));
}

// Highway's emulated rounding loses the sign of zero.
template <class V>
HWY_INLINE V RestoreSign(V x, V rounded) {
  return HWY_TARGET <= HWY_AVX2 ? rounded : hn::CopySign(rounded, x);
}

template <ScalarOp kOp, class V>
HWY_INLINE V ComputeElementary(V a) {
  if constexpr (kIsDouble<V>) {
    if constexpr (kOp == kExp) return doubles::Exp(a);
    if constexpr (kOp == kLog) return doubles::Log(a);
    if constexpr (kOp == kSigmoid) return doubles::Sigmoid(a);
    if constexpr (kOp == kTanh) return doubles::Tanh(a);
  } else {
    if constexpr (kOp == kExp) return Exp(a);
    if constexpr (kOp == kLog) return Log(a);
    if constexpr (kOp == kLog10) return hn::Mul(Log(a), Broadcast<V>(std::numbers::log10e));
    if constexpr (kOp == kErf) return Erf(a);
    if constexpr (kOp == kSigmoid) return Sigmoid(a);
    if constexpr (kOp == kElu) return Elu(a);
    if constexpr (kOp == kTanh) return Tanh(a);
    if constexpr (kOp == kSin || kOp == kCos) {
      return FixInvalidLanes(kOp == kSin ? Sin(a) : Cos(a),
                             hn::Le(hn::Abs(a), Broadcast<V>(kMaxTrigArgument)), kOp, a, a);
    }
  }
}

template <ScalarOp kOp, class V>
HWY_INLINE V ComputeValue(V a) {
  if constexpr (kOp == kNeg) return hn::Neg(a);
  if constexpr (kOp == kAbs) return hn::AndNot(Broadcast<V>(-0.0), a);
  if constexpr (kOp == kFloor) return RestoreSign(a, hn::Floor(a));
  if constexpr (kOp == kCeil) return RestoreSign(a, hn::Ceil(a));
  if constexpr (kOp == kRound) return RestoreSign(a, hn::Round(a));
  if constexpr (kOp == kRelu) return hn::IfThenZeroElse(hn::Lt(a, Broadcast<V>(0)), a);
  if constexpr (kOp == kSqrt) return hn::Sqrt(a);
  if constexpr (kOp > kSqrt) return ComputeElementary<kOp>(a);
}

template <ScalarOp kOp, class V>
HWY_INLINE V ComputeValue(V a, V b) {
  if constexpr (kOp == kAdd) return hn::Add(a, b);
  if constexpr (kOp == kSub) return hn::Sub(a, b);
  if constexpr (kOp == kMul) return hn::Mul(a, b);
  if constexpr (kOp == kDiv) return hn::Div(a, b);
  if constexpr (kOp == kMod) return ComputeRemainder(a, b);
  if constexpr (kOp == kPow) return ApproximatePower(a, b);
  if constexpr (kOp == kMin) return hn::IfThenElse(hn::Lt(b, a), b, a);
  if constexpr (kOp == kMax) return hn::IfThenElse(hn::Lt(a, b), b, a);
}

}  // namespace oi::HWY_NAMESPACE::scalar_ops
HWY_AFTER_NAMESPACE();

#endif
