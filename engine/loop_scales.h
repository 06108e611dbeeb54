// The run-time values that scale the trip counts of a step's loops (tensor/loop_nest.h).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/step.h"
#include "tensor/loop_nest.h"

namespace oi {

// Scale 0 is chosen by the step, such as the document count. The others are extents.
class LoopScales {
 public:
  static constexpr size_t kMaxCount = 64;
  using Values = std::array<int64_t, kMaxCount>;

  // Returns the trip count of a loop over an axis of `size`.
  TripCount AddLoop(int64_t size, const std::optional<Extent>& extent);

  // Sets all scales other than scale 0.
  void Evaluate(const Frame& frame, Values& values) const {
    for (size_t i = 0; i < extents_.size(); ++i) values[1 + i] = extents_[i].GetLength(frame);
  }

  // Returns typical values, for cost estimates.
  std::vector<int64_t> EstimateValues(int64_t first_scale) const;

 private:
  std::vector<Extent> extents_;
};

}  // namespace oi
