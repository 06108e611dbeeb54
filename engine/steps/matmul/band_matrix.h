// Band matrices: constants whose cell [query, key] depends only on the diagonal, `key - query`, and
// changes between few diagonals. Causal and sliding-window masks are examples.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "expression/graph.h"

namespace oi {

// Whether `x` is a view with the same cell along each diagonal of the loop axes `a` and `b`.
bool IsConstantAlongDiagonals(const Graph& graph, const Operand& x, int a, int b);

// The diagonals up to the first one of the next segment.
struct BandSegment {
  int64_t first_diagonal = 0;
  double value = 0;
};

// Returns the segments of `x` in ascending order, if it is a band matrix over the given loop axes
// with at most BandedMask::kMaxSegmentCount segments.
std::optional<std::vector<BandSegment>> FindBandSegments(const Graph& graph, const Operand& x,
                                                         int query_axis, int key_axis);

// A mask whose cell [query, key] is table[segment, key], for the segment that contains its
// diagonal.
struct BandedMask {
  static constexpr size_t kMaxSegmentCount = 4;

  int query_axis = 0;
  std::vector<BandSegment> segments;
  NodeId table = kNoNode;  // If none, the mask is a band matrix with the values of `segments`.
};

// Matches a band matrix, or the result of SplitBandedMasks().
std::optional<BandedMask> MatchBandedMask(const Graph& graph, const Operand& mask, int key_axis);

}  // namespace oi
