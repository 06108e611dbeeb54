#include "engine/steps/forests.h"

#include <algorithm>
#include <utility>

#include "engine/kernels/forest/packed_forest.h"
#include "engine/planner/step_builder.h"

namespace oi {
namespace {

// A value viewed as rows that are `stride` cells apart.
struct RowView {
  View view;
  int64_t stride = 0;

  std::byte* GetData(const Frame& frame, int64_t document) const {
    const int64_t bytes = view.cell == CellType::kFloat ? sizeof(float) : sizeof(double);
    return frame.GetData<std::byte>(view.buffer) +
           (view.offset + document * view.document_stride) * bytes;
  }
};

class ForestStep final : public Step {
 public:
  ForestStep(PackedForest forest, RowView features, RowView scores, int64_t row_count,
             BufferId scratch)
      : forest_(std::move(forest)),
        features_(std::move(features)),
        scores_(std::move(scores)),
        row_count_(row_count),
        scratch_(scratch),
        has_uniform_stride_(features_.view.document_stride == row_count * features_.stride &&
                            scores_.view.document_stride == row_count * scores_.stride) {}

  void Run(const Frame& frame) const override {
    const int64_t documents_per_call = has_uniform_stride_ ? frame.document_count : 1;
    for (int64_t document = 0; document < frame.document_count; document += documents_per_call) {
      forest_.Score({documents_per_call * row_count_, features_.GetData(frame, document),
                     features_.stride, scores_.GetData(frame, document), scores_.stride},
                    frame.GetData<void>(scratch_));
    }
  }

 private:
  PackedForest forest_;
  RowView features_;
  RowView scores_;
  int64_t row_count_;  // Per document.
  BufferId scratch_;
  bool has_uniform_stride_;  // Whether the row stride also applies across document boundaries.
};

void BuildForest(StepBuilder& builder, NodeId id) {
  const Node& node = builder.graph()[id];
  const std::shared_ptr<const Forest>& forest = node.As<ForestOp>()->forest;
  const Operand& operand = node.operands[0];
  Shape shape = node.shape;
  if (forest->target_count > 1) shape.pop_back();
  const int64_t row_count = CountCells(shape);

  View view = builder.GetReadView(operand.node);
  const size_t dimension =
      std::ranges::find(operand.axes, Operand::kIndexed) - operand.axes.begin();
  const bool has_feature_axis = dimension < operand.axes.size();
  int64_t feature_stride = has_feature_axis ? view.strides[dimension] : 1;
  RowView features = {view, view.document_stride};
  RowView scores = {builder.GetWriteView(id)};
  scores.stride = scores.view.document_stride;
  if (row_count > 1) {
    view.strides = ComputeLoopStrides(operand, view.strides, shape.size());
    const int64_t feature_count =
        has_feature_axis ? builder.graph()[operand.node].shape[dimension] : 1;
    if (has_feature_axis) {
      view.strides.push_back(std::exchange(feature_stride, 1));
      shape.push_back(feature_count);
    }
    features = {builder.EnsureRowMajor(view, shape, view.cell), feature_count};
    scores.stride = forest->target_count;
  }

  PackedForest packed(forest, {view.cell, feature_stride, scores.view.cell}, builder.simd(),
                      builder.block_size() * row_count);
  const BufferId scratch = builder.AllocateScratch(packed.scratch_bytes());
  std::string kernel = packed.FormatProfileLabel();
  builder.AddStep(
      std::make_unique<ForestStep>(std::move(packed), features, scores, row_count, scratch),
      std::move(kernel), static_cast<double>(row_count) * forest->trees.size());
}

}  // namespace

void SelectForestKernels(PlanningContext& context) {
  for (const NodeId id : context.uses.nodes()) {
    const Node& node = context.graph()[id];
    if (node.As<ForestOp>() == nullptr || node.stage == Stage::kConstant) continue;
    context.selection.AddMatch({.results = {id},
                                .inputs = {node.operands[0].node},
                                .build = [id](StepBuilder& builder) { BuildForest(builder, id); }});
  }
}

}  // namespace oi
