// Elementary functions on several float vectors at once. A polynomial is one long dependency chain,
// and the CPU's scheduler holds too few of them to hide its latency, so these interleave the
// chains.
#if defined(OI_ENGINE_KERNELS_VECTOR_GROUP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_VECTOR_GROUP_INL_H_
#undef OI_ENGINE_KERNELS_VECTOR_GROUP_INL_H_
#else
#define OI_ENGINE_KERNELS_VECTOR_GROUP_INL_H_
#endif

#include "engine/kernels/targets.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The portable target gains nothing from groups, and compiles them slowly.
inline constexpr int kGroupSize = HWY_TARGET == HWY_EMU128 ? 2 : 4;

struct VectorGroup {
  using Vector = hn::Vec<hn::ScalableTag<float>>;

  // GCC fails to compile the implicit constructor for NEON, whose vectors have constructors.
  HWY_INLINE VectorGroup() {}  // NOLINT(*-use-equals-default)

  HWY_INLINE Vector& operator[](int i) { return vectors[i]; }
  HWY_INLINE const Vector& operator[](int i) const { return vectors[i]; }

  Vector vectors[kGroupSize];
};

// These access vector number `index` of `values`.
HWY_INLINE hn::Vec<hn::ScalableTag<float>> LoadVector(const float* values, int index) {
  const hn::ScalableTag<float> tag;
  return hn::LoadU(tag, values + index * hn::MaxLanes(tag));
}
HWY_INLINE void StoreVector(hn::Vec<hn::ScalableTag<float>> vector, float* values, int index) {
  const hn::ScalableTag<float> tag;
  hn::StoreU(vector, tag, values + index * hn::MaxLanes(tag));
}

// The coefficients are in order of increasing degree.
template <typename... Higher>
HWY_INLINE VectorGroup EvaluatePolynomials(const VectorGroup& x, float constant_term,
                                           Higher... higher) {
  const auto constant = hn::Set(hn::ScalableTag<float>(), constant_term);
  VectorGroup sum;
  if constexpr (sizeof...(higher) == 0) {
    OI_UNROLL for (int i = 0; i < kGroupSize; ++i) sum[i] = constant;
  } else {
    sum = EvaluatePolynomials(x, higher...);
    OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
      sum[i] = hn::MulAdd(sum[i], x[i], constant);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
      asm volatile("" : "+v"(sum[i].raw));  // Otherwise GCC separates the chains again.
#endif
    }
  }
  return sum;
}

// 2^x for x in [-125, 127], within 3 ulp. The result for NaN is unspecified.
HWY_INLINE VectorGroup Exp2(const VectorGroup& x) {
  const hn::ScalableTag<float> tag;
  const hn::RebindToUnsigned<decltype(tag)> bits;
  // Adding this rounds to an integer, and leaves the integer in the low bits of the sum.
  const auto rounding_bias = hn::Set(tag, 0x1.8p23F);
  VectorGroup rounded;
  VectorGroup fraction;
  OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
    rounded[i] = hn::Add(x[i], rounding_bias);
    fraction[i] = hn::Sub(x[i], hn::Sub(rounded[i], rounding_bias));
  }
  VectorGroup power = EvaluatePolynomials(fraction, 1.0F, 0.693147F, 0.24022242F, 0.055507336F,
                                          0.009671518F, 0.0013264742F);
  OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
    power[i] = hn::BitCast(tag, hn::Add(hn::BitCast(bits, power[i]),
                                        hn::ShiftLeft<23>(hn::BitCast(bits, rounded[i]))));
  }
  return power;
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
