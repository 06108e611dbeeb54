// Converts the operands of the integer GEMM to its formats.
#if defined(OI_ENGINE_KERNELS_QUANTIZATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_QUANTIZATION_INL_H_
#undef OI_ENGINE_KERNELS_QUANTIZATION_INL_H_
#else
#define OI_ENGINE_KERNELS_QUANTIZATION_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <type_traits>
#include <vector>

#include "base/math.h"
#include "engine/kernels/integer_arithmetic-inl.h"
#include "engine/memory.h"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

// Rows and columns are scaled to at most this L2 norm. Rounding adds at most sqrt(kMaxK) / 2, so by
// the Cauchy-Schwarz inequality the magnitude of a dot product is less than 2^31.
inline constexpr float kMaxQuantizedNorm = 46000;

// Returns the factor that rounds a vector to int16. Both of its norms must be positive.
inline float ComputeRoundingFactor(float max_magnitude, float sum_of_squares, float max_value) {
  return std::min(kMaxQuantizedNorm / std::sqrt(sum_of_squares), max_value / max_magnitude);
}

// Returns a power of two that keeps the squares of a vector away from overflow and underflow.
inline float ChoosePrescale(float max_magnitude) {
  if (max_magnitude > 0x1p40F) return 0x1p-80F;
  return max_magnitude < 0x1p-40F ? 0x1p95F : 1;
}

// Narrows kValues vectors of integers to one, in their order.
template <int kValues>
HWY_INLINE Int32Vector NarrowVectors(const Int32Vector (&values)[kValues]) {
  static constexpr auto kSourceLanes = [] {
    constexpr int kLanesPerBlock = 4 / kValues;  // Of one source vector, in a 128-bit block.
    std::array<int32_t, kLanes> lanes{};
    for (int i = 0; i < kLanes; ++i) {
      const int vector = i / (kLanes / kValues);
      const int lane = i % (kLanes / kValues);
      lanes[i] = lane / kLanesPerBlock * 4 + vector * kLanesPerBlock + lane % kLanesPerBlock;
    }
    return lanes;
  }();
  Int32Vector packed = PackToInt16(values[0], values[1]);
  if constexpr (kValues == 4) packed = PackToUint8(packed, PackToInt16(values[2], values[3]));
  return hn::TableLookupLanes(packed, hn::SetTableIndices(kInt32Tag, kSourceLanes.data()));
}

// Stores `quantize(x)` for each vector of a row. Returns the offset that Int16Winograd requires.
template <typename Arithmetic, typename Quantize>
HWY_INLINE int32_t StoreQuantizedRow(const float* x, int64_t k, int32_t* lanes,
                                     const Quantize& quantize) {
  constexpr int kValues = kValuesPerLane<Arithmetic>;
  Int32Vector offset = hn::Zero(kInt32Tag);
  for (int64_t i = 0; i < k; i += kValues * kLanes, lanes += kLanes) {
    Int32Vector values[kValues];
    if (i + kValues * kLanes <= k) [[likely]] {
      OI_UNROLL for (int j = 0; j < kValues; ++j) values[j] =
          quantize(hn::LoadU(kFloatTag, x + i + j * kLanes));
    } else {
      OI_UNROLL for (int j = 0; j < kValues; ++j) {
        const int64_t first = std::min(i + j * kLanes, k);
        const PartialVector<FloatTag> tail(std::min(k - first, kLanes));
        values[j] = hn::IfThenElseZero(hn::RebindMask(kInt32Tag, tail.mask()),
                                       quantize(tail.Load(x + first)));
      }
    }
    const Int32Vector packed = NarrowVectors(values);
    hn::Store(packed, kInt32Tag, lanes);
    if constexpr (std::is_same_v<Arithmetic, Int16Winograd>) {
      const auto odd_lanes = hn::ShiftRight<32>(hn::BitCast(hn::ScalableTag<uint64_t>(), packed));
      offset = hn::Add(offset, DotInt16Pairs(packed, hn::BitCast(kInt32Tag, odd_lanes)));
    }
  }
  return hn::GetLane(hn::SumOfLanes(kInt32Tag, offset));
}

inline void StoreRowHeader(const QuantizedRowHeader& header, int32_t* row) {
  std::memcpy(row, &header, sizeof(header));
}

// The int16 format stores `q - zero_point`. The uint8 format stores `q - low`, and the GEMM
// subtracts `(zero_point - low) * column_sum`.
template <typename Arithmetic>
void QuantizeAffine(const QuantizeParams params, const AffineQuantization affine) {
  constexpr bool kIsUnsigned = Arithmetic::kFormat == IntegerFormat::kUint8;
  const FloatVector low = hn::Set(kFloatTag, affine.low);
  const FloatVector origin = kIsUnsigned ? low : hn::Set(kFloatTag, affine.zero_point);
  const auto quantize = [&](FloatVector x) HWY_ATTR {
    x = hn::Add(hn::Round(hn::Div(x, hn::Set(kFloatTag, affine.divisor))),
                hn::Set(kFloatTag, affine.shift));
    // On x86, Max returns its second operand if the first is NaN.
    return RoundToInt32(hn::Sub(hn::Min(hn::Max(x, low), hn::Set(kFloatTag, affine.high)), origin));
  };
  for (int64_t row = 0; row < params.rows; ++row) {
    int32_t* output = params.output + row * params.output_row_stride;
    const int32_t offset = StoreQuantizedRow<Arithmetic>(
        params.x + row * params.x_row_stride, params.k, output + kRowHeaderLanes, quantize);
    StoreRowHeader(
        {kIsUnsigned ? static_cast<int32_t>(affine.zero_point - affine.low) : offset, affine.scale},
        output);
  }
}

struct RowNorms {
  float max_magnitude;
  float sum_of_squares;
};

// Returns the norms of `prescale * x`. If `x` contains NaN, so does the sum.
HWY_INLINE RowNorms ComputeRowNorms(const float* x, int64_t k, float prescale) {
  constexpr int kChains = 4;
  FloatVector maxima[kChains];
  FloatVector sums[kChains];
  OI_UNROLL for (int j = 0; j < kChains; ++j) maxima[j] = sums[j] = hn::Zero(kFloatTag);
  const auto update = [&](int j, FloatVector values) HWY_ATTR {
    values = hn::Mul(values, hn::Set(kFloatTag, prescale));
    maxima[j] = hn::Max(maxima[j], hn::Abs(values));
    sums[j] = hn::MulAdd(values, values, sums[j]);
  };
  int64_t i = 0;
  for (; i + kChains * kLanes <= k; i += kChains * kLanes) {
    OI_UNROLL for (int j = 0; j < kChains; ++j) update(j, hn::LoadU(kFloatTag, x + i + j * kLanes));
  }
  for (; i < k; i += kLanes)
    update(0, PartialVector<FloatTag>(std::min(kLanes, k - i)).Load(x + i));
  OI_UNROLL for (int j = 1; j < kChains; ++j) {
    maxima[0] = hn::Max(maxima[0], maxima[j]);
    sums[0] = hn::Add(sums[0], sums[j]);
  }
  return {hn::GetLane(hn::MaxOfLanes(kFloatTag, maxima[0])),
          hn::GetLane(hn::SumOfLanes(kFloatTag, sums[0]))};
}

// A row is rounded as round(x * prescale * factor), and its products are multiplied by `scale`.
struct RowRounding {
  float prescale;
  float factor;
  float scale;
};

HWY_INLINE RowRounding ChooseRowRounding(const float* x, int64_t k, float max_value) {
  RowNorms norms = ComputeRowNorms(x, k, 1);
  const float prescale = ChoosePrescale(norms.max_magnitude);
  if (prescale != 1) norms = ComputeRowNorms(x, k, prescale);
  if (!std::isfinite(norms.sum_of_squares)) return {1, 1, std::numeric_limits<float>::quiet_NaN()};
  if (norms.sum_of_squares == 0) return {1, 1, 0};
  const float factor = ComputeRoundingFactor(norms.max_magnitude, norms.sum_of_squares, max_value);
  return {prescale, factor, 1 / factor / prescale};
}

template <typename Arithmetic>
void RoundRows(const QuantizeParams& shared_params) {
  const QuantizeParams params = shared_params;
  RowRounding next_rounding{};
  // Each row is measured one iteration early, which hides the latency of its square root.
  for (int64_t row = -1; row < params.rows; ++row) {
    const RowRounding rounding = next_rounding;
    if (row + 1 < params.rows) {
      next_rounding = ChooseRowRounding(params.x + (row + 1) * params.x_row_stride, params.k,
                                        Arithmetic::kMaxRowValue);
    }
    if (row < 0) continue;
    int32_t* output = params.output + row * params.output_row_stride;
    const int32_t offset = StoreQuantizedRow<Arithmetic>(
        params.x + row * params.x_row_stride, params.k, output + kRowHeaderLanes,
        [&](FloatVector values) HWY_ATTR {
          return RoundToInt32(hn::Mul(hn::Mul(values, hn::Set(kFloatTag, rounding.prescale)),
                                      hn::Set(kFloatTag, rounding.factor)));
        });
    StoreRowHeader({offset, rounding.scale}, output);
  }
}

// Returns one vector of weights. Cells outside of the matrix are 0.
HWY_INLINE FloatVector LoadWeights(const WeightMatrix& weights, int64_t row, int64_t column) {
  const int64_t count = std::min(kLanes, weights.columns - column);
  if (row >= weights.k || count <= 0) return hn::Zero(kFloatTag);
  const int64_t offset = row * weights.columns + column;
  if (weights.float_cells != nullptr)
    return PartialVector<FloatTag>(count).Load(weights.float_cells + offset);
  const int8_t* cells = weights.int8_cells + offset;
  int8_t padded[kLanes] = {};
  if (count < kLanes) cells = std::copy_n(cells, count, padded) - count;
  return hn::ConvertTo(kFloatTag,
                       hn::PromoteTo(kInt32Tag, hn::LoadU(hn::Rebind<int8_t, Int32Tag>(), cells)));
}

// The weights of one step of one panel.
template <typename Arithmetic>
struct WeightStep {
  static constexpr int kValues = kValuesPerLane<Arithmetic>;
  static constexpr int kRows = Arithmetic::kStepLanes * kValues;

  // Stores the largest part of the weights that is safe for the arithmetic, and subtracts it.
  // Returns whether a remainder is left.
  HWY_INLINE bool MoveTo(int32_t* panel) {
    constexpr int kBits = 32 / kValues;
    const Int32Vector zero = hn::Zero(kInt32Tag);
    Int32Vector remainders = zero;
    for (int j = 0; j < kPanelVectors; ++j) {
      Int32Vector lanes[Arithmetic::kStepLanes];
      Int32Vector upper_limits[kRows];
      Int32Vector lower_limits[kRows];
      OI_UNROLL for (int i = 0; i < kRows; ++i) {
        lanes[i / kValues] = zero;
        upper_limits[i] = hn::Set(kInt32Tag, 128);
        lower_limits[i] = hn::Set(kInt32Tag, -128);
      }
      OI_UNROLL for (int i = 0; i < kRows; ++i) {
        Int32Vector part = values[j][i];
        if constexpr (Arithmetic::kFormat == IntegerFormat::kUint8) {
          Int32Vector& upper = upper_limits[Arithmetic::GetGroup(i)];
          Int32Vector& lower = lower_limits[Arithmetic::GetGroup(i)];
          part = hn::Clamp(part, lower, hn::Min(upper, hn::Set(kInt32Tag, 127)));
          upper = hn::Sub(upper, hn::Max(part, zero));
          lower = hn::Sub(lower, hn::Min(part, zero));
          values[j][i] = hn::Sub(values[j][i], part);
          remainders = hn::Or(remainders, values[j][i]);
        }
        part = hn::And(part, hn::Set(kInt32Tag, (1 << kBits) - 1));
        lanes[i / kValues] =
            hn::Or(lanes[i / kValues], hn::ShiftLeftSame(part, i % kValues * kBits));
      }
      OI_UNROLL for (int lane = 0; lane < Arithmetic::kStepLanes; ++lane)
          hn::StoreU(lanes[lane], kInt32Tag, panel + lane * kWidth + j * kLanes);
    }
    return !hn::AllTrue(kInt32Tag, hn::Eq(remainders, zero));
  }

  // Adds this step's terms to the offsets of the panel's columns. Call it before MoveTo().
  HWY_INLINE void AddToOffsets(int32_t* offsets) const {
    for (int j = 0; j < kPanelVectors; ++j) {
      Int32Vector sum = hn::LoadU(kInt32Tag, offsets + j * kLanes);
      if constexpr (Arithmetic::kFormat == IntegerFormat::kUint8) {
        OI_UNROLL for (int i = 0; i < kRows; ++i) sum = hn::Add(sum, values[j][i]);
      } else if constexpr (std::is_same_v<Arithmetic, Int16Winograd>) {
        sum = hn::Add(
            sum, hn::Add(hn::Mul(values[j][0], values[j][2]), hn::Mul(values[j][1], values[j][3])));
      }
      hn::StoreU(sum, kInt32Tag, offsets + j * kLanes);
    }
  }

  Int32Vector values[kPanelVectors][kRows];
};

// Packs `round(weights * prescales * factors)`; both lists have one entry per padded column, or are
// null. Returns nullopt if the weights have too many remainders.
template <typename Arithmetic>
std::optional<IntegerWeights> PackIntegerWeights(const WeightMatrix& weights,
                                                 const float* prescales = nullptr,
                                                 const float* factors = nullptr) {
  using Step = WeightStep<Arithmetic>;
  const int64_t step_count = CeilDiv(weights.k, Step::kRows);
  const int64_t panel_count = CeilDiv(weights.columns, kWidth);
  IntegerWeights packed{Arithmetic::kFormat, step_count * Arithmetic::kStepLanes};
  const std::shared_ptr<std::byte> memory =
      AllocateAligned(panel_count * kWidth * packed.k_lanes * sizeof(int32_t));
  auto* panels = reinterpret_cast<int32_t*>(memory.get());
  packed.panels = {memory, panels};
  packed.column_offsets.resize(panel_count * kWidth);
  packed.remainders.resize(panel_count);
  [[maybe_unused]] int64_t remainder_count = 0;
  for (int64_t step_index = 0; step_index < step_count; ++step_index) {
    const int64_t lane = step_index * Arithmetic::kStepLanes;
    for (int64_t panel = 0; panel < panel_count; ++panel) {
      Step step;
      for (int j = 0; j < kPanelVectors; ++j) {
        const int64_t column = panel * kWidth + j * kLanes;
        for (int i = 0; i < Step::kRows; ++i) {
          FloatVector values = LoadWeights(weights, step_index * Step::kRows + i, column);
          if (factors != nullptr) {
            values = hn::Mul(hn::Mul(values, hn::LoadU(kFloatTag, prescales + column)),
                             hn::LoadU(kFloatTag, factors + column));
          }
          step.values[j][i] = RoundToInt32(values);
        }
      }
      step.AddToOffsets(&packed.column_offsets[panel * kWidth]);
      for (int32_t* dst = panels + (panel * packed.k_lanes + lane) * kWidth; step.MoveTo(dst);) {
        if constexpr (Arithmetic::kFormat == IntegerFormat::kUint8) {
          if (++remainder_count > Arithmetic::kMaxRemainderRatio * step_count * panel_count)
            return std::nullopt;
        }
        std::vector<int32_t>& remainders = packed.remainders[panel];
        remainders.insert(remainders.end(), kRemainderLanes<Arithmetic>,
                          static_cast<int32_t>(lane));
        dst = &remainders.back() + 2 - kRemainderLanes<Arithmetic>;
      }
    }
  }
  return packed;
}

// Computes the norms of each column of `prescales * weights`. The lists are padded to full panels.
inline void ComputeColumnNorms(const WeightMatrix& weights, const std::vector<float>& prescales,
                               std::vector<float>& maxima, std::vector<float>& sums) {
  maxima.assign(prescales.size(), 0);
  sums.assign(prescales.size(), 0);
  for (int64_t row = 0; row < weights.k; ++row) {
    for (int64_t j = 0; j < weights.columns; j += kLanes) {
      const FloatVector x =
          hn::Mul(LoadWeights(weights, row, j), hn::LoadU(kFloatTag, &prescales[j]));
      hn::StoreU(hn::Max(hn::LoadU(kFloatTag, &maxima[j]), hn::Abs(x)), kFloatTag, &maxima[j]);
      hn::StoreU(hn::MulAdd(x, x, hn::LoadU(kFloatTag, &sums[j])), kFloatTag, &sums[j]);
    }
  }
}

template <typename Arithmetic>
std::optional<IntegerWeights> RoundWeights(const WeightMatrix& weights) {
  std::vector<float> prescales(RoundUp(weights.columns, kWidth), 1);
  std::vector<float> maxima;
  std::vector<float> sums;
  ComputeColumnNorms(weights, prescales, maxima, sums);
  bool has_prescales = false;
  for (int64_t j = 0; j < weights.columns; ++j) {
    if (maxima[j] != 0) prescales[j] = ChoosePrescale(maxima[j]);
    has_prescales |= prescales[j] != 1;
  }
  if (has_prescales) ComputeColumnNorms(weights, prescales, maxima, sums);
  std::vector<float> factors(prescales.size(), 1);
  std::vector<float> scales(prescales.size(), 0);
  for (int64_t j = 0; j < weights.columns; ++j) {
    if (!std::isfinite(sums[j])) return std::nullopt;
    if (sums[j] == 0) continue;
    factors[j] = ComputeRoundingFactor(maxima[j], sums[j], Arithmetic::kMaxWeight);
    scales[j] = 1 / factors[j] / prescales[j];
  }
  std::optional<IntegerWeights> packed =
      PackIntegerWeights<Arithmetic>(weights, prescales.data(), factors.data());
  if (packed) packed->column_scales = std::move(scales);
  return packed;
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
