// Gather kernels: they copy contiguous slices of a table.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/simd.h"
#include "tensor/cell_type.h"

namespace oi {

// Slice i is the `length` cells at `table + offsets[i]`, or zeros if offsets[i] is kOutOfRange. It
// is copied to `dst + i * dst_stride`.
struct SliceCopyParams {
  static constexpr int64_t kOutOfRange = INT64_MIN;

  const std::byte* table = nullptr;
  const int64_t* offsets = nullptr;  // In cells, like `dst_stride`.
  int64_t count = 0;
  int64_t length = 0;
  std::byte* dst = nullptr;
  int64_t dst_stride = 0;
};

// The valid indexes of one dimension of a table.
struct IndexRange {
  double lower_bound = -1;  // Both bounds are exclusive.
  double upper_bound = 0;
  int64_t size = 0;
  int64_t stride = 0;

  bool Contains(double index) const { return index > lower_bound && index < upper_bound; }

  // Requires Contains(index). A negative `index` counts from the end.
  int64_t GetOffset(double index) const {
    const auto position = static_cast<int64_t>(index);
    return (position < 0 ? position + size : position) * stride;
  }
};

// An embedding lookup: each index selects `length` cells, or zeros if it is out of range.
struct LookupParams {
  IndexRange range;
  int64_t length = 0;
  int64_t index_stride = 0;
  int64_t dst_stride = 0;
};

// The cell type of the output is DecayCellType(table).
struct GatherKernels {
  using LookupKernel = void (*)(const LookupParams& params, const std::byte* table,
                                const std::byte* indexes, std::byte* dst, int64_t count);

  void (*copy_slices)(const SliceCopyParams& params);
  LookupKernel lookup_by_float;
  LookupKernel lookup_by_double;

  static GatherKernels Select(SimdTarget simd, CellType table);
};

}  // namespace oi
