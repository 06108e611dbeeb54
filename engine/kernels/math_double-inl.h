// Elementary functions on double vectors, with the conventions of math-inl.h. Few models use them,
// so they are Taylor series, truncated where the next term is below 1 ulp.
#if defined(OI_ENGINE_KERNELS_MATH_DOUBLE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_MATH_DOUBLE_INL_H_
#undef OI_ENGINE_KERNELS_MATH_DOUBLE_INL_H_
#else
#define OI_ENGINE_KERNELS_MATH_DOUBLE_INL_H_
#endif

#include <limits>
#include <numbers>

#include "engine/kernels/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE::doubles {

using D = hn::ScalableTag<double>;
using V = hn::Vec<D>;
using BitsTag = hn::RebindToUnsigned<D>;

using math_internal::ClampAbove;
using math_internal::EvaluatePolynomial;

inline constexpr double kRoundingBias = 0x1.8p52;
inline constexpr double kLn2High = 0x1.62e42ffp-1;
inline constexpr double kLn2Low = -0x1.718432a1b0e26p-35;

HWY_INLINE V RoundToNearest(V x) {
  return hn::Sub(hn::Add(x, hn::Set(D(), kRoundingBias)), hn::Set(D(), kRoundingBias));
}

// Returns 2^n, for an integer `n` in [-1022, 1023].
HWY_INLINE V MakePowerOfTwo(V n) {
  return hn::BitCast(D(), hn::ShiftLeft<52>(hn::BitCast(
                              BitsTag(), hn::Add(n, hn::Set(D(), kRoundingBias + 1023)))));
}

// Reduces the argument to x = n ln 2 + r. Sets `n`, and returns e^r - 1.
HWY_INLINE V ComputeReducedExpm1(V x, V& n) {
  n = RoundToNearest(hn::Mul(x, hn::Set(D(), std::numbers::log2e)));
  const V r = hn::NegMulAdd(n, hn::Set(D(), kLn2Low), hn::NegMulAdd(n, hn::Set(D(), kLn2High), x));
  const V polynomial = EvaluatePolynomial(r, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720,
                                          1.0 / 5040, 1.0 / 40320, 1.0 / 362880, 1.0 / 3628800,
                                          1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800);
  return hn::MulAdd(hn::Mul(r, r), polynomial, r);
}

// 2 ulp.
HWY_INLINE V Exp(V x) {
  const auto underflows = hn::Lt(x, hn::Set(D(), -746.0));
  V n;
  const V e = hn::Add(ComputeReducedExpm1(hn::IfThenZeroElse(underflows, ClampAbove(x, 710.0)), n),
                      hn::Set(D(), 1.0));
  const V half = RoundToNearest(hn::Mul(n, hn::Set(D(), 0.5)));
  return hn::IfThenZeroElse(
      underflows, hn::Mul(hn::Mul(e, MakePowerOfTwo(half)), MakePowerOfTwo(hn::Sub(n, half))));
}

// 2 ulp. With x = 2^n (1 + f) and s = f / (2 + f), ln(1 + f) = 2 atanh s.
HWY_INLINE V Log(V x) {
  const auto subnormal = hn::Lt(x, hn::Set(D(), std::numeric_limits<double>::min()));
  const auto bits =
      hn::BitCast(BitsTag(), hn::IfThenElse(subnormal, hn::Mul(x, hn::Set(D(), 0x1p52)), x));
  const auto one = hn::BitCast(BitsTag(), hn::Set(D(), 1.0));
  const auto sqrt_half = hn::BitCast(BitsTag(), hn::Set(D(), std::numbers::sqrt2 / 2));
  const auto biased = hn::ShiftRight<52>(hn::Add(bits, hn::Sub(one, sqrt_half)));
  const V f = hn::Sub(hn::BitCast(D(), hn::Add(hn::Sub(bits, hn::ShiftLeft<52>(biased)), one)),
                      hn::Set(D(), 1.0));
  const V n = hn::Sub(hn::Or(hn::BitCast(D(), biased), hn::Set(D(), kRoundingBias)),
                      hn::IfThenElse(subnormal, hn::Set(D(), kRoundingBias + 1075),
                                     hn::Set(D(), kRoundingBias + 1023)));
  const V s = hn::Div(f, hn::Add(f, hn::Set(D(), 2.0)));
  const V z = hn::Mul(s, s);
  const V series = EvaluatePolynomial(z, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13,
                                      2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21);
  // 2s = f - s f, where f is exact.
  const V low_part = hn::MulAdd(s, hn::MulSub(z, series, f), hn::Mul(n, hn::Set(D(), kLn2Low)));
  return math_internal::FixLogSpecialCases(
      x, hn::MulAdd(n, hn::Set(D(), kLn2High), hn::Add(f, low_part)));
}

// 4 ulp. With t = 1 - e^(-2x), tanh x = t / (2 - t).
HWY_INLINE V Tanh(V x) {
  V n;
  const V expm1 = ComputeReducedExpm1(hn::Mul(ClampAbove(hn::Abs(x), 20.0), hn::Set(D(), -2.0)), n);
  const V t =
      hn::NegMulAdd(expm1, MakePowerOfTwo(n), hn::Sub(hn::Set(D(), 1.0), MakePowerOfTwo(n)));
  return hn::CopySign(hn::Div(t, hn::Sub(hn::Set(D(), 2.0), t)), x);
}

// 3 ulp, except that a subnormal result may be flushed to 0.
HWY_INLINE V Sigmoid(V x) {
  const V one = hn::Set(D(), 1.0);
  return hn::Div(one, hn::Add(one, Exp(hn::Neg(x))));
}

}  // namespace oi::HWY_NAMESPACE::doubles
HWY_AFTER_NAMESPACE();

#endif
