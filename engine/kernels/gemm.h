// GEMM kernels for float and double. All strides are in cells.
#pragma once

#include <cstdint>
#include <span>

#include "base/math.h"
#include "engine/kernels/gemm_epilogue.h"
#include "engine/simd.h"

namespace oi {

// A larger k is split into equal blocks, so that a panel occupies a small part of the L2 cache.
inline constexpr int64_t kMaxBlockK = 512;
constexpr int64_t ComputeBlockK(int64_t k) {
  if (k <= kMaxBlockK) return k;
  return CeilDiv(k, CeilDiv(k, kMaxBlockK));
}

// Returns the number of rows of `a` in a cache block, a multiple of every tile height. They share
// the L2 cache, which has at least 512 KB, with the current panel and the next one.
constexpr int64_t ComputeRowBlockSize(int64_t rows, int64_t row_bytes) {
  constexpr int64_t kBlockBytes = 288 << 10;
  if (rows * row_bytes <= kBlockBytes) return rows;
  return RoundUp(CeilDiv(rows, CeilDiv(rows * row_bytes, kBlockBytes)), 12);
}

// When the reduction spans several axes: the offsets in `a` and `b` of one segment of length `k`.
struct KSegment {
  int64_t a_offset = 0;
  int64_t b_offset = 0;  // An index along k if `b` is packed.
};

// c[i, j] = epilogue(sum over k_segments and l < k of a[i, l] * b[l, j])
//
// The results of a row are bit-identical for any value of `rows`.
template <typename T>
struct GemmParams {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t k = 1;
  std::span<const KSegment> k_segments;  // Empty means one segment at offset 0.

  // The microkernel broadcasts single cells of `a`, so any strides are allowed.
  const T* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_k_stride = 1;

  // If `packed_k` is not 0, `b` is packed in panels of that length. Otherwise its rows are
  // `b_k_stride` apart, and must be readable in full vectors.
  const T* b = nullptr;
  int64_t packed_k = 0;
  int64_t b_k_stride = 0;
  int64_t b_row_stride = 0;  // Used only by GemmKernels::dot_products.

  T* c = nullptr;
  int64_t c_row_stride = 0;

  GemmEpilogue<T> epilogue;
};

// Packs rows [k_offset, k_offset + k) of a B operand with `total_k` rows into panels. A panel is a
// few vectors of columns, stored row after row. The last panel is padded to a full vector.
template <typename T>
struct PackParams {
  int64_t k = 0;
  int64_t columns = 0;
  const T* src = nullptr;
  int64_t src_k_stride = 0;
  int64_t src_column_stride = 0;
  T* dst = nullptr;
  int64_t k_offset = 0;
  int64_t total_k = 0;
};

// The kernels for one SIMD target, which also determines the packed layout.
template <typename T>
struct GemmKernels {
  int64_t lanes;
  int64_t panel_width;
  void (*gemm)(const GemmParams<T>&);

  // Vectorises along k. Requires one column, one segment, and a k stride of 1 in both operands. Use
  // it if the result is too narrow to fill a vector, or `b` is reused too little to repay packing.
  // Its only activation is ReLU.
  void (*dot_products)(const GemmParams<T>&);

  void (*pack)(const PackParams<T>&);

  int64_t RoundUpToLanes(int64_t columns) const { return RoundUp(columns, lanes); }

  static GemmKernels Select(SimdTarget simd);
};

template <>
GemmKernels<float> GemmKernels<float>::Select(SimdTarget simd);
template <>
GemmKernels<double> GemmKernels<double>::Select(SimdTarget simd);

}  // namespace oi
