// Copies the operands of a concatenation that were not computed in place.
#include <utility>

#include "engine/fusion/group_compiler.h"
#include "engine/steps/fallback_steps.h"

namespace oi {
namespace {

// Copies single-cell operands, such as a ranker's scalar features. There are often dozens, and one
// kernel call per operand would take longer than the network that reads them.
template <typename T>
class ScalarConcatStep final : public Step {
 public:
  explicit ScalarConcatStep(std::span<const StridedCopy> copies) : to_(copies[0].destination) {
    for (const auto& [shape, to, from, extents] : copies) {
      copies_.push_back({from.buffer, from.offset, from.document_stride, to.offset});
    }
  }

  void Run(const Frame& frame) const override {
    T* const to = frame.GetData<T>(to_.buffer);
    if (frame.document_count == 1) {
      for (const ScalarCopy& copy : copies_)
        to[copy.result_offset] = frame.GetData<const T>(copy.buffer)[copy.offset];
      return;
    }
    for (const ScalarCopy& copy : copies_) {
      const T* from = frame.GetData<const T>(copy.buffer) + copy.offset;
      T* column = to + copy.result_offset;
      for (int64_t i = 0; i < frame.document_count; ++i) {
        column[i * to_.document_stride] = from[i * copy.document_stride];
      }
    }
  }

 private:
  struct ScalarCopy {
    BufferId buffer;
    int64_t offset;
    int64_t document_stride;
    int64_t result_offset;
  };

  View to_;
  std::vector<ScalarCopy> copies_;
};

void BuildConcat(StepBuilder& builder, NodeId id) {
  const Node& node = builder.graph()[id];
  const auto& concat = *node.As<ConcatOp>();
  StridedCopy slice{node.shape, builder.GetWriteView(id), {}, builder.GetExtents(id)};
  std::optional<Extent>& slice_extent = slice.extents[concat.axis];
  std::vector<StridedCopy> scalar_copies;
  std::vector<StridedCopy> array_copies;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    slice.shape[concat.axis] = concat.sizes[i];
    if (slice_extent) slice_extent->max_size = concat.sizes[i];
    slice.source =
        MapViewToLoopAxes(builder.GetReadView(node.operands[i].node), node.operands[i], node);
    if (!IsSameMemory(slice.source, slice.destination, slice.shape)) {
      const bool is_scalar =
          CountCells(slice.shape) == 1 && slice.source.cell == slice.destination.cell;
      (is_scalar ? scalar_copies : array_copies).push_back(slice);
    }
    if (slice_extent) slice_extent->offset -= concat.sizes[i];
    slice.destination.offset += concat.sizes[i] * slice.destination.strides[concat.axis];
  }
  if (!array_copies.empty()) AddCopyStep(builder, builder.stage(), array_copies, "concat");
  if (!scalar_copies.empty())
    builder.AddStep(MakeTypedStep<ScalarConcatStep>(slice.destination.cell, scalar_copies),
                    "concat cells", 0);
}

}  // namespace

KernelMatch MakeConcatMatch(const Graph& graph, NodeId id) {
  KernelMatch match = MakeSingleNodeMatch(graph, id, BuildConcat);
  match.allows_strided_results = true;
  match.honors_row_extent = graph[id].As<ConcatOp>()->axis != 0;
  return match;
}

}  // namespace oi
