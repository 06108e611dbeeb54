// Applies row-wise operations to a small constant table, instead of to the rows gathered from it.
//
//   Before: normalize(table[ids])
//   After:  normalize(table)[ids]
//
// An out-of-bounds index would yield 0 instead of f(0), so the indexes must be bounded or checked.
#include <algorithm>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

// Precomputation adds to the load time. These bound its work for a program, for one table, and
// relative to the work saved for each document.
constexpr int64_t kMaxTotalWork = 1 << 21;
constexpr int64_t kMaxWorkPerTable = 1 << 18;
constexpr int64_t kMaxTableRowsPerGatheredRow = 64;

// A node in which each row is a function of one gathered row and of constants.
struct RowWiseNode {
  NodeId gather;
  Axes row_axes;  // Maps each dimension of the gather's index to an axis of the node.

  bool operator==(const RowWiseNode&) const = default;
};

class TablePrecomputer {
 public:
  TablePrecomputer(Program& program, const Rewriter& rewriter)
      : graph_(program.graph), rewriter_(rewriter) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const auto found = graph_[id].As<GatherOp>() != nullptr ? MatchTableGather(id)
                                                                  : MatchRowWiseOp(graph_[id])) {
        row_wise_nodes_[id] = *found;
        continue;
      }
      for (const Operand& operand : graph_[id].operands) RecordResult(operand.node);
    }
    for (const NodeId root : program.GetRoots()) RecordResult(root);
  }

  std::optional<Expr> BuildReplacement(NodeId id) {
    const auto found = row_wise_nodes_.find(id);
    if (found == row_wise_nodes_.end()) return std::nullopt;
    const auto& [gather, row_axes] = found->second;
    // Several results would need several tables and gathers.
    const NodeId result = result_by_gather_[gather];
    if (result == kNoNode || result == gather) return std::nullopt;
    const Expr table = id == gather ? BuildSourceTable(gather, row_axes)
                                    : ApplyToTable(graph_[id], row_axes, gather);
    tables_[id] = table;
    if (id != result) return std::nullopt;

    InheritName({graph_, graph_[gather].operands[0].node}, table);
    const NodeId index = graph_[gather].operands[1].node;
    return Gather(
        Unsqueeze(MoveAxis(table, row_axes[0], 0), {row_axes[0] + 1}),
        {AlignToLoopAxes(rewriter_.GetCurrentValue(index), {index, row_axes}, graph_[id].shape)},
        graph_[gather].As<GatherOp>()->from_end);
  }

 private:
  int64_t CountTableRows(NodeId gather) const {
    const Operand& table = graph_[gather].operands[0];
    return graph_[table.node]
        .shape[std::ranges::find(table.axes, Operand::kIndexed) - table.axes.begin()];
  }

  int64_t CountGatheredRows(NodeId gather) const {
    return graph_[graph_[gather].operands[1].node].size();
  }

  static bool VariesAlong(const Operand& operand, const Axes& row_axes) {
    return std::ranges::find_first_of(operand.axes, row_axes) != operand.axes.end();
  }

  std::optional<RowWiseNode> MatchTableGather(NodeId id) const {
    const Node& node = graph_[id];
    const Operand& index = node.operands[1];
    if (node.stage != Stage::kDocument || node.operands.size() != 2 || index.axes.empty() ||
        graph_[node.operands[0].node].As<ConstantOp>() == nullptr ||
        VariesAlong(node.operands[0], index.axes) ||
        CountTableRows(id) > kMaxTableRowsPerGatheredRow * CountGatheredRows(id) ||
        !rewriter_.IsValidIndex({graph_, index.node}, CountTableRows(id),
                                node.As<GatherOp>()->from_end)) {
      return std::nullopt;
    }
    return RowWiseNode{id, index.axes};
  }

  std::optional<RowWiseNode> MatchRowWiseOp(const Node& node) {
    if (node.As<ElementwiseOp>() == nullptr && node.As<ReduceOp>() == nullptr &&
        node.As<ContractOp>() == nullptr) {
      return std::nullopt;
    }
    std::optional<RowWiseNode> common;
    for (const Operand& operand : node.operands) {
      if (graph_[operand.node].stage == Stage::kConstant) continue;
      const auto found = row_wise_nodes_.find(operand.node);
      if (found == row_wise_nodes_.end()) return std::nullopt;
      RowWiseNode candidate = found->second;
      for (int& axis : candidate.row_axes) axis = operand.axes[axis];
      if (std::ranges::max(candidate.row_axes) >= node.rank() || (common && common != candidate))
        return std::nullopt;
      common = std::move(candidate);
    }
    // Rows that are wider than the gathered ones are faster to compute than to load.
    if (!common || node.size() > graph_[common->gather].size()) return std::nullopt;
    for (const Operand& operand : node.operands) {
      if (graph_[operand.node].stage == Stage::kConstant && VariesAlong(operand, common->row_axes))
        return std::nullopt;
    }
    const int64_t work_per_row =
        CountCells(node.GetLoopShape()) / CountGatheredRows(common->gather);
    int64_t& work = work_by_gather_[common->gather];
    const int64_t row_count = CountTableRows(common->gather);
    if (work_per_row > std::min(kMaxWorkPerTable - work, kMaxTotalWork - total_work_) / row_count)
      return std::nullopt;
    work += work_per_row * row_count;
    total_work_ += work_per_row * row_count;
    return common;
  }

  void RecordResult(NodeId id) {
    const auto found = row_wise_nodes_.find(id);
    if (found == row_wise_nodes_.end()) return;
    NodeId& result = result_by_gather_.emplace(found->second.gather, id).first->second;
    if (result != id) result = kNoNode;
  }

  // Returns `shape` with the table's row count on `row_axes[0]`, and size 1 on the other row axes.
  Shape ComputeTableShape(Shape shape, const Axes& row_axes, NodeId gather) const {
    for (const int axis : row_axes) shape[axis] = 1;
    shape[row_axes[0]] = CountTableRows(gather);
    return shape;
  }

  Expr BuildSourceTable(NodeId gather, const Axes& row_axes) const {
    Operand table = graph_[gather].operands[0];
    std::ranges::replace(table.axes, Operand::kIndexed, row_axes[0]);
    return AlignToLoopAxes({graph_, table.node}, table,
                           ComputeTableShape(graph_[gather].shape, row_axes, gather));
  }

  Expr ApplyToTable(Node node, const Axes& row_axes, NodeId gather) const {
    node.shape = ComputeTableShape(node.shape, row_axes, gather);
    std::vector<Expr> operands;
    for (const Operand& operand : node.operands) {
      const auto table = tables_.find(operand.node);
      operands.push_back(table != tables_.end() ? table->second : Expr(graph_, operand.node));
    }
    return RebuildNode(graph_, node, operands);
  }

  Graph& graph_;
  const Rewriter& rewriter_;
  absl::flat_hash_map<NodeId, RowWiseNode> row_wise_nodes_;
  absl::flat_hash_map<NodeId, Expr> tables_;  // Each row-wise node, evaluated for all table rows.
  absl::flat_hash_map<NodeId, int64_t> work_by_gather_;
  // The only row-wise node that is a root or has other users, or kNoNode if there are several.
  absl::flat_hash_map<NodeId, NodeId> result_by_gather_;
  int64_t total_work_ = 0;
};

}  // namespace

void PrecomputeTables(Program& program) {
  Rewriter rewriter(program);
  TablePrecomputer precomputer(program, rewriter);
  rewriter.ReplaceNodes([&](NodeId id) {
    const std::optional<Expr> gathered = precomputer.BuildReplacement(id);
    return gathered ? gathered : rewriter.RebuildIfNeeded(id);
  });
}

}  // namespace oi::rewrites
