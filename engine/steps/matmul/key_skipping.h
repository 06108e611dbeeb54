// Finds the keys that attention can skip. A key is masked if its mask value is far below 0. Whether
// its weight is exactly 0 also depends on the logits, so that is verified for each tile of queries.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "engine/kernels/attention_tile.h"
#include "engine/steps/matmul/attention_patterns.h"
#include "engine/steps/matmul/band_matrix.h"

namespace oi {

struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const KeyRange&) const = default;
};

// The analysis of the masks of one head.
class KeySkipper {
 public:
  // `max_bias` bounds the sum of the positive values of the additive masks that are not banded.
  // `key_norm` bounds the L1 norm of a key. Either is infinite or NaN if there is no bound.
  KeySkipper(std::span<const TileMask> masks, int64_t key_count, double max_bias, double key_norm);

  // Returns a non-empty range that contains the unmasked keys of the queries [first, end).
  KeyRange FindUnmaskedKeys(int64_t first_query, int64_t end_query) const;

  // Whether all masked keys have zero weight, given the `bounds` of attention over the others.
  bool AreMaskedWeightsZero(const AttentionBounds& bounds) const;

 private:
  void AnalyzeBandedMask(size_t index);

  std::span<const TileMask> masks_;
  int64_t key_count_;
  double max_bias_;
  double key_norm_;
  double max_masked_value_ = -kInfinity;
  // For each segment of each mask, the range from its first unmasked key to its last.
  std::array<std::array<KeyRange, BandedMask::kMaxSegmentCount>, LogitPattern::kMaxMaskCount>
      unmasked_;
};

}  // namespace oi
