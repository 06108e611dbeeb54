#include "engine/planner/schedule_builder.h"

#include <algorithm>
#include <utility>

#include "engine/fusion/group_compiler.h"
#include "engine/planner/buffer_assignment.h"
#include "engine/planner/constant_pool.h"
#include "engine/planner/step_builder.h"
#include "engine/planner/step_list.h"
#include "engine/planner/token_packing.h"
#include "expression/builder.h"

namespace oi {
namespace {

// Implements StepBuilder for one task at a time.
class ScheduleBuilder final : public StepBuilder {
 public:
  ScheduleBuilder(const PlanningContext& context, std::span<const Task> tasks,
                  ConstantEvaluator& constants, WeightCache* cache, int64_t weight_bytes,
                  Schedule& schedule)
      : context_(context),
        tasks_(tasks),
        schedule_(schedule),
        weight_bytes_(weight_bytes),
        buffer_table_(context.program.inputs.size() + context.program.outputs.size()),
        assignment_(context.program, tasks, schedule.block_size, buffer_table_),
        constants_(constants, context.simd, cache, buffer_table_),
        steps_(context.program, schedule) {}

  void Build() {
    for (size_t i = 0; i < tasks_.size(); ++i) {
      task_ = &tasks_[i];
      buffer_table_.StartTask(i, task_->stage);
      const size_t first_step = schedule_.document_steps.size();
      const bool is_packed = packing_ && PrepareTokenMajorResult();
      if (task_->match.build) {
        for (const NodeId id : task_->match.results) CheckCellCount(context_.program, id);
        task_->match.build(*this);
      } else {
        const NodeId id = task_->match.results[0];
        assignment_.SetView(id, MakeStridedView(graph()[id]));
      }
      if (task_->stage == Stage::kDocument) RecordPhases(i, first_step, is_packed);
    }
    if (std::ranges::contains(schedule_.document_steps, true, &Schedule::Entry::is_packed)) {
      phase_starts_.push_back(tasks_.size());
      buffer_table_.SeparateDocuments(phase_starts_, packing_.value());
      schedule_.packing = packing_;
    }
    buffer_table_.Finish(schedule_);
  }

  const Graph& graph() const override { return context_.graph(); }
  SimdTarget simd() const override { return context_.simd; }
  int thread_count() const override { return schedule_.thread_count; }
  Stage stage() const override { return task_->stage; }
  int64_t block_size() const override {
    return stage() == Stage::kDocument ? schedule_.block_size : 1;
  }
  int64_t weight_bytes() const override { return weight_bytes_; }

  View GetReadView(NodeId id) override {
    const Node& node = graph()[id];
    if (node.stage == Stage::kConstant && !assignment_.view(id)) {
      assignment_.SetView(id, AddConstantNode(id, DecayCellType(node.cell)));
    }
    return MarkUsed(assignment_.view(id).value());
  }

  View GetTableView(NodeId id) override {
    const Node& node = graph()[id];
    return node.stage == Stage::kConstant ? AddConstantNode(id, node.cell) : GetReadView(id);
  }

  View GetWriteView(NodeId id) override { return MarkUsed(assignment_.GetOrAllocateView(id)); }

  bool HasTailPadding(const View& view) const override {
    return buffer_table_.IsInArena(view.buffer);
  }

  std::optional<Extent> GetExtent(NodeId id, int axis) override {
    const std::optional<NodeExtent> extent = context_.extents.Find(id, axis);
    if (!extent) return std::nullopt;
    return Extent{GetReadView(extent->length), extent->scale, extent->offset,
                  graph()[id].GetLoopShape()[axis]};
  }

  Array GetConstant(NodeId id) override {
    CheckCellCount(context_.program, id);
    return constants_.GetConstant(id);
  }

  View AddConstant(const Array& cells) override { return constants_.AddConstant(cells); }

  const Array& GetConstantBuffer(BufferId buffer) const override {
    return buffer_table_.GetConstantData(buffer);
  }

  std::shared_ptr<const void> PackWeights(
      const Array& weights, std::string_view format,
      const std::function<std::shared_ptr<const void>()>& pack) override {
    return constants_.PackWeights(weights, format, pack);
  }

  BufferId AllocateScratch(size_t bytes, Stage stage) override {
    const BufferId buffer = buffer_table_.Allocate(bytes, stage);
    buffer_table_.MarkUsed(buffer);
    return buffer;
  }

  View EnsureRowMajor(const View& from, const Shape& shape, CellType cell,
                      const Extents& extents) override {
    if (from.cell == cell && IsRowMajor(from, shape)) return from;
    graph().limits().Check(&Limits::computed_cells, CountCells(shape));
    const Stage from_stage = buffer_table_.GetStage(from.buffer);
    if (from_stage == Stage::kConstant) {
      return AddConstant(buffer_table_.GetConstantData(from.buffer)
                             .View(shape, from.strides, from.offset)
                             .ConvertTo(cell));
    }
    const Stage copy_stage = std::min(from_stage, stage());
    const View to = MarkUsed(assignment_.Allocate(shape, cell, copy_stage));
    if (packing_ && !extents.empty() && extents[0] == packing_->token_extent) SetTokenMajor(to);
    AddCopyStep(*this, copy_stage, {{{shape, to, from, extents}}}, "copy");
    return to;
  }

  void AddStep(std::unique_ptr<Step> step, std::string kernel, double flops,
               std::optional<Stage> stage) override {
    for (const auto& [node, value] : task_->conditions) {
      if (graph()[node].stage > stage.value_or(task_->stage)) continue;
      step = MakeConditionalStep(std::move(step), GetReadView(node), value);
    }
    steps_.AppendStep(task_->match, stage.value_or(task_->stage), std::move(step),
                      std::move(kernel), flops);
  }

 private:
  View MarkUsed(const View& view) {
    buffer_table_.MarkUsed(view.buffer);
    return view;
  }

  void SetTokenMajor(const View& view) {
    buffer_table_.SetRowBytes(view.buffer, view.strides[0] * GetCellBytes(view.cell));
  }

  // Allocates the result of the current task if it is token-major. Returns whether the task is
  // packed.
  bool PrepareTokenMajorResult() {
    const KernelMatch& match = task_->match;
    if (!match.honors_row_extent || match.results.size() != 1) return false;
    const NodeId result = match.results[0];
    if (assignment_.view(result) || graph()[result].rank() == 0 ||
        GetExtent(result, 0) != packing_->token_extent) {
      return false;
    }
    SetTokenMajor(GetWriteView(result));
    return task_->conditions.empty() &&
           CanPackMatch(context_, match, *context_.token_extent, [&](NodeId id) {
             const View& view = assignment_.view(id).value();
             const size_t row_bytes = buffer_table_.GetRowBytes(view.buffer);
             return row_bytes != 0 && view.strides[0] * GetCellBytes(view.cell) == row_bytes &&
                    ReadsOneRow(view, graph()[id].shape);
           });
  }

  // Whether index i of the first dimension of `view` reads only row i of its buffer.
  static bool ReadsOneRow(const View& view, const Shape& shape) {
    int64_t low = view.offset;
    int64_t high = view.offset;
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      (view.strides[axis] < 0 ? low : high) += view.strides[axis] * (shape[axis] - 1);
    }
    return low >= 0 && high < view.strides[0];
  }

  // Called after the document task `task` has added the steps from `first_step` on.
  void RecordPhases(size_t task, size_t first_step, bool is_packed) {
    if (phase_starts_.empty() || (is_packed && phase_starts_.back() != task)) {
      phase_starts_.push_back(task);
    }
    for (size_t i = first_step; i < schedule_.document_steps.size(); ++i) {
      schedule_.document_steps[i].is_packed = is_packed;
    }
    const bool ends_prologue =
        context_.token_extent &&
        std::ranges::contains(task_->match.results, context_.token_extent->length) &&
        GetReadView(context_.token_extent->length).offset == 0;
    if (ends_prologue) {
      packing_ = {{GetReadView(context_.token_extent->length), 1, 0, context_.token_bound},
                  schedule_.document_steps.size()};
    }
    if (is_packed || ends_prologue) phase_starts_.push_back(task + 1);
  }

  // A view that repeats the cells of its source, such as a band matrix, stores only the source.
  View AddConstantNode(NodeId id, CellType cell) {
    const Node& node = graph()[id];
    const auto* view_op = node.As<StridedViewOp>();
    const bool is_repeated =
        view_op != nullptr && graph()[node.operands[0].node].size() < node.size();
    const Array cells = GetConstant(is_repeated ? node.operands[0].node : id);
    View view = AddConstant(cells.cell() == cell ? cells : cells.ConvertTo(cell));
    if (!is_repeated) return view;
    if (!IsRowMajor(view, cells.shape())) view = AddConstant(cells.ConvertTo(cell));
    view.offset += view_op->offset;
    view.strides = view_op->strides;
    return view;
  }

  // Applies the StridedViewOp `node` to the view of its operand. The operand is first copied if its
  // layout cannot express the result.
  View MakeStridedView(const Node& node) {
    const auto& view_op = *node.As<StridedViewOp>();
    const Shape& shape = graph()[node.operands[0].node].shape;
    View source = GetReadView(node.operands[0].node);
    if (!IsRowMajor(source, shape)) {
      if (const auto indexes = DelinearizeIndexes(view_op, node.shape, shape)) {
        const Strides layout = std::exchange(source.strides, Strides(node.rank()));
        for (size_t i = 0; i < layout.size(); ++i) {
          source.offset += (*indexes)[i].start * layout[i];
          for (int axis = 0; axis < node.rank(); ++axis) {
            source.strides[axis] += (*indexes)[i].steps[axis] * layout[i];
          }
        }
        return source;
      }
      source = ReadRowMajor(node.operands[0].node, source.cell);
    }
    source.offset += view_op.offset;
    source.strides = view_op.strides;
    return source;
  }

  const PlanningContext& context_;
  std::span<const Task> tasks_;
  Schedule& schedule_;
  int64_t weight_bytes_;
  BufferTable buffer_table_;
  BufferAssignment assignment_;
  ConstantPool constants_;
  StepList steps_;
  const Task* task_ = nullptr;
  std::optional<Schedule::Packing> packing_;  // Set once the token extent has been computed.
  std::vector<size_t> phase_starts_;          // See BufferTable::SeparateDocuments().
};

}  // namespace

void BuildSteps(const PlanningContext& context, std::span<const Task> tasks,
                ConstantEvaluator& constants, WeightCache* cache, int64_t weight_bytes,
                Schedule& schedule) {
  ScheduleBuilder(context, tasks, constants, cache, weight_bytes, schedule).Build();
}

}  // namespace oi
