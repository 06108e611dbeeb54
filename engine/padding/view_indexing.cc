#include "engine/padding/view_indexing.h"

namespace oi {

std::optional<ViewIndexing> AnalyzeViewIndexing(const Graph& graph, const Node& view,
                                                int dimension) {
  const StridedViewOp& op = *view.As<StridedViewOp>();
  const Shape& source = graph[view.operands[0].node].shape;
  ViewIndexing indexing{.slice_cells = ComputeRowMajorStrides(source)[dimension]};
  const int64_t period = indexing.slice_cells * source[dimension];
  indexing.low = indexing.high = op.offset % period;
  int64_t max_span = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (op.strides[axis] % period == 0) continue;
    const int64_t span = op.strides[axis] * (view.shape[axis] - 1);
    (span < 0 ? indexing.low : indexing.high) += span;
    if (span <= max_span) continue;
    max_span = span;
    indexing.axis = axis;
  }
  if (indexing.low < 0 || indexing.high >= period) return std::nullopt;
  if (indexing.low / indexing.slice_cells == indexing.high / indexing.slice_cells) {
    indexing.axis = ViewIndexing::kNoAxis;
  }
  if (indexing.axis == ViewIndexing::kNoAxis) return indexing;
  indexing.stride = op.strides[indexing.axis];
  indexing.high -= max_span;
  return indexing;
}

}  // namespace oi
