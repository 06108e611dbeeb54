#pragma once

#include <cstdint>
#include <optional>

#include "expression/graph.h"

namespace oi {

// How a strided view indexes one dimension of its source. At index i of `axis`, the source's index
// is in [(low + stride * i) / slice_cells, (high + stride * i) / slice_cells].
struct ViewIndexing {
  static constexpr int kNoAxis = -1;

  int64_t slice_cells = 1;  // The row-major stride of the source's dimension.
  int axis = kNoAxis;       // The axis that moves the index farthest. None if it is constant.
  int64_t stride = 0;
  int64_t low = 0;
  int64_t high = 0;

  // Whether the source's index equals the index along `axis`.
  bool IsIdentity() const { return axis != kNoAxis && stride == slice_cells && high < slice_cells; }
};

// Returns nullopt if the index along `dimension` wraps around, as where the view merges it with an
// outer dimension.
std::optional<ViewIndexing> AnalyzeViewIndexing(const Graph& graph, const Node& view,
                                                int dimension);

}  // namespace oi
