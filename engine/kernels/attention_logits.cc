#include "engine/kernels/attention_logits.h"

#include <cmath>
#include <limits>

#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "engine/kernels/attention_logits.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "engine/kernels/lane_reductions-inl.h"
#include "engine/kernels/logit_masks-inl.h"
#include "engine/kernels/math-inl.h"
#include "engine/kernels/partial_vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);
constexpr float kNegativeInfinity = -std::numeric_limits<float>::infinity();

// Replaces each vector by `transform(logits, row, load)`, where `load(data)` reads the same columns
// of a mask row, and writes each row's maximum to `maxima`. Lanes beyond the last column become
// -infinity, so their softmax weight is 0.
template <typename Transform>
HWY_INLINE void TransformRows(const LogitBlock block, float* maxima, Transform transform) {
  const int64_t tail_start = (block.columns - 1) / kLanes * kLanes;
  const PartialVector<Tag> tail(block.columns - tail_start);
  for (int64_t row = 0; row < block.rows; ++row) {
    float* values = block.data + row * block.row_stride;
    Vector maximum =
        transform(hn::Load(kTag, values + tail_start), row,
                  [&](const float* src) HWY_ATTR { return tail.Load(src + tail_start); });
    maximum = hn::IfThenElse(tail.mask(), maximum, hn::Set(kTag, kNegativeInfinity));
    hn::Store(maximum, kTag, values + tail_start);
    for (int64_t j = 0; j < tail_start; j += kLanes) {
      const Vector logits =
          transform(hn::Load(kTag, values + j), row,
                    [j](const float* src) HWY_ATTR { return hn::LoadU(kTag, src + j); });
      hn::Store(logits, kTag, values + j);
      maximum = hn::Max(maximum, logits);
    }
    maxima[row] = hn::GetLane(ReduceMaxLanes(kTag, maximum));
  }
}

HWY_INLINE void ScaleAndMask(const LogitBlock& block, float* maxima) {
  const Vector scale = hn::Set(kTag, block.scale);
  if (block.masks.size() == 1 && block.masks[0].kind == MaskKind::kAdd) {
    const LogitMask bias = block.masks[0];
    return TransformRows(block, maxima, [&](Vector logits, int64_t row, auto load) HWY_ATTR {
      return hn::Add(hn::Mul(logits, scale), load(bias.data + row * bias.row_stride));
    });
  }
  TransformRows(block, maxima, [&](Vector logits, int64_t row, auto load) HWY_ATTR {
    logits = hn::Mul(logits, scale);
    for (const LogitMask& mask : block.masks) {
      logits = ApplyMask(logits, mask, load(mask.data + row * mask.row_stride));
    }
    return logits;
  });
}

// Each pass covers all rows, so that one row's horizontal sum overlaps with work on the next row.
void ApplySoftmax(const LogitBlock& shared_block, bool nan_to_zero) {
  const LogitBlock block = shared_block;
  float totals[LogitKernels::kMaxRows];
  ScaleAndMask(block, totals);
  for (int64_t row = 0; row < block.rows; ++row) {
    float* values = block.data + row * block.row_stride;
    const Vector maximum = hn::Set(kTag, totals[row]);
    Vector sum = hn::Zero(kTag);
    for (int64_t j = 0; j < block.columns; j += kLanes) {
      const Vector weights = Exp(hn::Sub(hn::Load(kTag, values + j), maximum));
      hn::Store(weights, kTag, values + j);
      sum = hn::Add(sum, weights);
    }
    totals[row] = hn::GetLane(hn::SumOfLanes(kTag, sum));
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    float* values = block.data + row * block.row_stride;
    const Vector reciprocal = hn::Set(kTag, 1 / totals[row]);
    const bool zero = nan_to_zero && std::isnan(totals[row]);
    for (int64_t j = 0; j < block.columns; j += kLanes) {
      hn::Store(zero ? hn::Zero(kTag) : hn::Mul(hn::Load(kTag, values + j), reciprocal), kTag,
                values + j);
    }
  }
}

void UpdateColumnMaxima(const LogitBlock& block, float divisor, bool propagate_nan, float* maxima) {
  const Vector scale = hn::Set(kTag, block.scale);
  for (int64_t j = 0; j < block.columns; j += kLanes) {
    Vector maximum = hn::Load(kTag, maxima + j);
    auto has_nan = hn::IsNaN(maximum);
    for (int64_t row = 0; row < block.rows; ++row) {
      Vector logits = hn::Mul(hn::Load(kTag, block.data + row * block.row_stride + j), scale);
      if (divisor != 1) logits = hn::Div(logits, hn::Set(kTag, divisor));
      for (const LogitMask& mask : block.masks) {
        logits = ApplyMask(logits, mask, hn::Set(kTag, mask.data[row * mask.row_stride]));
      }
      // Replacing NaN first leaves only the Max in the loop-carried dependency chain.
      const auto is_nan = hn::IsNaN(logits);
      has_nan = hn::Or(has_nan, is_nan);
      maximum = hn::Max(maximum, hn::IfThenElse(is_nan, hn::Set(kTag, kNegativeInfinity), logits));
    }
    if (propagate_nan) maximum = hn::IfThenElse(has_nan, hn::NaN(kTag), maximum);
    hn::Store(maximum, kTag, maxima + j);
  }
}

}  // namespace

LogitKernels GetLogitKernels() { return {&ApplySoftmax, &UpdateColumnMaxima}; }

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

LogitKernels LogitKernels::Select(SimdTarget simd) { return OI_DISPATCH(simd, GetLogitKernels)(); }

}  // namespace oi
#endif
