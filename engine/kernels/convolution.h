// Float kernels for convolution and pooling with a channels-last result. They read each window in
// place, and skip the taps that lie in the padding. All offsets and strides are in cells.
#pragma once

#include <cstdint>
#include <span>

#include "engine/kernels/gemm.h"

namespace oi {

enum class WindowKind : uint8_t {
  kDense,      // c[i, j] = sum over k of a[i, k] * b[k, j], where `b` is packed by GemmKernels.
  kDepthwise,  // c[i, j] = sum over k of a[i, k, j] * b[k, j], where `b` is row-major.
  kSum,        // c[i, j] = sum over k of a[i, k, j]
  kMax,        // c[i, j] = max over k of a[i, k, j], skipping NaN.
};

// The number of positions that a kernel computes at once.
constexpr int GetMaxTileRows(WindowKind kind) { return kind == WindowKind::kDense ? 6 : 4; }

// The taps of a window that are not padding: `k` consecutive reduction indexes per segment. Only
// kDense allows a `k` other than 1.
struct WindowTaps {
  int64_t k = 1;
  std::span<const KSegment> segments;
};

// Positions whose windows have the same taps. Entries beyond `row_count` repeat the last position.
struct WindowTile {
  static constexpr int kMaxRows = 6;

  int64_t a_offsets[kMaxRows] = {};  // Of the first tap.
  int32_t positions[kMaxRows] = {};  // Rows of the result.
  int32_t row_count = 0;
  int32_t taps_index = 0;
};

struct WindowParams {
  std::span<const WindowTile> tiles;
  const WindowTaps* taps = nullptr;

  // The columns to compute. For kDense, `first_column` is a multiple of the panel width. The other
  // kinds require at least one vector of columns, and a column stride of 1 in `a`.
  int64_t first_column = 0;
  int64_t end_column = 0;

  const float* a = nullptr;
  int64_t a_k_stride = 1;
  const float* b = nullptr;
  int64_t total_k = 0;  // The number of rows of `b`.
  float* c = nullptr;   // Row-major.
  int64_t columns = 0;
  GemmEpilogue<float> epilogue;
};

using WindowKernel = void (*)(const WindowParams&);

WindowKernel SelectWindowKernel(SimdTarget simd, WindowKind kind);

}  // namespace oi
