// The register tiles, prefetching and epilogue that the GEMM and GEMV kernels share.
#if defined(OI_ENGINE_KERNELS_MICROKERNEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_MICROKERNEL_INL_H_
#undef OI_ENGINE_KERNELS_MICROKERNEL_INL_H_
#else
#define OI_ENGINE_KERNELS_MICROKERNEL_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "engine/kernels/gemm.h"
#include "engine/kernels/partial_vector-inl.h"
#include "engine/kernels/targets.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Six rows of accumulators, one row of the panel and one broadcast value must fit in the vector
// registers: 32 with AVX-512, and otherwise 16.
inline constexpr int kPanelVectors = HWY_MAX_BYTES >= 64 ? 4 : 2;

template <typename T>
inline constexpr int64_t kLaneCount = hn::MaxLanes(hn::ScalableTag<T>());
template <typename T>
inline constexpr int64_t kPanelWidth = kPanelVectors * kLaneCount<T>;

// Prefetches the next panel while the microkernel processes the current one. The address is an
// integer rather than a pointer, since it advances beyond the end of the last panel.
class PanelPrefetcher {
 public:
  explicit PanelPrefetcher(const void* panel) : address_(reinterpret_cast<uintptr_t>(panel)) {}

  // The next panel starts `distance` bytes ahead. The `bytes` that a tile reads between two calls
  // of Advance() are divided among the `tile_count` tiles of this panel.
  void Configure(uintptr_t distance, uint32_t bytes, uint32_t tile_count) {
    if (tile_count == 0) return;
    address_ += distance;
    // Not CeilDiv: this runs once per panel, and 32-bit division is faster.
    stride_ = std::min(64u, (bytes + tile_count - 1) / tile_count);
  }

  HWY_INLINE void Advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address_), /*rw=*/0, /*locality=*/2);
    address_ += stride_;
  }

 private:
  uintptr_t address_;
  uintptr_t stride_ = 0;
};

// Call this after each panel of `c`, which ends at `end_column`. It runs the activation's kernel on
// strips that are wide enough to amortise the call, and narrow enough to be still in the cache.
template <typename T>
HWY_INLINE void ActivateFinishedColumns(const Activation& activation, T* c, int64_t c_row_stride,
                                        int64_t rows, int64_t end_column, int64_t columns) {
  constexpr int64_t kStripColumns = 128;
  if constexpr (std::is_same_v<T, float>) {
    if (activation.kernel == nullptr || activation.kind == Activation::Kind::kClamp ||
        (end_column % kStripColumns != 0 && end_column != columns))
      return;
    const int64_t first = (end_column - 1) / kStripColumns * kStripColumns;
    activation.kernel(activation, c + first, c_row_stride, rows, end_column - first);
  }
}

// kRows x kVectors vectors of results. The last vector of each row may be partial in memory.
template <typename T, int kRows, int kVectors>
struct OutputTile {
  using Tag = hn::ScalableTag<T>;

  // GCC fails to compile the implicit constructor for NEON, whose vectors have constructors.
  HWY_INLINE OutputTile() {}  // NOLINT(*-use-equals-default)

  template <typename Tail>
  HWY_INLINE void AddMatrix(const T* src, int64_t stride, const Tail& tail) {
    OI_UNROLL for (int i = 0; i < kRows; ++i, src += stride) {
      OI_UNROLL for (int j = 0; j < kVectors; ++j) {
        const T* address = src + j * kLaneCount<T>;
        vectors[i][j] = hn::Add(vectors[i][j],
                                j + 1 < kVectors ? hn::LoadU(Tag(), address) : tail.Load(address));
      }
    }
  }

  // Propagates NaN.
  HWY_INLINE void ApplyRelu() {
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      OI_UNROLL for (int j = 0; j < kVectors; ++j) {
        vectors[i][j] = hn::IfThenZeroElse(hn::Lt(vectors[i][j], hn::Zero(Tag())), vectors[i][j]);
      }
    }
  }

  // Propagates NaN. The minimum and maximum of x86 return their second operand if either is NaN.
  HWY_INLINE void ApplyClamp(T low, T high) {
    const hn::Vec<Tag> lows = hn::Set(Tag(), low);
    const hn::Vec<Tag> highs = hn::Set(Tag(), high);
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      OI_UNROLL for (int j = 0; j < kVectors; ++j) {
        hn::Vec<Tag>& x = vectors[i][j];
        if (HWY_TARGET <= HWY_AVX2) {
          x = hn::Min(highs, hn::Max(lows, x));
        } else {
          x = hn::IfThenElse(hn::Lt(x, lows), lows, x);
          x = hn::IfThenElse(hn::Lt(highs, x), highs, x);
        }
      }
    }
  }

  // Applies a ReLU or a clamp. The other activations are left to their kernels.
  HWY_INLINE void ApplyActivation(const Activation& activation) {
    if (activation.kind == Activation::Kind::kRelu) ApplyRelu();
    if constexpr (std::is_same_v<T, float>) {
      if (activation.kind == Activation::Kind::kClamp) ApplyClamp(activation.low, activation.high);
    }
  }

  template <typename Tail>
  HWY_INLINE void Store(T* dst, int64_t stride, const Tail& tail) const {
    OI_UNROLL for (int i = 0; i < kRows; ++i, dst += stride) {
      OI_UNROLL for (int j = 0; j + 1 < kVectors; ++j) {
        hn::StoreU(vectors[i][j], Tag(), dst + j * kLaneCount<T>);
      }
      tail.Store(vectors[i][kVectors - 1], dst + (kVectors - 1) * kLaneCount<T>);
    }
  }

  // `row` is the index of this tile's first row in `epilogue` and `c`. An activation other than a
  // ReLU or a clamp is left to ActivateFinishedColumns().
  HWY_INLINE void ApplyEpilogueAndStore(const GemmEpilogue<T>& epilogue, T* c, int64_t c_row_stride,
                                        int64_t row, int64_t tail_lanes) {
    const PartialVector<Tag> tail(tail_lanes);
    OI_UNROLL for (int i = 0; i < 2; ++i) {
      const Addend<T>& addend = epilogue.addends[i];
      if (addend.data != nullptr)
        AddMatrix(addend.data + row * addend.row_stride, addend.row_stride, tail);
    }
    ApplyActivation(epilogue.activation);
    // A masked store takes about 20 cycles on Zen 3, and cannot be forwarded to a load.
    if (tail_lanes == kLaneCount<T>)
      return Store(c + row * c_row_stride, c_row_stride, FullVector<Tag>());
    Store(c + row * c_row_stride, c_row_stride, tail);
  }

  hn::Vec<Tag> vectors[kRows][kVectors];
};

// Accumulates kRows x kVectors vectors of floating-point sums.
template <typename Lane, int kRows, int kVectors>
class Microkernel {
 public:
  using Tag = hn::ScalableTag<Lane>;
  using Vector = hn::Vec<Tag>;

  // A single-row tile may span several panels, which are `b_panel_stride` apart.
  HWY_INLINE explicit Microkernel(int64_t b_panel_stride = 0) : b_panel_stride_(b_panel_stride) {
    OI_UNROLL for (int i = 0; i < kAccumulatorSets * kRows; ++i) {
      OI_UNROLL for (int j = 0; j < kVectors; ++j) sums_[i][j] = hn::Zero(Tag());
    }
  }

  HWY_INLINE void Accumulate(int64_t k, const Lane* a, int64_t a_row_stride, int64_t a_k_stride,
                             const Lane* b, int64_t b_k_stride, PanelPrefetcher& prefetcher) {
    for (; k >= kAccumulatorSets; k -= kAccumulatorSets) {
      if constexpr (kRows >= 4 && kAccumulatorSets == 1) prefetcher.Advance();
      OI_UNROLL for (int set = 0; set < kAccumulatorSets; ++set, a += a_k_stride, b += b_k_stride) {
        AddOuterProduct(set, a, a_row_stride, b);
      }
    }
    if constexpr (kAccumulatorSets > 1) {
      for (; k > 0; --k, a += a_k_stride, b += b_k_stride) AddOuterProduct(0, a, a_row_stride, b);
    }
  }

  HWY_INLINE OutputTile<Lane, kRows, kVectors> GetSums() const {
    OutputTile<Lane, kRows, kVectors> tile;
    OI_UNROLL for (int i = 0; i < kAccumulatorSets * kRows; ++i) {
      OI_UNROLL for (int j = 0; j < kVectors; ++j) {
        Vector& sum = tile.vectors[i % kRows][j];
        sum = i < kRows ? sums_[i][j] : hn::Add(sum, sums_[i][j]);
      }
    }
    return tile;
  }

 private:
  // A narrow tile has too few accumulators to hide the FMA latency, so it has several sets, used
  // round-robin along k. Their number is independent of kRows, so that kRows never changes a
  // result.
  static constexpr int kAccumulatorSets = std::max(kPanelVectors / kVectors, 1);

  HWY_INLINE void AddOuterProduct(int set, const Lane* a, int64_t a_row_stride, const Lane* b) {
    Vector columns[kVectors];
    OI_UNROLL for (int j = 0; j < kVectors; ++j) {
      columns[j] = hn::LoadU(
          Tag(), b + j / kPanelVectors * b_panel_stride_ + j % kPanelVectors * kLaneCount<Lane>);
    }
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      const Vector a_value = hn::Set(Tag(), a[i * a_row_stride]);
      OI_UNROLL for (int j = 0; j < kVectors; ++j) {
        Vector& sum = sums_[set * kRows + i][j];
        sum = hn::MulAdd(a_value, columns[j], sum);
      }
    }
  }

  int64_t b_panel_stride_;
  Vector sums_[kAccumulatorSets * kRows][kVectors];
};

// Calls `panel.ComputeTile<kRows, kVectors>(first_row)` with the largest tiles that cover `rows`.
template <int kVectors, typename Panel>
HWY_NOINLINE void ComputePanel(const Panel& shared_panel, int64_t rows) {
  Panel panel = shared_panel;  // A local copy, which stores to the result cannot alias.
  int64_t row = 0;
  if constexpr (Panel::kTileRows == 6) {
    // For eight rows, two tiles of 4 are faster than tiles of 6 and 2.
    for (; rows - row >= 6 && rows - row != 8; row += 6)
      panel.template ComputeTile<6, kVectors>(row);
  }
  for (; rows - row >= 4; row += 4) panel.template ComputeTile<4, kVectors>(row);
  if (rows - row >= 2) panel.template ComputeTile<2, kVectors>(row);
  if (rows % 2 != 0) panel.template ComputeTile<1, kVectors>(rows - 1);
}

template <int kVectors = kPanelVectors, typename Panel>
HWY_INLINE void DispatchPanel(const Panel& panel, int64_t rows, int64_t vector_count) {
  if constexpr (kVectors > 1) {
    if (vector_count < kVectors) return DispatchPanel<kVectors - 1>(panel, rows, vector_count);
  }
  ComputePanel<kVectors>(panel, rows);
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
