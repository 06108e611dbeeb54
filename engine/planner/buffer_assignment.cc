#include "engine/planner/buffer_assignment.h"

#include "engine/steps/io_steps.h"

namespace oi {
namespace {

bool IsReshape(const Graph& graph, const Node& node) {
  const auto* view_op = node.As<StridedViewOp>();
  return view_op != nullptr && graph[node.operands[0].node].size() == node.size() &&
         view_op->strides == ComputeRowMajorStrides(node.shape);
}

}  // namespace

BufferAssignment::BufferAssignment(const Program& program, std::span<const Task> tasks,
                                   int64_t block_size, BufferTable& buffer_table)
    : graph_(program.graph),
      block_size_(block_size),
      buffer_table_(buffer_table),
      producers_(graph_.size()),
      views_(graph_.size()) {
  for (const Task& task : tasks) {
    for (const NodeId id : task.match.results) producers_[id] = &task;
  }
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    if (program.inputs[i].node != kNoNode)
      views_[program.inputs[i].node] = GetInPlaceInputView(program, i);
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const NodeId id = program.outputs[i].node;
    if (id == kNoNode) continue;
    if (const auto view = GetInPlaceOutputView(program, i))
      TryAssignView(id, *view, Stage::kDocument);
  }
  for (size_t i = tasks.size(); i-- > 0;) {
    const KernelMatch& match = tasks[i].match;
    if (match.results.size() == 1 && match.intermediates.empty() &&
        graph_[match.results[0]].As<ConcatOp>() != nullptr) {
      AssignConcatSlices(match.results[0]);
    }
  }
}

void BufferAssignment::AssignConcatSlices(NodeId concat) {
  const Node& node = graph_[concat];
  const auto& op = *node.As<ConcatOp>();
  const View result = GetOrAllocateView(concat);
  int64_t start = 0;
  for (size_t i = 0; i < node.operands.size(); start += op.sizes[i++]) {
    const Operand& operand = node.operands[i];
    if (graph_[operand.node].size() != node.size() / node.shape[op.axis] * op.sizes[i]) continue;
    View slice{result.buffer, result.cell, result.offset + start * result.strides[op.axis],
               result.document_stride};
    for (const int axis : operand.axes) slice.strides.push_back(result.strides[axis]);
    TryAssignView(operand.node, std::move(slice), node.stage);
  }
}

void BufferAssignment::TryAssignView(NodeId id, View view, Stage stage) {
  const auto is_view = [&] { return producers_[id] != nullptr && !producers_[id]->match.build; };
  while (is_view() && IsReshape(graph_, graph_[id]) && IsRowMajor(view, graph_[id].shape)) {
    id = graph_[id].operands[0].node;
    view.strides = ComputeRowMajorStrides(graph_[id].shape);
  }
  const Node& node = graph_[id];
  if (views_[id] || producers_[id] == nullptr || is_view() || node.stage != stage ||
      DecayCellType(node.cell) != view.cell) {
    return;
  }
  if (IsRowMajor(view, node.shape) ||
      (producers_[id]->match.allows_strided_results && view.strides.back() == 1)) {
    views_[id] = std::move(view);
  }
}

View BufferAssignment::Allocate(const Shape& shape, CellType cell, Stage stage) {
  const int64_t cells = CountCells(shape);
  const bool per_document = stage == Stage::kDocument;
  const size_t bytes = cells * GetCellBytes(cell) * (per_document ? block_size_ : 1);
  return {buffer_table_.Allocate(bytes, stage), cell, 0, per_document ? cells : 0,
          ComputeRowMajorStrides(shape)};
}

const View& BufferAssignment::GetOrAllocateView(NodeId id) {
  const Node& node = graph_[id];
  if (!views_[id]) views_[id] = Allocate(node.shape, DecayCellType(node.cell), node.stage);
  return *views_[id];
}

}  // namespace oi
