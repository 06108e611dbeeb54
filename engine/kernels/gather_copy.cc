// The kernels of gather_copy.h, and the copy kernel of row_kernels.h.
#include "engine/kernels/gather_copy.h"

#include <type_traits>

#include "engine/kernels/row_kernels.h"
#include "engine/kernels/targets.h"
#include "tensor/bfloat16.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/gather_copy.cc"
#include "hwy/foreach_target.h"
// Highway's other headers must follow foreach_target.h.
#include "engine/kernels/bfloat16-inl.h"
#include "engine/kernels/partial_vector-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

// The bits of a bfloat16 cell.
using BFloat16 = uint16_t;

template <typename Dst, typename Src>
HWY_INLINE Dst ConvertCell(Src cell) {
  if constexpr (std::is_same_v<Src, BFloat16>) {
    return BFloat16ToFloat(cell);
  } else {
    return static_cast<Dst>(cell);
  }
}

// Converts the full vectors of a slice, and returns the number of cells converted. Highway's
// emulated narrowing saturates instead of overflowing, so baseline targets convert none.
template <typename Dst, typename Src>
HWY_INLINE int64_t ConvertVectors(const Src* src, Dst* dst, int64_t length) {
  using Wide = std::conditional_t<(sizeof(Src) > sizeof(Dst)), Src, Dst>;
  const hn::Rebind<Dst, hn::ScalableTag<Wide>> d;
  const hn::Rebind<Src, decltype(d)> d_src;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  int64_t i = 0;
  if constexpr (HWY_TARGET <= HWY_AVX2) {
    for (; i + kLanes <= length; i += kLanes) {
      const auto cells = hn::LoadU(d_src, src + i);
      if constexpr (std::is_same_v<Src, BFloat16>) {
        hn::StoreU(PromoteBFloat16(d, cells), d, dst + i);
      } else if constexpr (std::is_same_v<Src, int8_t>) {
        const auto integers = hn::PromoteTo(hn::RebindToSigned<decltype(d)>(), cells);
        hn::StoreU(hn::ConvertTo(d, integers), d, dst + i);
      } else if constexpr (sizeof(Src) < sizeof(Dst)) {
        hn::StoreU(hn::PromoteTo(d, cells), d, dst + i);
      } else {
        hn::StoreU(hn::DemoteTo(d, cells), d, dst + i);
      }
    }
  }
  return i;
}

// In CopySlice and FillSlice, the last vector overlaps the previous one, and so needs no mask.
template <typename Dst, typename Src>
HWY_INLINE void CopySlice(const Src* src, Dst* dst, int64_t length) {
  if constexpr (std::is_same_v<Dst, Src>) {
    const hn::ScalableTag<Dst> d;
    const int64_t last_vector_start = length - static_cast<int64_t>(hn::MaxLanes(d));
    if (last_vector_start < 0) {
      const PartialVector<decltype(d)> partial(length);
      return partial.Store(partial.Load(src), dst);
    }
    for (int64_t i = 0; i < last_vector_start; i += hn::MaxLanes(d))
      hn::StoreU(hn::LoadU(d, src + i), d, dst + i);
    hn::StoreU(hn::LoadU(d, src + last_vector_start), d, dst + last_vector_start);
  } else {
    for (int64_t i = ConvertVectors(src, dst, length); i < length; ++i) {
      dst[i] = ConvertCell<Dst>(src[i]);
    }
  }
}

template <typename T>
HWY_INLINE void FillSlice(T value, T* dst, int64_t length) {
  const hn::ScalableTag<T> d;
  const int64_t last_vector_start = length - static_cast<int64_t>(hn::MaxLanes(d));
  if (last_vector_start < 0)
    return PartialVector<decltype(d)>(length).Store(hn::Set(d, value), dst);
  for (int64_t i = 0; i < last_vector_start; i += hn::MaxLanes(d))
    hn::StoreU(hn::Set(d, value), d, dst + i);
  hn::StoreU(hn::Set(d, value), d, dst + last_vector_start);
}

// Copies rows shorter than a vector. If the source's column stride is 0, each row is a broadcast.
template <typename T>
HWY_INLINE void CopyShortRows(const T* src, RowLayout::Stream src_stream, T* dst,
                              int64_t dst_row_stride, int64_t rows, int64_t columns) {
  const hn::ScalableTag<T> d;
  const PartialVector<decltype(d)> partial(columns);
  for (; rows > 0; --rows, dst += dst_row_stride, src += src_stream.row_stride) {
    partial.Store(src_stream.column_stride == 0 ? hn::Set(d, *src) : partial.Load(src), dst);
  }
}

template <typename Dst, typename Src>
void CopyRows(const RowLayout& layout, std::byte* const* pointers, int64_t rows, int64_t columns) {
  const auto [dst_row_stride, dst_stride] = layout.streams[0];
  const auto [src_row_stride, src_stride] = layout.streams[1];
  Dst* dst = reinterpret_cast<Dst*>(pointers[0]);
  const Src* src = reinterpret_cast<const Src*>(pointers[1]);
  if (columns == 1 || dst_stride != 1 || (src_stride != 0 && src_stride != 1)) {
    for (; rows > 0; --rows, dst += dst_row_stride, src += src_row_stride) {
      for (int64_t i = 0; i < columns; ++i)
        dst[i * dst_stride] = ConvertCell<Dst>(src[i * src_stride]);
    }
    return;
  }
  if constexpr (std::is_same_v<Dst, Src>) {
    if (columns < hn::MaxLanes(hn::ScalableTag<Dst>())) {
      return CopyShortRows(src, layout.streams[1], dst, dst_row_stride, rows, columns);
    }
  }
  for (; rows > 0; --rows, dst += dst_row_stride, src += src_row_stride) {
    if (src_stride == 0) {
      FillSlice(ConvertCell<Dst>(*src), dst, columns);
    } else {
      CopySlice(src, dst, columns);
    }
  }
}

template <typename Dst, typename Src>
void CopySlices(const SliceCopyParams& params) {
  const auto [table, offsets, count, length, output, dst_stride] = params;
  const Src* src = reinterpret_cast<const Src*>(table);
  Dst* dst = reinterpret_cast<Dst*>(output);
  if (length == 1) {
    for (int64_t i = 0; i < count; ++i, dst += dst_stride) {
      *dst = offsets[i] == SliceCopyParams::kOutOfRange ? 0 : ConvertCell<Dst>(src[offsets[i]]);
    }
    return;
  }
  for (int64_t i = 0; i < count; ++i, dst += dst_stride) {
    if (offsets[i] == SliceCopyParams::kOutOfRange) {
      FillSlice(Dst{0}, dst, length);
    } else {
      CopySlice(src + offsets[i], dst, length);
    }
  }
}

template <typename Dst, typename Src, typename Index>
void LookUpRows(const LookupParams& params, const std::byte* table, const std::byte* indexes,
                std::byte* output, int64_t count) {
  const auto [range, length, index_stride, dst_stride] = params;
  const Src* src = reinterpret_cast<const Src*>(table);
  const Index* index = reinterpret_cast<const Index*>(indexes);
  Dst* dst = reinterpret_cast<Dst*>(output);
  for (; count > 0; --count, index += index_stride, dst += dst_stride) {
    if (!range.Contains(*index)) [[unlikely]] {
      FillSlice(Dst{0}, dst, length);
    } else if (length == 1) {
      *dst = ConvertCell<Dst>(src[range.GetOffset(*index)]);
    } else {
      CopySlice(src + range.GetOffset(*index), dst, length);
    }
  }
}

template <typename Dst, typename Src>
GatherKernels MakeKernels() {
  return {CopySlices<Dst, Src>, LookUpRows<Dst, Src, float>, LookUpRows<Dst, Src, double>};
}

}  // namespace

RowKernel GetCopyKernel(CellType dst, CellType src) {
  if (dst == CellType::kDouble) {
    return src == dst ? CopyRows<double, double> : CopyRows<double, float>;
  }
  return src == dst ? CopyRows<float, float> : CopyRows<float, double>;
}

GatherKernels GetGatherKernels(CellType table) {
  if (table == CellType::kDouble) return MakeKernels<double, double>();
  if (table == CellType::kFloat) return MakeKernels<float, float>();
  return table == CellType::kInt8 ? MakeKernels<float, int8_t>() : MakeKernels<float, BFloat16>();
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

RowKernel SelectCopyKernel(SimdTarget simd, CellType dst, CellType src) {
  return OI_DISPATCH(simd, GetCopyKernel)(dst, src);
}

GatherKernels GatherKernels::Select(SimdTarget simd, CellType table) {
  return OI_DISPATCH(simd, GetGatherKernels)(table);
}

}  // namespace oi
#endif
