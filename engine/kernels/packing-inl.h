// Packs the B operand of a GEMM into panels.
#if defined(OI_ENGINE_KERNELS_PACKING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_PACKING_INL_H_
#undef OI_ENGINE_KERNELS_PACKING_INL_H_
#else
#define OI_ENGINE_KERNELS_PACKING_INL_H_
#endif

#include <algorithm>
#include <type_traits>

#include "base/math.h"
#include "engine/kernels/gemm.h"
#include "engine/kernels/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
// Loads four cells from every fourth column, one column per 128-bit block. Column indexes are
// clamped to `last_column`.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadQuads(Tag tag, const float* src, int64_t stride, int64_t column,
                                  int64_t last_column) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, src + std::min(column, last_column) * stride);
  } else {
    const hn::Half<Tag> half;
    const int64_t middle = column + hn::MaxLanes(half);
    return hn::Combine(tag, LoadQuads(half, src, stride, middle, last_column),
                       LoadQuads(half, src, stride, column, last_column));
  }
}

// Transposes four values along k of up to one vector of columns. The loads perform the movement
// across 128-bit blocks, so only cheap in-block shuffles remain.
HWY_INLINE void TransposeFourRows(const float* src, int64_t stride, int64_t columns, float* dst,
                                  int64_t width) {
  const hn::ScalableTag<float> tag;
  const hn::Repartition<uint64_t, decltype(tag)> pairs;
  hn::Vec<decltype(pairs)> low[2];
  hn::Vec<decltype(pairs)> high[2];
  OI_UNROLL for (int i = 0; i < 2; ++i) {
    const auto even = LoadQuads(tag, src, stride, 2 * i, columns - 1);
    const auto odd = LoadQuads(tag, src, stride, 2 * i + 1, columns - 1);
    low[i] = hn::BitCast(pairs, hn::InterleaveLower(tag, even, odd));
    high[i] = hn::BitCast(pairs, hn::InterleaveUpper(tag, even, odd));
  }
  hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(pairs, low[0], low[1])), tag, dst);
  hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(pairs, low[0], low[1])), tag, dst + width);
  hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(pairs, high[0], high[1])), tag, dst + 2 * width);
  hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(pairs, high[0], high[1])), tag, dst + 3 * width);
}
#endif

// Packs up to one vector of columns that are not contiguous in the source.
template <typename T>
HWY_INLINE void PackStridedColumns(const PackParams<T>& params, const T* src, int64_t columns,
                                   T* dst, int64_t width) {
  const int64_t k = params.k;
  const int64_t stride = params.src_column_stride;
  int64_t k_index = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, float>) {
    if (params.src_k_stride == 1 && columns == kLaneCount<T>) {
      for (; k_index + 4 <= k; k_index += 4) {
        TransposeFourRows(src + k_index, stride, kLaneCount<T>, dst + k_index * width, width);
      }
    } else if (params.src_k_stride == 1) {
      for (; k_index + 4 <= k; k_index += 4) {
        TransposeFourRows(src + k_index, stride, columns, dst + k_index * width, width);
      }
    }
  }
#endif
  for (; k_index < k; ++k_index) {
    hn::StoreU(hn::Zero(hn::ScalableTag<T>()), hn::ScalableTag<T>(), dst + k_index * width);
    for (int64_t j = 0; j < columns; ++j) {
      dst[k_index * width + j] = src[k_index * params.src_k_stride + j * stride];
    }
  }
}

template <typename T>
void PackPanels(const PackParams<T>& params) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t kLanes = kLaneCount<T>;
  // Source rows are packed in blocks of 16, so that each is read completely while it is cached.
  const int64_t block_k = params.src_column_stride == 1 ? 16 : params.k;
  for (int64_t k_index = 0; k_index < params.k; k_index += block_k) {
    for (int64_t column = 0; column < params.columns; column += kLanes) {
      const int64_t panel = column - column % kPanelWidth<T>;
      const int64_t width = std::min(kPanelWidth<T>, RoundUp(params.columns - panel, kLanes));
      const int64_t columns = std::min(kLanes, params.columns - column);
      const T* src = params.src + k_index * params.src_k_stride + column * params.src_column_stride;
      T* dst = params.dst + panel * params.total_k + (params.k_offset + k_index) * width + column -
               panel;
      if (params.src_column_stride != 1) {
        PackStridedColumns(params, src, columns, dst, width);
        continue;
      }
      const PartialVector<hn::ScalableTag<T>> partial(columns);
      for (int64_t i = 0, count = std::min(block_k, params.k - k_index); i < count; ++i) {
        hn::StoreU(partial.Load(src + i * params.src_k_stride), tag, dst + i * width);
      }
    }
  }
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
