#include "engine/kernels/gemm.h"

#include <algorithm>
#include <type_traits>

#include "base/math.h"
#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "engine/kernels/gemm.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "engine/kernels/dot_product-inl.h"
#include "engine/kernels/microkernel-inl.h"
#include "engine/kernels/packing-inl.h"
#include "engine/kernels/partial_vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

// The GEMM of one panel of `b`.
template <typename T>
struct Panel {
  static constexpr int kTileRows = 6;

  int64_t k;
  std::span<const KSegment> k_segments;
  const T* a;
  int64_t a_row_stride;
  int64_t a_k_stride;
  const T* b;
  int64_t b_k_stride;
  int64_t b_offset_scale;  // Multiplies KSegment::b_offset.
  int64_t b_panel_stride;
  T* c;
  int64_t c_row_stride;
  int64_t tail_lanes;     // The number of valid columns in the last vector.
  bool has_partial_sums;  // Whether `c` contains the sums of earlier blocks of k.
  GemmEpilogue<T> epilogue;
  PanelPrefetcher prefetcher;

  template <int kRows, int kVectors>
  HWY_INLINE void ComputeTile(int64_t row) {
    Microkernel<T, kRows, kVectors> microkernel(b_panel_stride);
    for (const KSegment& segment : k_segments) {
      microkernel.Accumulate(k, a + row * a_row_stride + segment.a_offset, a_row_stride, a_k_stride,
                             b + segment.b_offset * b_offset_scale, b_k_stride, prefetcher);
    }
    OutputTile<T, kRows, kVectors> tile = microkernel.GetSums();
    if (has_partial_sums) {
      tile.AddMatrix(c + row * c_row_stride, c_row_stride,
                     PartialVector<hn::ScalableTag<T>>(tail_lanes));
    }
    tile.ApplyEpilogueAndStore(epilogue, c, c_row_stride, row, tail_lanes);
  }
};

// A cache block: a range of rows and a range of k.
struct CacheBlock {
  int64_t row;
  int64_t rows;
  int64_t k_offset;
  int64_t k;
};

template <typename T>
HWY_INLINE Panel<T> MakePanel(const GemmParams<T>& params, const CacheBlock& block, int64_t column,
                              int64_t width) {
  static constexpr KSegment kSingleSegment[1] = {};
  const bool is_packed = params.packed_k != 0;
  const bool is_last_block = block.k_offset + block.k == params.k;
  const int64_t padded_width = RoundUp(width, kLaneCount<T>);
  const int64_t b_k_stride = is_packed ? std::min(padded_width, kPanelWidth<T>) : params.b_k_stride;
  const int64_t b_column_stride = is_packed ? params.packed_k : 1;
  const T* b = params.b + column * b_column_stride + block.k_offset * b_k_stride;
  return {.k = block.k,
          .k_segments = params.k_segments.empty() ? kSingleSegment : params.k_segments,
          .a = params.a + block.row * params.a_row_stride + block.k_offset * params.a_k_stride,
          .a_row_stride = params.a_row_stride,
          .a_k_stride = params.a_k_stride,
          .b = b,
          .b_k_stride = b_k_stride,
          .b_offset_scale = is_packed ? b_k_stride : 1,
          .b_panel_stride = kPanelWidth<T> * b_column_stride,
          .c = params.c + block.row * params.c_row_stride + column,
          .c_row_stride = params.c_row_stride,
          .tail_lanes = kLaneCount<T> - (padded_width - width),
          .has_partial_sums = block.k_offset != 0,
          .epilogue =
              is_last_block ? params.epilogue.GetSubmatrix(block.row, column) : GemmEpilogue<T>(),
          .prefetcher = PanelPrefetcher(b)};
}

// A single row is bound by cache bandwidth, one line per cycle. Four cache lines of accumulators
// saturate it, so targets with narrow vectors process several panels at once.
template <int kVectors = std::min<int>(256 / kLaneCount<uint8_t>, 8), typename T>
HWY_INLINE void MultiplySingleRow(const GemmParams<T>& params, const CacheBlock& block,
                                  int64_t column = 0) {
  constexpr int64_t kWidth = kVectors * kLaneCount<T>;
  for (; params.columns - column > kWidth - kLaneCount<T>; column += kWidth) {
    MakePanel(params, block, column, std::min(kWidth, params.columns - column))
        .template ComputeTile<1, kVectors>(0);
  }
  if constexpr (kVectors > 1) {
    constexpr int kNext = kVectors > kPanelVectors ? kVectors / 2 : kVectors - 1;
    if (column < params.columns) MultiplySingleRow<kNext>(params, block, column);
  }
}

template <typename T>
HWY_NOINLINE void MultiplyBlock(const GemmParams<T>& params, const CacheBlock& block) {
  for (int64_t column = 0; column < params.columns; column += kPanelWidth<T>) {
    const int64_t width = std::min(kPanelWidth<T>, params.columns - column);
    Panel<T> panel = MakePanel(params, block, column, width);
    if (params.packed_k != 0) {
      panel.prefetcher.Configure(panel.b_panel_stride * sizeof(T), panel.b_k_stride * sizeof(T),
                                 (block.rows + 2) / 6);
    }
    DispatchPanel(panel, block.rows, CeilDiv(width, kLaneCount<T>));
    ActivateFinishedColumns(panel.epilogue.activation, panel.c - column, params.c_row_stride,
                            block.rows, column + width, params.columns);
  }
}

template <typename T>
void ComputeGemm(const GemmParams<T>& params) {
  const int64_t block_k = params.k_segments.empty() ? ComputeBlockK(params.k) : params.k;
  if (params.rows == 1) {
    for (int64_t k_offset = 0; k_offset < params.k; k_offset += block_k) {
      MultiplySingleRow(params, {0, 1, k_offset, std::min(block_k, params.k - k_offset)});
    }
    if constexpr (std::is_same_v<T, float>) {
      const Activation& activation = params.epilogue.activation;
      if (activation.kernel != nullptr)
        activation.kernel(activation, params.c, 0, 1, params.columns);
    }
    return;
  }
  const int64_t block_rows = ComputeRowBlockSize(params.rows, block_k * sizeof(T));
  for (int64_t row = 0; row < params.rows; row += block_rows) {
    for (int64_t k_offset = 0; k_offset < params.k; k_offset += block_k) {
      MultiplyBlock(params, {row, std::min(block_rows, params.rows - row), k_offset,
                             std::min(block_k, params.k - k_offset)});
    }
  }
}

template <typename T>
GemmKernels<T> MakeKernels() {
  return {kLaneCount<T>, kPanelWidth<T>, &ComputeGemm<T>, &ComputeDotProducts<T>, &PackPanels<T>};
}

}  // namespace

GemmKernels<float> GetFloatGemmKernels() { return MakeKernels<float>(); }
GemmKernels<double> GetDoubleGemmKernels() { return MakeKernels<double>(); }

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

template <>
GemmKernels<float> GemmKernels<float>::Select(SimdTarget simd) {
  return OI_DISPATCH(simd, GetFloatGemmKernels)();
}

template <>
GemmKernels<double> GemmKernels<double>::Select(SimdTarget simd) {
  return OI_DISPATCH(simd, GetDoubleGemmKernels)();
}

}  // namespace oi
#endif
