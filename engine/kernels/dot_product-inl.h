// Dot products, vectorised along k.
#if defined(OI_ENGINE_KERNELS_DOT_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_DOT_PRODUCT_INL_H_
#undef OI_ENGINE_KERNELS_DOT_PRODUCT_INL_H_
#else
#define OI_ENGINE_KERNELS_DOT_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <type_traits>

#include "engine/kernels/gemm.h"
#include "engine/kernels/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
// Adds the 128-bit blocks of `v`.
template <typename Tag>
HWY_INLINE hn::Vec128<float> AddBlocks(Tag, hn::Vec<Tag> v) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return v;
  } else {
    const hn::Half<Tag> half;
    return AddBlocks(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}
#endif

// Sets totals[i] to the horizontal sum of v[i]. For float, the four sums share their shuffles.
template <typename Tag>
HWY_INLINE void ReduceFourVectors(Tag tag, const hn::Vec<Tag> (&v)[4],
                                  hn::TFromD<Tag> (&totals)[4]) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<hn::TFromD<Tag>, float>) {
    const auto even =
        hn::Add(hn::InterleaveLower(tag, v[0], v[2]), hn::InterleaveUpper(tag, v[0], v[2]));
    const auto odd =
        hn::Add(hn::InterleaveLower(tag, v[1], v[3]), hn::InterleaveUpper(tag, v[1], v[3]));
    const auto all =
        hn::Add(hn::InterleaveLower(tag, even, odd), hn::InterleaveUpper(tag, even, odd));
    return hn::StoreU(AddBlocks(tag, all), hn::Full128<float>(), totals);
  }
#endif
  for (int i = 0; i < 4; ++i) totals[i] = hn::GetLane(hn::SumOfLanes(tag, v[i]));
}

// Computes kRows (1 or 4) rows. The summation order does not depend on kRows.
template <int kRows, typename T>
HWY_INLINE void ComputeDotRows(const GemmParams<T>& params, int64_t row) {
  const hn::ScalableTag<T> tag;
  const T* a = params.a + row * params.a_row_stride;
  const T* b = params.b + row * params.b_row_stride;
  hn::Vec<decltype(tag)> sums[4] = {hn::Zero(tag), hn::Zero(tag), hn::Zero(tag), hn::Zero(tag)};
  int64_t k = 0;
  for (; k + kLaneCount<T> <= params.k; k += kLaneCount<T>) {
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      sums[i] = hn::MulAdd(hn::LoadU(tag, a + i * params.a_row_stride + k),
                           hn::LoadU(tag, b + i * params.b_row_stride + k), sums[i]);
    }
  }
  if (k < params.k) {
    const PartialVector<hn::ScalableTag<T>> tail(params.k - k);
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      sums[i] = hn::MulAdd(tail.Load(a + i * params.a_row_stride + k),
                           tail.Load(b + i * params.b_row_stride + k), sums[i]);
    }
  }
  const bool is_relu = params.epilogue.activation.kind == Activation::Kind::kRelu;
  T totals[4];
  ReduceFourVectors(tag, sums, totals);
  OI_UNROLL for (int i = 0; i < kRows; ++i) {
    T total = totals[i];
    for (const Addend<T>& addend : params.epilogue.addends) {
      if (addend.data != nullptr) total += addend.data[(row + i) * addend.row_stride];
    }
    params.c[(row + i) * params.c_row_stride] = is_relu ? std::max(total, T{0}) : total;
  }
}

template <typename T>
void ComputeDotProducts(const GemmParams<T>& params) {
  int64_t row = 0;
  for (; row + 4 <= params.rows; row += 4) ComputeDotRows<4>(params, row);
  for (; row < params.rows; ++row) ComputeDotRows<1>(params, row);
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
