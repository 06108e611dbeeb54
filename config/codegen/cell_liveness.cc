// Propagates the liveness of single cells backward, through the nodes that preprocess a row of
// features. Any other node reads all cells of its operands.
#include "config/codegen/cell_liveness.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <variant>

namespace oi::codegen {
namespace {

// Bounds the time and memory of the analysis.
constexpr int64_t kMaxTrackedCells = 1 << 20;

// Flags in row-major order, for the nodes that depend on scalar features. Others are entirely live.
using LiveCells = std::map<NodeId, std::vector<bool>>;

bool HasScalarFeatures(const Program::Input& input) {
  return input.node != kNoNode &&
         (!input.binding.columns.empty() || CountCells(input.port.shape) == 1);
}

void MarkAllCells(NodeId id, LiveCells& live) {
  if (const auto flags = live.find(id); flags != live.end())
    flags->second.assign(flags->second.size(), true);
}

// Marks the operand cells that the live cells of `node` read, with one overload for each node kind.
struct LivenessPropagator {
  void operator()(const InputOp&) const {}
  void operator()(const ConstantOp&) const {}
  void operator()(const ReduceOp&) const { MarkOperands(); }
  void operator()(const ContractOp&) const { MarkOperands(); }
  void operator()(const SortRankOp&) const { MarkOperands(); }

  void operator()(const ElementwiseOp&) const {
    ForEachLiveCell([&](const IntList& index) {
      for (const Operand& operand : node.operands) MarkCell(operand, index);
    });
  }

  void operator()(const StridedViewOp& op) const {
    ForEachLiveCell([&](const IntList& index) {
      MarkOffset(node.operands[0].node,
                 std::inner_product(index.begin(), index.end(), op.strides.begin(), op.offset));
    });
  }

  void operator()(const ConcatOp& op) const {
    IntList ends(op.sizes.size());
    std::partial_sum(op.sizes.begin(), op.sizes.end(), ends.begin());
    ForEachLiveCell([&](IntList index) {
      const auto part = std::ranges::upper_bound(ends, index[op.axis]) - ends.begin();
      index[op.axis] -= ends[part] - op.sizes[part];
      MarkCell(node.operands[part], index);
    });
  }

  // Follows a selection of columns, which has constant indexes.
  void operator()(const GatherOp& op) const {
    const Operand& table = node.operands[0];
    const auto* indexes = graph[node.operands.back().node].As<ConstantOp>();
    if (indexes == nullptr || node.operands.size() != 2) return MarkOperands();
    const Strides strides =
        ComputeLoopStrides(node.operands[1], indexes->value.strides(), node.rank());
    const auto indexed = std::ranges::find(table.axes, Operand::kIndexed) - table.axes.begin();
    const auto size = static_cast<double>(graph[table.node].shape[indexed]);
    ForEachLiveCell([&](const IntList& index) {
      double row = indexes->value.LoadCell(
          std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}));
      if (op.from_end && row < 0) row += size;
      if (row > -1 && row < size) MarkCell(table, index, static_cast<int64_t>(row));
    });
  }

  void operator()(const ForestOp& op) const {
    const Operand& row = node.operands[0];
    if (graph[row.node].rank() != 1 || row.axes[0] != Operand::kIndexed) return MarkOperands();
    for (const Forest::Split& split : op.forest->splits) MarkOffset(row.node, split.feature);
  }

  template <typename Visitor>
  void ForEachLiveCell(Visitor visit) const {
    const auto flags = live.find(id);
    if (flags == live.end()) return MarkOperands();
    const Strides strides = ComputeRowMajorStrides(node.shape);
    IntList index(node.rank());
    for (int64_t cell = 0; cell < node.size(); ++cell) {
      if (!flags->second[cell]) continue;
      for (int axis = 0; axis < node.rank(); ++axis)
        index[axis] = cell / strides[axis] % node.shape[axis];
      visit(index);
    }
  }

  // `row` is the index along the operand's kIndexed dimension, if it has one.
  void MarkCell(const Operand& operand, const IntList& index, int64_t row = 0) const {
    int64_t offset = 0;
    for (size_t i = 0; i < operand.axes.size(); ++i) {
      const int axis = operand.axes[i];
      offset =
          offset * graph[operand.node].shape[i] + (axis == Operand::kIndexed ? row : index[axis]);
    }
    MarkOffset(operand.node, offset);
  }

  void MarkOffset(NodeId operand, int64_t offset) const {
    if (const auto flags = live.find(operand); flags != live.end()) flags->second[offset] = true;
  }

  void MarkOperands() const {
    for (const Operand& operand : node.operands) MarkAllCells(operand.node, live);
  }

  const Graph& graph;
  NodeId id;
  const Node& node;
  LiveCells& live;
};

}  // namespace

std::vector<std::vector<bool>> FindUnusedFeatures(const Program& program) {
  const Graph& graph = program.graph;
  const std::vector<NodeId> roots = program.GetRoots();
  const std::vector<NodeId> order = graph.FindReachable(roots);
  LiveCells live;
  for (const Program::Input& input : program.inputs) {
    if (HasScalarFeatures(input)) live[input.node].resize(graph[input.node].size());
  }
  int64_t tracked_cells = 0;
  for (const NodeId id : order) {
    const auto is_tracked = [&](const Operand& operand) { return live.contains(operand.node); };
    if (std::ranges::any_of(graph[id].operands, is_tracked) &&
        (tracked_cells += graph[id].size()) <= kMaxTrackedCells) {
      live[id].resize(graph[id].size());
    }
  }
  for (const NodeId root : roots) MarkAllCells(root, live);
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    std::visit(LivenessPropagator{graph, *id, graph[*id], live}, graph[*id].op);
  }

  std::vector<std::vector<bool>> unused;
  for (const Program::Input& input : program.inputs) {
    std::vector<bool>& flags = unused.emplace_back();
    if (!HasScalarFeatures(input)) continue;
    flags = live.at(input.node);
    flags.flip();
  }
  return unused;
}

}  // namespace oi::codegen
