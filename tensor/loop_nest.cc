#include "tensor/loop_nest.h"

#include <algorithm>
#include <utility>

namespace oi {

LoopNest MergeLoops(LoopNest loops) {
  size_t merged_count = 0;
  for (Loop& loop : loops) {
    if (loop.count.factor == 1 && !loop.count.scaled) continue;
    if (merged_count > 0 && loop.CanMergeWithOuter(loops[merged_count - 1])) {
      loop.MergeWithOuter(loops[--merged_count]);
    }
    Loop& destination = loops[merged_count++];
    if (&destination != &loop) destination = std::move(loop);
  }
  loops.resize(merged_count);
  return loops;
}

Loop TakeInnermostLoop(LoopNest& loops, size_t buffer_count) {
  if (loops.empty()) return {.count = {}, .strides = Strides(buffer_count)};
  Loop loop = std::move(loops.back());
  loops.pop_back();
  return loop;
}

int64_t CountIterations(const LoopNest& loops, std::span<const int64_t> scales) {
  int64_t iteration_count = 1;
  for (const Loop& loop : loops) iteration_count *= loop.GetTripCount(scales);
  return iteration_count;
}

int64_t ComputeIterationOffset(const LoopNest& loops, std::span<const int64_t> scales,
                               int64_t iteration, size_t buffer) {
  int64_t offset = 0;
  for (size_t level = loops.size(); level-- > 1;) {
    const int64_t trip_count = loops[level].GetTripCount(scales);
    offset += iteration % trip_count * loops[level].strides[buffer];
    iteration /= trip_count;
  }
  return loops.empty() ? 0 : offset + iteration * loops[0].strides[buffer];
}

RowIterator::RowIterator(const Shape& shape, const std::vector<Strides>& buffer_strides)
    : offsets_(buffer_strides.size()),
      is_empty_(std::ranges::contains(shape, 0)),
      done_(is_empty_) {
  LoopNest loops(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    loops[axis].count.factor = shape[axis];
    for (const Strides& strides : buffer_strides) loops[axis].strides.push_back(strides[axis]);
  }
  outer_ = MergeLoops(std::move(loops));
  row_ = TakeInnermostLoop(outer_, buffer_strides.size());
  indexes_.resize(outer_.size());
}

void RowIterator::Restart() {
  std::ranges::fill(indexes_, 0);
  std::ranges::fill(offsets_, 0);
  done_ = is_empty_;
}

void RowIterator::Next() {
  for (size_t level = outer_.size(); level-- > 0;) {
    const Loop& loop = outer_[level];
    if (++indexes_[level] < loop.count.factor) return loop.Advance(offsets_, 1);
    loop.Advance(offsets_, 1 - loop.count.factor);
    indexes_[level] = 0;
  }
  done_ = true;
}

}  // namespace oi
