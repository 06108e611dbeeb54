#include "engine/kernels/convolution.h"

#include <algorithm>
#include <array>
#include <limits>

#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "engine/kernels/convolution.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "engine/kernels/microkernel-inl.h"
#include "engine/kernels/partial_vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr int64_t kLanes = kLaneCount<float>;
constexpr float kFloatInfinity = std::numeric_limits<float>::infinity();

// OutputTile applies a ReLU or a clamp in registers.
HWY_INLINE bool NeedsActivationKernel(const Activation& activation) {
  return activation.kernel != nullptr && activation.kind != Activation::Kind::kClamp;
}

// Applies the epilogue to the sums of `tile` from `column` on, and stores them.
template <int kRows, int kVectors, typename Tail>
HWY_INLINE void StoreTile(OutputTile<float, kRows, kVectors>& sums, const WindowParams& params,
                          const WindowTile& tile, int64_t column, const Tail& tail) {
  OI_UNROLL for (int index = 0; index < 2; ++index) {
    const Addend<float>& addend = params.epilogue.addends[index];
    if (addend.data == nullptr) continue;
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      const float* row = addend.data + tile.positions[i] * addend.row_stride + column;
      OI_UNROLL for (int j = 0; j < kVectors; ++j) {
        const float* address = row + j * kLanes;
        sums.vectors[i][j] = hn::Add(
            sums.vectors[i][j], j + 1 < kVectors ? hn::LoadU(kTag, address) : tail.Load(address));
      }
    }
  }
  sums.ApplyActivation(params.epilogue.activation);
  float* const c = params.c + column;
  const int64_t c_row_stride = params.columns;
  OI_UNROLL for (int i = 0; i < kRows; ++i) {
    float* row = c + tile.positions[i] * c_row_stride;
    OI_UNROLL for (int j = 0; j + 1 < kVectors; ++j)
        hn::StoreU(sums.vectors[i][j], kTag, row + j * kLanes);
    tail.Store(sums.vectors[i][kVectors - 1], row + (kVectors - 1) * kLanes);
  }
}

void CallActivationKernel(const WindowParams& params, std::span<const WindowTile> tiles) {
  const Activation& activation = params.epilogue.activation;
  for (const WindowTile& tile : tiles) {
    for (const int32_t position : std::span(tile.positions).first(tile.row_count)) {
      activation.kernel(activation, params.c + position * params.columns + params.first_column, 0,
                        1, params.end_column - params.first_column);
    }
  }
}

// Computes one panel of a tile. `prefetcher` is passed by value, so that it stays in registers.
template <int kRows, int kVectors>
HWY_NOINLINE PanelPrefetcher ComputeDenseTile(const WindowParams& params, const WindowTile& tile,
                                              int64_t column, PanelPrefetcher prefetcher) {
  // A tile of one or two rows needs several sets of accumulators to hide the FMA latency.
  constexpr int kSets = kRows <= 2 ? 4 / kRows : 1;
  constexpr int64_t kWidth = kVectors * kLanes;
  Vector sums[kSets * kRows][kVectors];
  OI_UNROLL for (int i = 0; i < kSets * kRows; ++i) {
    OI_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(kTag);
  }
  const float* rows[kRows];
  OI_UNROLL for (int i = 0; i < kRows; ++i) rows[i] = params.a + tile.a_offsets[i];
  const float* const panel = params.b + column * params.total_k;
  const int64_t a_k_stride = params.a_k_stride;
  const WindowTaps taps = params.taps[tile.taps_index];
  for (const KSegment& segment : taps.segments) {
    int64_t a_offset = segment.a_offset;
    const float* b = panel + segment.b_offset * kWidth;
    const float* const b_end = b + taps.k * kWidth;
    const auto add_outer_product = [&](int set) HWY_ATTR {
      Vector weights[kVectors];
      OI_UNROLL for (int j = 0; j < kVectors; ++j) weights[j] = hn::Load(kTag, b + j * kLanes);
      OI_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vector x = hn::Set(kTag, rows[i][a_offset]);
        OI_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[set * kRows + i][j] = hn::MulAdd(x, weights[j], sums[set * kRows + i][j]);
        }
      }
      a_offset += a_k_stride;
      b += kWidth;
    };
    if constexpr (kSets > 1) {
      while (b_end - b >= kSets * kWidth) {
        OI_UNROLL for (int set = 0; set < kSets; ++set) add_outer_product(set);
      }
    }
    while (b != b_end) {
      prefetcher.Advance();
      add_outer_product(0);
    }
  }

  OutputTile<float, kRows, kVectors> totals;
  OI_UNROLL for (int i = 0; i < kSets * kRows; ++i) {
    OI_UNROLL for (int j = 0; j < kVectors; ++j) {
      Vector& total = totals.vectors[i % kRows][j];
      total = i < kRows ? sums[i][j] : hn::Add(total, sums[i][j]);
    }
  }
  const int64_t tail_lanes = params.end_column - column - (kWidth - kLanes);
  if (tail_lanes >= kLanes) {
    StoreTile(totals, params, tile, column, FullVector<Tag>());
  } else {
    StoreTile(totals, params, tile, column, PartialVector<Tag>(tail_lanes));
  }
  return prefetcher;
}

template <int kVectors = kPanelVectors>
void ComputeDensePanel(const WindowParams& params, int64_t column) {
  if constexpr (kVectors > 1) {
    if (params.end_column - column <= (kVectors - 1) * kLanes)
      return ComputeDensePanel<kVectors - 1>(params, column);
  }
  // Three rows are latency-bound, and take as long as four.
  constexpr std::array kKernels = {&ComputeDenseTile<1, kVectors>, &ComputeDenseTile<2, kVectors>,
                                   &ComputeDenseTile<4, kVectors>, &ComputeDenseTile<4, kVectors>,
                                   &ComputeDenseTile<5, kVectors>, &ComputeDenseTile<6, kVectors>};
  constexpr uint32_t kRowBytes = kPanelWidth<float> * sizeof(float);
  PanelPrefetcher prefetcher(params.b + column * params.total_k);
  // Border tiles have fewer taps, so only half of the tiles are counted.
  prefetcher.Configure(params.total_k * kRowBytes, kRowBytes, (params.tiles.size() + 1) / 2);
  for (const WindowTile& tile : params.tiles) {
    prefetcher = kKernels[tile.row_count - 1](params, tile, column, prefetcher);
  }
}

void ComputeDenseWindows(const WindowParams& params) {
  for (int64_t column = params.first_column; column < params.end_column;
       column += kPanelWidth<float>) {
    ComputeDensePanel(params, column);
  }
  if (NeedsActivationKernel(params.epilogue.activation)) CallActivationKernel(params, params.tiles);
}

template <WindowKind kKind, int kVectors>
HWY_INLINE void ComputeChannelwiseTile(const WindowParams& params, const WindowTile& tile,
                                       int64_t column) {
  constexpr int kRows = GetMaxTileRows(kKind);
  OutputTile<float, kRows, kVectors> totals;
  const float* rows[kRows];
  OI_UNROLL for (int i = 0; i < kRows; ++i) {
    rows[i] = params.a + tile.a_offsets[i] + column;
    OI_UNROLL for (int j = 0; j < kVectors; ++j) {
      totals.vectors[i][j] = hn::Set(kTag, kKind == WindowKind::kMax ? -kFloatInfinity : 0);
    }
  }
  for (const KSegment& tap : params.taps[tile.taps_index].segments) {
    OI_UNROLL for (int j = 0; j < kVectors; ++j) {
      const Vector weights =
          kKind == WindowKind::kDepthwise
              ? hn::LoadU(kTag, params.b + tap.b_offset * params.columns + column + j * kLanes)
              : hn::Zero(kTag);
      OI_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vector x = hn::LoadU(kTag, rows[i] + tap.a_offset + j * kLanes);
        Vector& total = totals.vectors[i][j];
        if (kKind == WindowKind::kDepthwise) total = hn::MulAdd(x, weights, total);
        if (kKind == WindowKind::kSum) total = hn::Add(x, total);
        if (kKind == WindowKind::kMax) total = hn::Max(x, total);
      }
    }
  }
  StoreTile(totals, params, tile, column, FullVector<Tag>());
}

template <WindowKind kKind>
void ComputeChannelwiseWindows(const WindowParams& shared_params) {
  const WindowParams params = shared_params;  // A local copy, which stores cannot alias.
  for (const WindowTile& tile : params.tiles) {
    int64_t column = params.first_column;
    for (; params.end_column - column >= 3 * kLanes; column += 3 * kLanes) {
      ComputeChannelwiseTile<kKind, 3>(params, tile, column);
    }
    if (params.end_column - column >= 2 * kLanes) {
      ComputeChannelwiseTile<kKind, 2>(params, tile, column);
      column += 2 * kLanes;
    }
    // The last vector overlaps the previous one, and computes some columns again.
    for (; column < params.end_column; column += kLanes) {
      ComputeChannelwiseTile<kKind, 1>(params, tile, std::min(column, params.end_column - kLanes));
    }
    if (NeedsActivationKernel(params.epilogue.activation)) {
      CallActivationKernel(shared_params, {&tile, 1});
    }
  }
}

}  // namespace

WindowKernel GetWindowKernel(WindowKind kind) {
  if (kind == WindowKind::kDepthwise) return &ComputeChannelwiseWindows<WindowKind::kDepthwise>;
  if (kind == WindowKind::kSum) return &ComputeChannelwiseWindows<WindowKind::kSum>;
  if (kind == WindowKind::kMax) return &ComputeChannelwiseWindows<WindowKind::kMax>;
  return &ComputeDenseWindows;
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

WindowKernel SelectWindowKernel(SimdTarget simd, WindowKind kind) {
  return OI_DISPATCH(simd, GetWindowKernel)(kind);
}

}  // namespace oi
#endif
