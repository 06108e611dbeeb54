#include "engine/kernels/attention_tile.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/math.h"
#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "engine/kernels/attention_tile.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "engine/kernels/logit_masks-inl.h"
#include "engine/kernels/math-inl.h"
#include "engine/kernels/packing-inl.h"
#include "engine/kernels/partial_vector-inl.h"
#include "engine/kernels/vector_group-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
using BitsTag = hn::RebindToSigned<Tag>;
using Vector = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);

// Both products keep 12 vectors of sums in registers: 3 vectors of queries by 4 keys, and 6 queries
// by 2 vectors of values.
constexpr int kAccumulatorCount = 12;
constexpr int kMaxQueryVectors = 3;
constexpr int kValueRows = 6;
constexpr int64_t kMaxQueries = RoundUp(kMaxQueryVectors * kLanes, kValueRows);
constexpr int64_t kChunkKeys = 96;
static_assert(kChunkKeys % kAccumulatorCount == 0);
static_assert(AttentionTile::kKeyPadding == kAccumulatorCount - 1);

// The largest magnitude of a sequence of vectors. As an integer, a NaN exceeds every other value.
class MagnitudeAccumulator {
 public:
  HWY_INLINE MagnitudeAccumulator() : bits_(hn::Zero(BitsTag())) {}

  HWY_INLINE void Add(Vector x) { bits_ = hn::Max(bits_, hn::BitCast(BitsTag(), hn::Abs(x))); }
  HWY_INLINE float GetMaximum() const {
    return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(BitsTag(), bits_)));
  }

 private:
  hn::Vec<BitsTag> bits_;
};

// Returns exp(-x) for x >= 0 or NaN, with a relative error of 2 + x / 8 ulp. It is 0 for x > 87.7,
// which is negligible in a sum that contains exp(0).
HWY_INLINE VectorGroup ExpOfNegated(const VectorGroup& x) {
  using namespace math_internal;
  const Vector factor = hn::Set(kTag, -kLog2E);
  const Vector bias = hn::Set(kTag, kRoundingBias + 127);
  VectorGroup fraction;
  VectorGroup power;
  OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
    const Vector clamped = ClampAbove(x[i], 88.0F);
    const Vector rounded = hn::MulAdd(clamped, factor, bias);
    fraction[i] = hn::MulAdd(clamped, factor, hn::Sub(bias, rounded));
    power[i] = hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(BitsTag(), rounded)));
  }
  const VectorGroup mantissa = EvaluatePolynomials(fraction, 1.0F, 6.9314700e-1F, 2.4022242e-1F,
                                                   5.5507336e-2F, 9.6715130e-3F, 1.3264727e-3F);
  OI_UNROLL for (int i = 0; i < kGroupSize; ++i) power[i] = hn::Mul(power[i], mantissa[i]);
  return power;
}

HWY_INLINE bool IsNeutral(MaskKind kind, float value) {
  if (kind == MaskKind::kMultiply) return value == 1;
  return (value == 0) != (kind == MaskKind::kKeep);
}

// The offsets of the arrays in AttentionTile::scratch. One spare row follows the logits, which the
// last block of kValueRows queries may read.
struct ScratchLayout {
  ScratchLayout(int64_t head_size, int64_t value_size)
      : value_stride(RoundUp(value_size, kLanes)),
        sums(kQueries + head_size * kMaxQueries),
        size(sums + kMaxQueries * value_stride) {}

  static constexpr int64_t kLogits = 0;
  static constexpr int64_t kMask = kLogits + (kChunkKeys + 1) * kMaxQueries;
  static constexpr int64_t kFactors = kMask + kChunkKeys * kMaxQueries;
  static constexpr int64_t kQueries = kFactors + kMaxQueries;
  int64_t value_stride;
  int64_t sums;
  int64_t size;
};

// Logits and masks are stored as [key][query], the queries as [head_size][query], and the weighted
// sums as [query][value_size].
template <int kVectors>
class TileAttention {
 public:
  HWY_INLINE explicit TileAttention(const AttentionTile& tile)
      : tile_(tile),
        layout_(tile.head_size, tile.value_size),
        logits_(tile.scratch + ScratchLayout::kLogits),
        factors_(tile.scratch + ScratchLayout::kFactors),
        queries_(tile.scratch + ScratchLayout::kQueries),
        sums_(tile.scratch + layout_.sums) {}

  HWY_INLINE AttentionBounds Run() {
    const float query_magnitude = PackQueries();
    // A finite initial maximum keeps a chunk of -infinity from becoming NaN.
    std::fill_n(maxima_, kWidth, std::numeric_limits<float>::lowest());
    std::fill_n(factors_, kMaxQueries, 0.0F);
    for (int64_t key = tile_.key_begin; key < tile_.key_end; key += kChunkKeys) {
      const int64_t count = std::min(kChunkKeys, tile_.key_end - key);
      ComputeLogits(key, count);
      for (const TileMask& mask : tile_.masks) {
        mask.diagonals.empty() ? ApplyDenseMask(mask, key, count)
                               : ApplyBandedMask(mask, key, count);
      }
      ComputeWeights(count, key == tile_.key_begin);
      AccumulateValues(key, count);
    }
    StoreResult();
    return {query_magnitude, *std::min_element(maxima_, maxima_ + tile_.query_count)};
  }

 private:
  static constexpr int64_t kWidth = kVectors * kLanes;

  // Stores `src[query * query_stride + i * stride]` at `dst[i * kWidth + query]`.
  HWY_INLINE void TransposeQueries(const float* src, int64_t query_stride, int64_t stride,
                                   int64_t count, float* dst) const {
    for (int64_t query = 0; query < kWidth; query += kLanes) {
      PackStridedColumns<float>(
          {.k = count, .src_k_stride = stride, .src_column_stride = query_stride},
          src + (tile_.first_query + query) * query_stride,
          std::min(kLanes, tile_.query_count - query), dst + query, kWidth);
    }
  }

  HWY_NOINLINE float PackQueries() const {
    TransposeQueries(tile_.queries, tile_.query_row_stride, tile_.query_column_stride,
                     tile_.head_size, queries_);
    const Vector scale = hn::Set(kTag, tile_.scale);
    MagnitudeAccumulator magnitude;
    for (float *cell = queries_, *end = cell + tile_.head_size * kWidth; cell < end;
         cell += kLanes) {
      const Vector scaled = hn::Mul(hn::Load(kTag, cell), scale);
      hn::Store(scaled, kTag, cell);
      magnitude.Add(scaled);
    }
    return magnitude.GetMaximum();
  }

  HWY_NOINLINE void ComputeLogits(int64_t first_key, int64_t count) const {
    constexpr int kKeys = kAccumulatorCount / kVectors;
    const int64_t head_size = tile_.head_size;
    const float* const queries = queries_;
    const float* keys = tile_.keys + first_key * head_size;
    float* logits = logits_;
    for (; count > 0; count -= kKeys, keys += kKeys * head_size, logits += kKeys * kWidth) {
      Vector sums[kKeys][kVectors];
      OI_UNROLL for (int i = 0; i < kKeys; ++i) {
        OI_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(kTag);
      }
      int64_t k = 0;
      do {
        Vector query[kVectors];
        OI_UNROLL for (int j = 0; j < kVectors; ++j) {
          query[j] = hn::Load(kTag, queries + k * kWidth + j * kLanes);
        }
        OI_UNROLL for (int i = 0; i < kKeys; ++i) {
          const Vector key = hn::Set(kTag, keys[i * head_size + k]);
          OI_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] =
              hn::MulAdd(key, query[j], sums[i][j]);
        }
      } while (++k < head_size);
      OI_UNROLL for (int i = 0; i < kKeys; ++i) {
        OI_UNROLL for (int j = 0; j < kVectors; ++j) {
          hn::Store(sums[i][j], kTag, logits + i * kWidth + j * kLanes);
        }
      }
    }
  }

  HWY_NOINLINE void ApplyDenseMask(const TileMask mask, int64_t first_key, int64_t count) const {
    float* const values = tile_.scratch + ScratchLayout::kMask;
    float* const logits = logits_;
    if (mask.query_stride == -1 && tile_.query_count == kWidth) {
      // A relative position bias needs no transposition.
      const float* row = mask.data + first_key * mask.key_stride - tile_.first_query - (kLanes - 1);
      for (int64_t key = 0; key < count; ++key, row += mask.key_stride) {
        OI_UNROLL for (int j = 0; j < kVectors; ++j) {
          float* address = logits + key * kWidth + j * kLanes;
          const Vector bias = hn::Reverse(kTag, hn::LoadU(kTag, row - j * kLanes));
          hn::Store(ApplyMask(hn::Load(kTag, address), mask, bias), kTag, address);
        }
      }
      return;
    }
    TransposeQueries(mask.data + first_key * mask.key_stride, mask.query_stride, mask.key_stride,
                     count, values);
    for (int64_t i = 0; i < count * kWidth; i += kLanes) {
      hn::Store(ApplyMask(hn::Load(kTag, logits + i), mask, hn::Load(kTag, values + i)), kTag,
                logits + i);
    }
  }

  HWY_NOINLINE void ApplyBandedMask(const TileMask mask, int64_t first_key, int64_t count) const {
    const int64_t first_query = tile_.first_query;
    for (size_t segment = 0; segment + 1 < mask.diagonals.size(); ++segment) {
      const int64_t low = mask.diagonals[segment];
      const int64_t high = mask.diagonals[segment + 1];
      const float* values = mask.data + static_cast<int64_t>(segment) * mask.segment_stride;
      const int64_t end = std::min(first_key + count, first_query + tile_.query_count - 1 + high);
      for (int64_t key = std::max(first_key, first_query + low); key < end; ++key) {
        const float value = values[key * mask.key_stride];
        if (IsNeutral(mask.kind, value)) continue;
        // The segment contains the queries in (key - high, key - low].
        const Vector after = hn::Set(kTag, static_cast<float>(key - high - first_query));
        const Vector last = hn::Set(kTag, static_cast<float>(key - low - first_query));
        for (int64_t query = 0; query < kWidth; query += kLanes) {
          float* address = logits_ + (key - first_key) * kWidth + query;
          const Vector logits = hn::Load(kTag, address);
          const Vector index = hn::Iota(kTag, static_cast<float>(query));
          hn::Store(hn::IfThenElse(hn::And(hn::Gt(index, after), hn::Le(index, last)),
                                   ApplyMask(logits, mask, hn::Set(kTag, value)), logits),
                    kTag, address);
        }
      }
    }
  }

  // Replaces the logits by their exponentials relative to the new maxima, and sets `factors_` to
  // the ratios by which the earlier sums shrink.
  HWY_NOINLINE void ComputeWeights(int64_t count, bool is_first_chunk) {
    float* const logits = logits_;
    const int64_t padded_count = RoundUp(count, kGroupSize);
    std::fill(logits + count * kWidth, logits + padded_count * kWidth,
              -std::numeric_limits<float>::infinity());
    for (int64_t query = 0; query < kWidth; query += kLanes) {
      float* const end = logits + query + padded_count * kWidth;
      const Vector previous = hn::Load(kTag, maxima_ + query);
      VectorGroup group;
      OI_UNROLL for (int i = 0; i < kGroupSize; ++i) group[i] = previous;
      for (const float* cell = logits + query; cell < end; cell += kGroupSize * kWidth) {
        OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
          group[i] = hn::Max(group[i], hn::Load(kTag, cell + i * kWidth));
        }
      }
      Vector maximum = group[0];
      OI_UNROLL for (int i = 1; i < kGroupSize; ++i) maximum = hn::Max(maximum, group[i]);

      Vector total = hn::Zero(kTag);
      for (float* cell = logits + query; cell < end; cell += kGroupSize * kWidth) {
        OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
          group[i] = hn::Sub(maximum, hn::Load(kTag, cell + i * kWidth));
        }
        group = ExpOfNegated(group);
        OI_UNROLL for (int i = 0; i < kGroupSize; ++i) {
          hn::Store(group[i], kTag, cell + i * kWidth);
          if (i > 0) group[0] = hn::Add(group[0], group[i]);
        }
        total = hn::Add(total, group[0]);
      }
      if (!is_first_chunk) {
        OI_UNROLL for (int i = 0; i < kGroupSize; ++i) group[i] = hn::Sub(maximum, previous);
        const Vector factor = ExpOfNegated(group)[0];
        hn::Store(factor, kTag, factors_ + query);
        total = hn::MulAdd(hn::Load(kTag, totals_ + query), factor, total);
      }
      hn::Store(maximum, kTag, maxima_ + query);
      hn::Store(total, kTag, totals_ + query);
    }
  }

  HWY_INLINE void AccumulateValues(int64_t first_key, int64_t count) const {
    int64_t column = 0;
    for (; column + 2 * kLanes <= layout_.value_stride; column += 2 * kLanes) {
      AccumulateColumns<2>(first_key, count, column);
    }
    if (column < layout_.value_stride) AccumulateColumns<1>(first_key, count, column);
  }

  template <int kColumnVectors>
  HWY_NOINLINE void AccumulateColumns(int64_t first_key, int64_t count, int64_t column) const {
    const int64_t stride = layout_.value_stride;
    const bool is_first_chunk = first_key == tile_.key_begin;
    for (int64_t query = 0; query < tile_.query_count; query += kValueRows) {
      Vector sums[kValueRows][kColumnVectors];
      OI_UNROLL for (int i = 0; i < kValueRows; ++i) {
        OI_UNROLL for (int j = 0; j < kColumnVectors; ++j) sums[i][j] = hn::Zero(kTag);
      }
      const float* values = tile_.values + first_key * stride + column;
      const float* weights = logits_ + query;
      const float* const end = weights + count * kWidth;
      do {
        Vector value[kColumnVectors];
        OI_UNROLL for (int j = 0; j < kColumnVectors; ++j) value[j] =
            hn::Load(kTag, values + j * kLanes);
        OI_UNROLL for (int i = 0; i < kValueRows; ++i) {
          const Vector weight = hn::Set(kTag, weights[i]);
          OI_UNROLL for (int j = 0; j < kColumnVectors; ++j) {
            sums[i][j] = hn::MulAdd(weight, value[j], sums[i][j]);
          }
        }
        values += stride;
        weights += kWidth;
      } while (weights != end);
      float* const row = sums_ + query * stride + column;
      const float* const factors = factors_ + query;
      OI_UNROLL for (int i = 0; i < kValueRows; ++i) {
        OI_UNROLL for (int j = 0; j < kColumnVectors; ++j) {
          float* address = row + i * stride + j * kLanes;
          const Vector sum = is_first_chunk ? sums[i][j]
                                            : hn::MulAdd(hn::Load(kTag, address),
                                                         hn::Set(kTag, factors[i]), sums[i][j]);
          hn::Store(sum, kTag, address);
        }
      }
    }
  }

  HWY_NOINLINE void StoreResult() const {
    const int64_t size = tile_.value_size;
    const int64_t full_size = size - size % kLanes;
    const PartialVector<Tag> tail(size - full_size);
    for (int64_t query = 0; query < tile_.query_count; ++query) {
      float* result = tile_.result + (tile_.first_query + query) * tile_.result_row_stride;
      if (tile_.zero_nan && !(totals_[query] > 0)) {
        StoreZeroWeightedSum(result);
        continue;
      }
      const float* sums = sums_ + query * layout_.value_stride;
      const Vector reciprocal = hn::Set(kTag, 1 / totals_[query]);
      for (int64_t i = 0; i < full_size; i += kLanes) {
        hn::StoreU(hn::Mul(hn::Load(kTag, sums + i), reciprocal), kTag, result + i);
      }
      if (full_size < size) {
        tail.Store(hn::Mul(hn::Load(kTag, sums + full_size), reciprocal), result + full_size);
      }
    }
  }

  // The sum is NaN where a value is not finite.
  void StoreZeroWeightedSum(float* result) const {
    for (int64_t i = 0; i < tile_.value_size; i += kLanes) {
      Vector sum = hn::Zero(kTag);
      for (int64_t key = tile_.key_begin; key < tile_.key_end; ++key) {
        sum = hn::MulAdd(hn::Zero(kTag),
                         hn::Load(kTag, tile_.values + key * layout_.value_stride + i), sum);
      }
      PartialVector<Tag>(std::min(kLanes, tile_.value_size - i)).Store(sum, result + i);
    }
  }

  HWY_ALIGN float maxima_[kWidth];
  HWY_ALIGN float totals_[kWidth];
  const AttentionTile& tile_;
  ScratchLayout layout_;
  float* logits_;
  float* factors_;
  float* queries_;
  float* sums_;
};

AttentionBounds AttendTile(const AttentionTile& tile) {
  if (tile.query_count > 2 * kLanes) return TileAttention<3>(tile).Run();
  return tile.query_count > kLanes ? TileAttention<2>(tile).Run() : TileAttention<1>(tile).Run();
}

int64_t CountScratchCells(int64_t head_size, int64_t value_size) {
  return ScratchLayout(head_size, value_size).size;
}

float CopyRows(const float* src, int64_t row_stride, int64_t column_stride, int64_t rows,
               int64_t columns, float* dst, int64_t dst_row_stride) {
  const int64_t full_columns = columns - columns % kLanes;
  const PartialVector<Tag> tail(columns - full_columns);
  MagnitudeAccumulator magnitude;
  for (; rows > 0; --rows, src += row_stride, dst += dst_row_stride) {
    for (int64_t i = 0; column_stride != 1 && i < columns; ++i) dst[i] = src[i * column_stride];
    const float* row = column_stride == 1 ? src : dst;
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Vector cells = i < full_columns ? hn::LoadU(kTag, row + i) : tail.Load(row + i);
      hn::StoreU(cells, kTag, dst + i);
      magnitude.Add(cells);
    }
  }
  return magnitude.GetMaximum();
}

}  // namespace

AttentionKernels GetAttentionKernels() {
  return {kLanes, kMaxQueryVectors * kLanes, &AttendTile, &CountScratchCells, &CopyRows};
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

AttentionKernels AttentionKernels::Select(SimdTarget simd) {
  return OI_DISPATCH(simd, GetAttentionKernels)();
}

}  // namespace oi
#endif
