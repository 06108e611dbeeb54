// The activation kernels of gemm_epilogue.h.
#include <algorithm>

#include "engine/kernels/gemm_epilogue.h"
#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "engine/kernels/activation.cc"
#include "hwy/foreach_target.h"
// This must follow foreach_target.h.
#include "engine/kernels/vector_group-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr Tag kTag;

struct ClampToBounds {
  HWY_INLINE void Apply(float* values) const {
    const Vector low = hn::Set(kTag, activation.low);
    const Vector high = hn::Set(kTag, activation.high);
    OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
      Vector x = LoadVector(values, i);
      x = hn::IfThenElse(hn::Lt(x, low), low, x);
      StoreVector(hn::IfThenElse(hn::Lt(high, x), high, x), values, i);
    }
  }

  Activation activation;
};

// x P(x), where P is the normal distribution function. The polynomial approximates log2 P(-|x|).
struct Gelu {
  HWY_INLINE void Apply(float* values) const {
    VectorGroup magnitude;
    OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
      // Above this limit, P(-|x|) is less than 2^-26, and P(x) rounds to 0 or 1.
      magnitude[i] = hn::Min(hn::Abs(LoadVector(values, i)), hn::Set(kTag, 5.75F));
    }
    const VectorGroup tail =
        Exp2(EvaluatePolynomials(magnitude, -1.0F, -1.1511089F, -0.45916432F, -0.05266661F,
                                 0.007363126F, -0.00040698086F, -5.769682e-05F, 8.858381e-06F));
    OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
      const Vector x = LoadVector(values, i);
      const Vector half = hn::Set(kTag, 0.5F);
      const Vector probability = hn::Add(half, hn::CopySignToAbs(hn::Sub(half, tail[i]), x));
      StoreVector(hn::Mul(x, probability), values, i);
    }
  }

  Activation activation;
};

// x / (1 + e^-(linear x + cubic x^3))
struct SigmoidGate {
  HWY_INLINE void Apply(float* values) const {
    constexpr float kNegativeLog2E = -1.44269504F;
    const Vector linear = hn::Set(kTag, kNegativeLog2E * activation.linear);
    const Vector cubic = hn::Set(kTag, kNegativeLog2E * activation.cubic);
    VectorGroup exponent;
    OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
      // The gate saturates within this range, and the polynomial does not overflow.
      const Vector limit = hn::Set(kTag, 128 / Activation::kMinLinear);
      const Vector x = hn::Clamp(LoadVector(values, i), hn::Neg(limit), limit);
      const Vector slope = hn::MulAdd(hn::Mul(cubic, x), x, linear);
      exponent[i] = hn::Clamp(hn::Mul(slope, x), hn::Set(kTag, -125.0F), hn::Set(kTag, 126.0F));
    }
    const VectorGroup power = Exp2(exponent);
    OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
      const Vector one = hn::Set(kTag, 1.0F);
      const Vector gate = hn::IfThenZeroElse(hn::Gt(exponent[i], hn::Set(kTag, 125.0F)),
                                             hn::Div(one, hn::Add(one, power[i])));
      StoreVector(hn::Mul(LoadVector(values, i), gate), values, i);
    }
  }

  Activation activation;
};

template <typename Function>
void ApplyActivation(const Activation& activation, float* values, int64_t row_stride, int64_t rows,
                     int64_t columns) {
  constexpr int64_t kGroupWidth = kGroupSize * hn::MaxLanes(kTag);
  const Function function{activation};
  const int64_t tail_start = columns / kGroupWidth * kGroupWidth;
  for (int64_t row = 0; row < rows; ++row, values += row_stride) {
    for (int64_t i = 0; i < tail_start; i += kGroupWidth) function.Apply(values + i);
    if (tail_start == columns) continue;
    HWY_ALIGN float tail[kGroupWidth] = {};
    std::copy(values + tail_start, values + columns, tail);
    function.Apply(tail);
    std::copy_n(tail, columns - tail_start, values + tail_start);
  }
}

}  // namespace

Activation::Kernel GetActivationKernel(Activation::Kind kind) {
  if (kind == Activation::Kind::kClamp) return &ApplyActivation<ClampToBounds>;
  if (kind == Activation::Kind::kGelu) return &ApplyActivation<Gelu>;
  return kind == Activation::Kind::kSigmoidGate ? &ApplyActivation<SigmoidGate> : nullptr;
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

Activation::Kernel SelectActivationKernel(SimdTarget simd, Activation::Kind kind) {
  return OI_DISPATCH(simd, GetActivationKernel)(kind);
}

}  // namespace oi
#endif
