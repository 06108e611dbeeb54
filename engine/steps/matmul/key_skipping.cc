#include "engine/steps/matmul/key_skipping.h"

#include <algorithm>
#include <cmath>

namespace oi {
namespace {

// Models mask with -10000 or less.
constexpr float kMaxMaskedValue = -1000;

// In float, exp(x) is 0 for x < -104. The remainder is a margin for rounding.
constexpr double kMinLogitGap = 128;

// Below this magnitude, no partial sum of a logit overflows.
constexpr double kMaxLogitMagnitude = 1e30;

}  // namespace

KeySkipper::KeySkipper(std::span<const TileMask> masks, int64_t key_count, double max_bias,
                       double key_norm)
    : masks_(masks), key_count_(key_count), max_bias_(max_bias), key_norm_(key_norm) {
  for (size_t i = 0; i < masks.size(); ++i) {
    const TileMask& mask = masks[i];
    const bool replaces = mask.kind == MaskKind::kKeep || mask.kind == MaskKind::kDrop;
    // Such a mask could raise a logit that an earlier mask lowered.
    if (mask.kind == MaskKind::kMultiply || (replaces && !(mask.fill <= kMaxMaskedValue))) {
      max_bias_ = kInfinity;
    }
    if (replaces) max_masked_value_ = std::max<double>(max_masked_value_, mask.fill);
    if (!mask.diagonals.empty()) AnalyzeBandedMask(i);
  }
}

void KeySkipper::AnalyzeBandedMask(size_t index) {
  const TileMask& mask = masks_[index];
  float max_unmasked = 0;
  for (size_t segment = 0; segment + 1 < mask.diagonals.size(); ++segment) {
    KeyRange range{key_count_, 0};
    const float* values = mask.data + static_cast<int64_t>(segment) * mask.segment_stride;
    for (int64_t key = 0; key < key_count_; ++key) {
      float value = values[key * mask.key_stride];
      if (mask.kind != MaskKind::kAdd) {
        value = LogitMask{mask.kind}.IsMasked(value) ? mask.fill : 0;
      }
      if (value <= kMaxMaskedValue) {
        max_masked_value_ = std::max<double>(max_masked_value_, value);
        continue;
      }
      range = {std::min(range.begin, key), key + 1};
      if (value > max_unmasked || std::isnan(value)) max_unmasked = value;
    }
    unmasked_[index][segment] = range;
  }
  max_bias_ += max_unmasked;
}

KeyRange KeySkipper::FindUnmaskedKeys(int64_t first_query, int64_t end_query) const {
  const KeyRange all{0, key_count_};
  if (!(max_bias_ + key_norm_ < kMaxLogitMagnitude)) return all;
  KeyRange range = all;
  for (size_t i = 0; i < masks_.size(); ++i) {
    const std::span<const int64_t> diagonals = masks_[i].diagonals;
    if (diagonals.empty()) continue;
    KeyRange hull{key_count_, 0};
    for (size_t segment = 0; segment + 1 < diagonals.size(); ++segment) {
      const int64_t begin = std::max(unmasked_[i][segment].begin, first_query + diagonals[segment]);
      const int64_t end =
          std::min(unmasked_[i][segment].end, end_query - 1 + diagonals[segment + 1]);
      if (begin < end) hull = {std::min(hull.begin, begin), std::max(hull.end, end)};
    }
    range = {std::max(range.begin, hull.begin), std::min(range.end, hull.end)};
  }
  return range.begin < range.end ? range : all;
}

bool KeySkipper::AreMaskedWeightsZero(const AttentionBounds& bounds) const {
  // The factors cover the rounding of the dot product, and of adding the masks.
  const double max_logit = 2 * (bounds.query_magnitude * key_norm_ + max_bias_);
  return max_logit < kMaxLogitMagnitude &&
         max_logit + 0.999 * max_masked_value_ + kMinLogitGap < bounds.min_row_maximum;
}

}  // namespace oi
