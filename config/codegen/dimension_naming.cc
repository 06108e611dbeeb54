#include "config/codegen/dimension_naming.h"

#include <algorithm>
#include <variant>

#include "absl/strings/str_cat.h"
#include "expression/builder.h"
#include "expression/dimension_solver.h"

namespace oi::codegen {
namespace {

int GetLoopRank(const Node& node) { return node.rank() + static_cast<int>(node.reduced.size()); }

// Whether a node kind has no preferred dimension order of its own.
struct OrderIndependenceVisitor {
  bool operator()(const InputOp&) const { return false; }
  bool operator()(const ConstantOp&) const { return false; }
  bool operator()(const ElementwiseOp&) const { return true; }
  bool operator()(const ReduceOp&) const { return true; }
  bool operator()(const ContractOp&) const { return false; }
  bool operator()(const StridedViewOp&) const { return false; }
  bool operator()(const GatherOp&) const { return false; }
  bool operator()(const ConcatOp&) const { return false; }
  bool operator()(const SortRankOp&) const { return true; }
  bool operator()(const ForestOp&) const { return false; }
};

// Whether `node` can adopt the dimension order of one of its operands.
bool CanInheritOperandOrder(const Graph& graph, const Node& node) {
  if (!std::visit(OrderIndependenceVisitor(), node.op)) return false;
  return std::ranges::any_of(node.operands, [&](const Operand& operand) {
    return operand.axes.size() == GetLoopRank(node) &&
           graph[operand.node].As<ConstantOp>() == nullptr;
  });
}

void AddOrderConstraints(const Graph& graph, const Node& node, int32_t first_variable,
                         DimensionSolver& solver) {
  if (CanInheritOperandOrder(graph, node)) return;
  // If the names sort in the node's axis order, a later reshape moves no cells.
  for (int a = 0; a < node.rank(); ++a) {
    for (int b = a + 1; b < node.rank(); ++b)
      solver.AddOrderConstraint(first_variable + a, first_variable + b);
  }
  if (node.As<ContractOp>() == nullptr) return;
  const ContractionAxes axes = ClassifyContractionAxes(node);
  if (axes.rows.empty() || axes.columns.empty()) return;
  for (const int batch : axes.batch) {
    for (const int reduced : axes.reduced)
      solver.AddOrderConstraint(first_variable + batch, first_variable + reduced);
  }
}

void AddPortNameHints(const Shape& shape, int32_t first_variable, DimensionSolver& solver) {
  for (int axis = 0; axis < std::min<int>(std::ssize(shape), 10); ++axis) {
    if (shape[axis] > 1) solver.AddNameHint(first_variable++, axis);
  }
}

}  // namespace

DimensionNaming::DimensionNaming(const Program& program, const std::vector<NodeId>& order)
    : graph_(program.graph), first_variables_(graph_.size(), -1) {
  DimensionSolver solver;
  for (const NodeId id : order) {
    const Node& node = graph_[id];
    if (node.As<ConstantOp>() != nullptr) continue;
    const int32_t first_variable = first_variables_[id] =
        solver.AddDistinctVariables(GetLoopRank(node));
    AddOrderConstraints(graph_, node, first_variable, solver);
    if (const auto* input = node.As<InputOp>()) {
      AddPortNameHints(program.inputs[input->index].port.shape, first_variable, solver);
    }
    const std::optional<SliceView> slice = MatchSliceView(graph_, node);
    for (const Operand& operand : node.operands) {
      const Axes& axes = slice ? slice->axes : operand.axes;
      const Node& source = graph_[operand.node];
      // An operand of an earlier stage is renamed once for all documents.
      const int64_t weight = source.stage < node.stage ? 1 : source.size();
      for (int dimension = 0; dimension < source.rank(); ++dimension) {
        if (first_variables_[operand.node] < 0 || axes[dimension] == Operand::kIndexed) continue;
        solver.AddAffinity(first_variables_[operand.node] + dimension,
                           first_variable + axes[dimension], weight);
      }
    }
  }
  for (const Program::Output& output : program.outputs) {
    if (output.node == kNoNode || first_variables_[output.node] < 0) continue;
    AddPortNameHints(output.port.shape, first_variables_[output.node], solver);
  }
  name_indexes_ = solver.Solve();
}

DimensionNames DimensionNaming::GetLoopNames(NodeId id) const {
  DimensionNames names;
  for (int axis = 0; axis < GetLoopRank(graph_[id]); ++axis) {
    names.push_back(DimensionSolver::FormatName(name_indexes_[first_variables_[id] + axis]));
  }
  return names;
}

ContractionAxes ClassifyContractionAxes(const Node& node) {
  ContractionAxes axes{.reduced = MakeAxisRange(node.rank(), GetLoopRank(node))};
  for (int axis = 0; axis < node.rank(); ++axis) {
    const bool in_first = std::ranges::contains(node.operands[0].axes, axis);
    const bool in_second = std::ranges::contains(node.operands[1].axes, axis);
    (in_first && in_second ? axes.batch : in_first ? axes.rows : axes.columns).push_back(axis);
  }
  return axes;
}

std::optional<SliceView> MatchSliceView(const Graph& graph, const Node& node) {
  const auto* op = node.As<StridedViewOp>();
  if (op == nullptr) return std::nullopt;
  const Shape& source = graph[node.operands[0].node].shape;
  const auto indexes = DelinearizeIndexes(*op, node.shape, source);
  if (!indexes) return std::nullopt;
  SliceView slice;
  std::vector<bool> is_mapped(node.rank());
  for (size_t dimension = 0; dimension < source.size(); ++dimension) {
    const auto& [start, steps] = (*indexes)[dimension];
    int mapped_axis = Operand::kIndexed;
    for (int axis = 0; axis < node.rank(); ++axis) {
      if (steps[axis] == 0) continue;
      if (steps[axis] != 1 || node.shape[axis] != source[dimension] || is_mapped[axis]) return {};
      is_mapped[axis] = true;
      mapped_axis = axis;
    }
    slice.axes.push_back(mapped_axis);
    slice.indexes.push_back(start);
  }
  if (std::ranges::contains(is_mapped, false)) return std::nullopt;
  return slice;
}

DimensionNames GetDimensionNames(const TensorType& type) {
  DimensionNames names;
  for (const Dimension& dimension : type.dimensions()) names.push_back(dimension.name);
  return names;
}

DimensionNames GetPortDimensionNames(const Shape& shape) {
  DimensionNames names;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) names.push_back(absl::StrCat("d", axis));
  }
  return names;
}

}  // namespace oi::codegen
