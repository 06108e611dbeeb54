// Loop nests that traverse several strided buffers in lockstep. Building a nest allocates;
// iterating over it does not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensor/shape.h"

namespace oi {

// The number of iterations of a loop: `factor`, multiplied if `scaled` by a value that is known
// only at run time, such as the document count or a tile length.
struct TripCount {
  int64_t factor = 1;
  bool scaled = false;
  int scale_index = 0;  // Selects the value, where there are several.

  int64_t Resolve(int64_t scale) const { return scaled ? factor * scale : factor; }
  int64_t Resolve(std::span<const int64_t> scales) const {
    return scaled ? factor * scales[scale_index] : factor;
  }
};

// `StrideList` is Strides, or a std::array where the number of buffers is fixed.
template <typename StrideList>
struct BasicLoop {
  TripCount count;
  StrideList strides = {};  // One per buffer.

  int64_t GetTripCount(std::span<const int64_t> scales) const { return count.Resolve(scales); }

  // Moves the offset of each buffer by `iteration_count` iterations, which may be negative.
  void Advance(StrideList& offsets, int64_t iteration_count) const {
    for (size_t i = 0; i < strides.size(); ++i) offsets[i] += iteration_count * strides[i];
  }

  // Whether `outer` and this loop together traverse every buffer as a single loop would.
  bool CanMergeWithOuter(const BasicLoop& outer) const {
    if (count.scaled) return false;
    for (size_t i = 0; i < strides.size(); ++i) {
      if (outer.strides[i] != strides[i] * count.factor) return false;
    }
    return true;
  }

  // Requires CanMergeWithOuter(outer).
  void MergeWithOuter(const BasicLoop& outer) {
    count = {count.factor * outer.count.factor, outer.count.scaled, outer.count.scale_index};
  }
};

using Loop = BasicLoop<Strides>;

// Outermost loop first.
using LoopNest = std::vector<Loop>;

// Merges adjacent loops and drops those of one iteration. The iteration order is unchanged.
LoopNest MergeLoops(LoopNest loops);

// Removes and returns the innermost loop. If `loops` is empty, returns a loop of one iteration
// with `buffer_count` zero strides.
Loop TakeInnermostLoop(LoopNest& loops, size_t buffer_count);

// Returns the product of the trip counts.
int64_t CountIterations(const LoopNest& loops, std::span<const int64_t> scales);

// Returns the offset in `buffer` at `iteration`, which is in [0, CountIterations(loops, scales)).
int64_t ComputeIterationOffset(const LoopNest& loops, std::span<const int64_t> scales,
                               int64_t iteration, size_t buffer);

namespace loop_nest_internal {

// Requires `loop != end`.
template <typename LoopType, typename Context, typename Positions, typename Visitor>
void RunLoops(const LoopType* loop, const LoopType* end, const Context& context,
              const Positions& start, const Visitor& visit) {
  const int64_t* strides = loop->strides.data();
  const size_t buffer_count = loop->strides.size();
  Positions positions;
  for (int64_t i = 0, trip_count = loop->GetTripCount(context); i < trip_count; ++i) {
    for (size_t b = 0; b < buffer_count; ++b) positions[b] = start[b] + i * strides[b];
    if (loop + 1 == end) {
      visit(positions);
    } else {
      RunLoops(loop + 1, end, context, positions, visit);
    }
  }
}

}  // namespace loop_nest_internal

// Calls `visit(positions)` for each iteration of the innermost loop, or once if there is no loop.
// `loops` is a contiguous range of loops, whose GetTripCount() receives `context`. `start` is a
// std::array with the initial offset or pointer of each buffer; any further entries of `positions`
// are unspecified.
template <typename LoopRange, typename Context, typename Positions, typename Visitor>
void ForEachIteration(const LoopRange& loops, const Context& context, const Positions& start,
                      const Visitor& visit) {
  if (loops.empty()) {
    visit(start);
  } else {
    loop_nest_internal::RunLoops(loops.data(), loops.data() + loops.size(), context, start, visit);
  }
}

// Iterates over the rows of `shape` in row-major order, and tracks the offset of the current row in
// each buffer. A row is the innermost loop after MergeLoops(), so it is as long as possible.
//
//   for (RowIterator row(shape, {source_strides, result_strides}); !row.done(); row.Next()) { ... }
class RowIterator {
 public:
  RowIterator(const Shape& shape, const std::vector<Strides>& buffer_strides);

  bool done() const { return done_; }
  void Next();
  void Restart();

  int64_t length() const { return row_.count.factor; }
  int64_t offset(size_t buffer) const { return offsets_[buffer]; }
  int64_t stride(size_t buffer) const { return row_.strides[buffer]; }

 private:
  LoopNest outer_;
  Loop row_;
  IntList indexes_;  // One per loop of `outer_`.
  Strides offsets_;
  bool is_empty_;
  bool done_;
};

}  // namespace oi
