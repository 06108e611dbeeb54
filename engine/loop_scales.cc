#include "engine/loop_scales.h"

#include <algorithm>

#include "base/error.h"

namespace oi {

TripCount LoopScales::AddLoop(int64_t size, const std::optional<Extent>& extent) {
  if (!extent) return {size};
  auto found = std::ranges::find(extents_, *extent);
  if (found == extents_.end()) {
    if (1 + extents_.size() == kMaxCount) {
      ThrowUnsupported("one operation has more than {} run-time sizes", extents_.size());
    }
    found = extents_.insert(found, *extent);
  }
  return {1, true, 1 + static_cast<int>(found - extents_.begin())};
}

std::vector<int64_t> LoopScales::EstimateValues(int64_t first_scale) const {
  constexpr int64_t kTypicalLength = 128;
  std::vector<int64_t> values = {first_scale};
  for (const Extent& extent : extents_) {
    values.push_back(std::min(extent.max_size, kTypicalLength * extent.scale));
  }
  return values;
}

}  // namespace oi
