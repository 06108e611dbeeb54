// Elementary functions on float vectors. Each states its maximum error in ulp, over all floats and
// on every target. NaN, infinities and signed zeros behave as in the C library. The polynomials are
// minimax fits, with coefficients in order of increasing degree.
#if defined(OI_ENGINE_KERNELS_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_MATH_INL_H_
#undef OI_ENGINE_KERNELS_MATH_INL_H_
#else
#define OI_ENGINE_KERNELS_MATH_INL_H_
#endif

#include <cstdint>
#include <initializer_list>
#include <limits>

#include "engine/kernels/math_tables-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

namespace math_internal {

// Adding this rounds a small number to an integer, and leaves it in the low bits of the sum.
inline constexpr float kRoundingBias = 0x1.8p23F;
inline constexpr float kLog2E = 1.44269504F;

// ln 2 = kLn2High + kLn2Low. kLn2High has few enough bits that its product with an exponent is
// exact.
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr float kLn2Low = 1.42860682e-6F;

template <class V, typename... Higher>
HWY_INLINE V EvaluatePolynomial(V x, hn::TFromV<V> constant_term, Higher... higher) {
  const V constant = hn::Set(hn::DFromV<V>(), constant_term);
  if constexpr (sizeof...(higher) == 0) {
    return constant;
  } else {
    return hn::MulAdd(EvaluatePolynomial(x, higher...), x, constant);
  }
}

// min(x, limit) that propagates NaN in `x`, which hn::Min does only on x86.
template <class V>
HWY_INLINE V ClampAbove(V x, hn::TFromV<V> limit) {
  const V bound = hn::Set(hn::DFromV<V>(), limit);
  return HWY_TARGET <= HWY_AVX2 ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}

// Returns 2^n, where the low bits of `n` contain an integer in [-126, 127].
template <class D, class VI>
HWY_INLINE hn::Vec<D> MakePowerOfTwo(D d, VI n) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::Add(n, hn::Set(hn::DFromV<VI>(), 127))));
}

// Returns x * 2^n for an integer `n` in [-252, 254], rounded once.
template <class V>
HWY_INLINE V ScaleByPowerOfTwo(V x, V n) {
  const hn::DFromV<V> d;
  // Uses a bit cast, since converting NaN to an integer is undefined in Highway's portable target.
  const auto exponent =
      hn::BitCast(hn::RebindToSigned<decltype(d)>(), hn::Add(n, hn::Set(d, kRoundingBias)));
  const auto half = hn::ShiftRight<1>(exponent);
  return hn::Mul(hn::Mul(x, MakePowerOfTwo(d, half)), MakePowerOfTwo(d, hn::Sub(exponent, half)));
}

// Returns 1 - 2^(a * b) for a * b in [-126, 0]. The relative error is small near 0 too.
template <class V>
HWY_INLINE V OneMinusExp2(V a, V b) {
  const hn::DFromV<V> d;
  const V rounded = hn::MulAdd(a, b, hn::Set(d, kRoundingBias));
  const V r = hn::MulAdd(a, b, hn::Sub(hn::Set(d, kRoundingBias), rounded));
  const V power = MakePowerOfTwo(d, hn::BitCast(hn::RebindToSigned<decltype(d)>(), rounded));
  const V slope = EvaluatePolynomial(r, 6.931472e-1F, 2.4022649e-1F, 5.5503674e-2F, 9.618307e-3F,
                                     1.338739e-3F, 1.5383655e-4F);  // (2^r - 1) / r
  return hn::NegMulAdd(hn::Mul(r, power), slope, hn::Sub(hn::Set(d, 1.0F), power));
}

// Returns `result` where `x` is positive and finite, and the special value of log(x) elsewhere.
template <class V>
HWY_INLINE V FixLogSpecialCases(V x, V result) {
  using Limits = std::numeric_limits<hn::TFromV<V>>;
  const hn::DFromV<V> d;
  const V infinity = hn::Set(d, Limits::infinity());
  const V not_positive =
      hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(infinity), hn::Set(d, Limits::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), hn::IfThenElse(hn::Lt(x, infinity), result, x),
                        not_positive);
}

// Returns (-1)^n sin(x - (n + shift) pi), for the n that reduces the argument to [-pi/2, pi/2]. Pi
// is split into 12-bit parts, whose products with n + shift are exact.
template <class V>
HWY_INLINE V ComputeShiftedSine(V x, float shift) {
  const hn::DFromV<V> d;
  const V rounded = hn::Add(hn::MulAdd(x, hn::Set(d, 0.318309886F), hn::Set(d, -shift)),
                            hn::Set(d, kRoundingBias));
  const V half_periods = hn::Add(hn::Sub(rounded, hn::Set(d, kRoundingBias)), hn::Set(d, shift));
  V r = x;
  for (const float part : {0x1.922p1F, -0x1.2aep-17F, -0x1.deap-30F, 0x1.184698p-43F}) {
    r = hn::NegMulAdd(half_periods, hn::Set(d, part), r);
  }
  const V s = hn::Mul(r, r);
  const V polynomial =
      EvaluatePolynomial(s, -1.666666e-1F, 8.333069e-3F, -1.9809777e-4F, 2.6060957e-6F);
  const auto sign = hn::ShiftLeft<31>(hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), rounded));
  return hn::Xor(hn::MulAdd(hn::Mul(r, s), polynomial, r), hn::BitCast(d, sign));
}

}  // namespace math_internal

// 2 ulp. With x = n ln 2 + r, e^x = 2^n e^r.
template <class V>
HWY_INLINE V Exp(V x) {
  using namespace math_internal;
  const hn::DFromV<V> d;
  // Masked logits and narrow Gaussians underflow frequently, and some CPUs take about 100 cycles
  // for each multiplication that underflows. Lanes below this argument are therefore masked out.
  constexpr float kMinArgument = -104;
#if HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(V) == 64) return math_tables::Exp(x, kMinArgument);
#endif
  const auto underflows = hn::Lt(x, hn::Set(d, kMinArgument));
  x = hn::IfThenZeroElse(underflows, ClampAbove(x, 89.0F));
  const V n = hn::Sub(hn::MulAdd(x, hn::Set(d, kLog2E), hn::Set(d, kRoundingBias)),
                      hn::Set(d, kRoundingBias));
  const V r = hn::NegMulAdd(n, hn::Set(d, kLn2Low), hn::NegMulAdd(n, hn::Set(d, kLn2High), x));
  const V e = EvaluatePolynomial(r, 1.0F, 1.0F, 4.9999994e-1F, 1.6666521e-1F, 4.1668266e-2F,
                                 8.368676e-3F, 1.3820743e-3F);
  return hn::IfThenZeroElse(underflows, ScaleByPowerOfTwo(e, n));
}

// 2 ulp. Reduces the argument to x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
template <class V>
HWY_INLINE V Log(V x) {
  using namespace math_internal;
  using Float = std::numeric_limits<float>;
  const hn::DFromV<V> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto subnormal = hn::Lt(x, hn::Set(d, Float::min()));
  const auto bits = hn::BitCast(di, hn::IfThenElse(subnormal, hn::Mul(x, hn::Set(d, 0x1p23F)), x));
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, 0x3f3504f3)));  // sqrt(1/2)
  const V f = hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(exponent))), hn::Set(d, 1.0F));
  const V n = hn::Sub(hn::ConvertTo(d, exponent), hn::IfThenElseZero(subnormal, hn::Set(d, 23.0F)));
  const V polynomial =
      EvaluatePolynomial(f, -4.999999e-1F, 3.3333948e-1F, -2.5001785e-1F, 1.9962157e-1F,
                         -1.657003e-1F, 1.4916763e-1F, -1.4309868e-1F, 8.7405376e-2F);
  const V low_part = hn::MulAdd(hn::Mul(f, f), polynomial, hn::MulAdd(n, hn::Set(d, kLn2Low), f));
  const V result = hn::MulAdd(n, hn::Set(d, kLn2High), low_part);
  return FixLogSpecialCases(x, result);
}

// 4 ulp. With t = 1 - e^(-2x), tanh x = t / (2 - t), which rounds to 1 for x > 10.
template <class V>
HWY_INLINE V Tanh(V x) {
  using namespace math_internal;
  const hn::DFromV<V> d;
  const V t = OneMinusExp2(ClampAbove(hn::Abs(x), 10.0F), hn::Set(d, -2 * kLog2E));
  return hn::CopySign(hn::Div(t, hn::Sub(hn::Set(d, 2.0F), t)), x);
}

// 4 ulp. Approximates log2(1 - erf x) / x, which is smooth. For x > 3.93, erf x rounds to 1.
template <class V>
HWY_INLINE V Erf(V x) {
  using namespace math_internal;
  const V a = ClampAbove(hn::Abs(x), 3.93F);
#if HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(V) == 64) return hn::CopySign(math_tables::Erf(a), x);
#endif
  const V log2_erfc_over_x =
      EvaluatePolynomial(a, -1.627907F, -9.184447e-1F, -1.4832157e-1F, 2.785221e-2F, -2.651112e-4F,
                         -1.8281672e-3F, 5.5735384e-4F, -5.9753846e-5F);
  return hn::CopySign(OneMinusExp2(a, log2_erfc_over_x), x);
}

// 3 ulp. Returns e^x - 1 if x < 0, and x otherwise.
template <class V>
HWY_INLINE V Elu(V x) {
  using namespace math_internal;
  const hn::DFromV<V> d;
  const V negative_branch =
      hn::Neg(OneMinusExp2(ClampAbove(hn::Abs(x), 20.0F), hn::Set(d, -kLog2E)));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), negative_branch, x);
}

// 4 ulp, except that a subnormal result may be flushed to 0.
template <class V>
HWY_INLINE V Sigmoid(V x) {
  const V one = hn::Set(hn::DFromV<V>(), 1.0F);
  return hn::Div(one, hn::Add(one, Exp(hn::Neg(x))));
}

// Sin and Cos are accurate to 3 ulp for |x| <= kMaxTrigArgument.
inline constexpr float kMaxTrigArgument = 6000;

template <class V>
HWY_INLINE V Sin(V x) {
  const V sign = hn::And(x, hn::Set(hn::DFromV<V>(), -0.0F));
  return hn::Xor(math_internal::ComputeShiftedSine(hn::Xor(x, sign), 0), sign);
}

template <class V>
HWY_INLINE V Cos(V x) {
  return math_internal::ComputeShiftedSine(x, -0.5F);
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
