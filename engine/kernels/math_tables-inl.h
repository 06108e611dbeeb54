// Table-based Exp and Erf for AVX-512, where one instruction indexes 32 floats in two registers.
// The table lowers the degree of the polynomial, which halves the work. Included only by
// math-inl.h.
#if defined(OI_ENGINE_KERNELS_MATH_TABLES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_MATH_TABLES_INL_H_
#undef OI_ENGINE_KERNELS_MATH_TABLES_INL_H_
#else
#define OI_ENGINE_KERNELS_MATH_TABLES_INL_H_
#endif

#include <array>
#include <numbers>

#include "hwy/highway.h"

#if HWY_TARGET <= HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE::math_tables {

namespace hn = hwy::HWY_NAMESPACE;

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

struct alignas(64) Table {
  float entries[32];
};

constexpr double ComputeExpSeries(double x) {
  double sum = 1;
  for (int k = 80; k > 0; --k) sum = 1 + sum * x / k;
  return sum;
}

constexpr double ComputeErfSeries(double x) {
  double sum = 1;
  for (int k = 80; k > 0; --k) sum = 1 + sum * 2 * x * x / (2 * k + 1);
  return 2 * std::numbers::inv_sqrtpi * x * sum / ComputeExpSeries(x * x);
}

// entries[i] = 2^(i / 32)
constexpr Table MakePowersOfTwo() {
  Table table = {};
  for (int i = 0; i < 32; ++i)
    table.entries[i] = static_cast<float>(ComputeExpSeries(std::numbers::ln2 * i / 32));
  return table;
}

// Taylor coefficients of erf at i / 8, from erf'' = -2x erf'. The last entry is exactly 1, so that
// x (1 + erf x) is exactly 0 for large negative x.
constexpr std::array<Table, 6> MakeErfCoefficients() {
  std::array<Table, 6> tables = {};
  tables[0].entries[31] = 1;
  for (int i = 0; i < 31; ++i) {
    const double x = i / 8.0;
    std::array<double, 6> c = {ComputeErfSeries(x),
                               2 * std::numbers::inv_sqrtpi / ComputeExpSeries(x * x)};
    for (int k = 2; k < 6; ++k)
      c[k] = -2 * (x * (k - 1) * c[k - 1] + (k - 2) * c[k - 2]) / (k * (k - 1));
    for (int k = 0; k < 6; ++k) tables[k].entries[i] = static_cast<float>(c[k]);
  }
  return tables;
}

inline constexpr Table kPowersOfTwo = MakePowersOfTwo();
inline constexpr std::array<Table, 6> kErfCoefficients = MakeErfCoefficients();

// Indexes `table` with the low five bits of each lane of `index`.
HWY_INLINE V LookUpTable(const Table& table, V index) {
  return V{_mm512_permutex2var_ps(hn::Load(D(), table.entries).raw, _mm512_castps_si512(index.raw),
                                  hn::Load(D(), table.entries + 16).raw)};
}

// Returns 0 for x < min_argument. Reduces the argument to x = n ln 2 + r, with n a multiple of
// 1/32. Overflow needs no clamp: the polynomial is positive everywhere, and scaling by an infinite
// n returns infinity even for NaN.
HWY_INLINE V Exp(V x, float min_argument) {
  const __mmask16 in_range = _mm512_cmp_ps_mask(x.raw, _mm512_set1_ps(min_argument), _CMP_NLT_UQ);
  const V rounding_bias = hn::Set(D(), 0x1.8p18F);
  const V rounded = hn::MulAdd(x, hn::Set(D(), std::numbers::log2e_v<float>), rounding_bias);
  const V n = hn::Sub(rounded, rounding_bias);
  constexpr float kHigh = std::numbers::ln2_v<float>;
  constexpr auto kLow = static_cast<float>(std::numbers::ln2 - kHigh);
  const V r = hn::NegMulAdd(n, hn::Set(D(), kLow), hn::NegMulAdd(n, hn::Set(D(), kHigh), x));
  const V slope = hn::MulAdd(r, hn::Set(D(), 0.5F), hn::Set(D(), 1.0000147F));
  const V power = LookUpTable(kPowersOfTwo, rounded);
  const V e = hn::MulAdd(hn::Mul(power, r), slope, power);
  return V{_mm512_maskz_scalef_ps(in_range, e.raw, n.raw)};
}

// Requires `x` in [0, 3.93].
HWY_INLINE V Erf(V x) {
  const V rounding_bias = hn::Set(D(), 0x1.8p20F);
  const V rounded = hn::Add(x, rounding_bias);
  const V t = hn::Sub(x, hn::Sub(rounded, rounding_bias));
  const auto& c = kErfCoefficients;
  V sum = hn::MulAdd(LookUpTable(c[5], rounded), t, LookUpTable(c[4], rounded));
  sum = hn::MulAdd(sum, t, LookUpTable(c[3], rounded));
  sum = hn::MulAdd(sum, t, LookUpTable(c[2], rounded));
  sum = hn::MulAdd(sum, t, LookUpTable(c[1], rounded));
  return hn::MulAdd(sum, t, LookUpTable(c[0], rounded));
}

}  // namespace oi::HWY_NAMESPACE::math_tables
HWY_AFTER_NAMESPACE();
#endif

#endif
