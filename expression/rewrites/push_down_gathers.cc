// Moves a gather of one row (such as a decoder's last unpadded token) through its producers, so
// that they compute only that row. It is PushDownSlices for an index that is known only at run
// time.
//
//   Before: relu(x . w + b)[i]
//   After:  relu(x[i] . w + b)
#include <algorithm>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

// Selects one index along one dimension of a node.
struct RowSelector {
  int dimension;
  NodeId index;
  bool from_end;

  bool operator==(const RowSelector&) const = default;
};

// A node restricted to one index along a dimension. `operand_dimensions[i]` is the dimension of
// operand i that maps to it, if any; the restricted node expects size 1 there.
struct SingleRowNode {
  Node node;
  std::vector<std::optional<int>> operand_dimensions;
};

// Requires that `dimension` of the view maps to one dimension of `source`, and that each row of the
// view reads only the corresponding row of `source`.
std::optional<SingleRowNode> RestrictViewToRow(const Shape& source, Node row, int dimension) {
  const int64_t size = std::exchange(row.shape[dimension], 1);
  auto& view = std::get<StridedViewOp>(row.op);
  const int64_t stride = std::exchange(view.strides[dimension], 0);
  const Strides source_strides = ComputeRowMajorStrides(source);
  const auto source_dimension =
      static_cast<int>(std::ranges::find(source_strides, stride) - source_strides.begin());
  if (source_dimension == source.size() || source[source_dimension] != size) return std::nullopt;

  const int64_t block_size = stride * size;
  AffineIndex index_in_row{view.offset % block_size, view.strides};
  view.offset = view.offset / block_size * stride + index_in_row.start;
  for (size_t axis = 0; axis < row.shape.size(); ++axis) {
    if (view.strides[axis] % block_size != 0) continue;
    view.strides[axis] /= size;
    index_in_row.steps[axis] = 0;
  }
  const auto [low, high] = ComputeIndexBounds(index_in_row, row.shape);
  if (low < 0 || high >= stride) return std::nullopt;
  return SingleRowNode{std::move(row), {source_dimension}};
}

// For a node whose operands are addressed along `dimension` only through their axis maps.
SingleRowNode RestrictLoopAxis(const Node& node, int dimension) {
  SingleRowNode row{node};
  row.node.shape[dimension] = 1;
  for (const Operand& operand : node.operands) {
    const auto found = std::ranges::find(operand.axes, dimension);
    row.operand_dimensions.emplace_back();
    if (found != operand.axes.end()) row.operand_dimensions.back() = found - operand.axes.begin();
  }
  return row;
}

// Restricts `node` to one index along `dimension`, or returns nullopt if that is not possible.
struct RestrictToRowVisitor {
  using Result = std::optional<SingleRowNode>;

  Result operator()(const InputOp&) const { return std::nullopt; }
  Result operator()(const ConstantOp&) const { return std::nullopt; }
  Result operator()(const ElementwiseOp&) const { return RestrictLoopAxis(node, dimension); }
  Result operator()(const ReduceOp&) const { return RestrictLoopAxis(node, dimension); }
  Result operator()(const ContractOp&) const { return RestrictLoopAxis(node, dimension); }
  Result operator()(const StridedViewOp&) const {
    return RestrictViewToRow(graph[node.operands[0].node].shape, node, dimension);
  }
  Result operator()(const GatherOp&) const { return RestrictLoopAxis(node, dimension); }
  Result operator()(const ConcatOp& op) const {
    if (op.axis == dimension) return std::nullopt;
    return RestrictLoopAxis(node, dimension);
  }
  Result operator()(const SortRankOp& op) const {
    if (op.axis == dimension) return std::nullopt;
    return RestrictLoopAxis(node, dimension);
  }
  Result operator()(const ForestOp&) const { return std::nullopt; }

  const Graph& graph;
  const Node& node;
  int dimension;
};

class GatherPusher {
 public:
  GatherPusher(Program& program, const Rewriter& rewriter)
      : graph_(program.graph), rewriter_(rewriter) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const std::optional<RowSelector> selector = MatchRowGather(graph_[id]))
        row_gathers_[id] = *selector;
    }
    if (row_gathers_.empty()) return;
    for (const NodeId root : program.GetRoots()) RequestRow(root, std::nullopt);
    for (NodeId id = graph_.size(); id-- > 0;) PropagateRequest(id);
  }

  // A restricted node is built when its gather is visited, since only then is the index available.
  std::optional<Expr> BuildReplacement(NodeId id) {
    if (row_nodes_.contains(id)) return std::nullopt;
    const Node& node = graph_[id];
    if (!row_gathers_.contains(id) || !row_nodes_.contains(node.operands[0].node))
      return rewriter_.RebuildIfNeeded(id);
    const Operand& table = node.operands[0];
    BuildRows(table.node);
    return Squeeze(AlignToLoopAxes(row_values_.at(table.node), table, node.shape), {0});
  }

 private:
  std::optional<RowSelector> MatchRowGather(const Node& node) const {
    const auto* gather = node.As<GatherOp>();
    if (gather == nullptr || node.operands.size() != 2 || !node.operands[1].axes.empty())
      return std::nullopt;
    const Node& table = graph_[node.operands[0].node];
    const Axes& axes = node.operands[0].axes;
    const auto dimension =
        static_cast<int>(std::ranges::find(axes, Operand::kIndexed) - axes.begin());
    const NodeId index = node.operands[1].node;
    // An out-of-bounds index must yield 0, not the producers' result for a row of zeros.
    if (table.operands.empty() ||
        !rewriter_.IsValidIndex({graph_, index}, table.shape[dimension], gather->from_end)) {
      return std::nullopt;
    }
    return RowSelector{dimension, index, gather->from_end};
  }

  // Records that a user reads the row `selector` of node `id`. nullopt requests the full node.
  void RequestRow(NodeId id, const std::optional<RowSelector>& selector) {
    std::optional<RowSelector>& request = requests_.emplace(id, selector).first->second;
    if (request != selector) request.reset();
  }

  void PropagateRequest(NodeId id) {
    const Node& node = graph_[id];
    const std::optional<RowSelector> selector = requests_[id];
    // A node of an earlier stage than the index is cheaper to compute in full, once.
    const bool is_profitable = selector && node.stage >= graph_[selector->index].stage;
    const std::optional<SingleRowNode> row =
        is_profitable ? std::visit(RestrictToRowVisitor{graph_, node, selector->dimension}, node.op)
                      : std::nullopt;
    if (row) row_nodes_[id] = *row;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      std::optional<RowSelector> operand_selector;
      if (row && row->operand_dimensions[i])
        operand_selector = {*row->operand_dimensions[i], selector->index, selector->from_end};
      if (!row && i == 0 && row_gathers_.contains(id)) operand_selector = row_gathers_.at(id);
      RequestRow(node.operands[i].node, operand_selector);
    }
  }

  void BuildRows(NodeId root) {
    std::vector<NodeId> worklist;
    const auto enqueue = [&](NodeId id) {
      if (row_nodes_.contains(id) && row_values_.try_emplace(id).second) worklist.push_back(id);
    };
    enqueue(root);
    for (size_t next = 0; next < worklist.size(); ++next) {
      for (const Operand& operand : graph_[worklist[next]].operands) enqueue(operand.node);
    }
    std::ranges::sort(worklist);
    for (const NodeId id : worklist) {
      const auto& [node, operand_dimensions] = row_nodes_.at(id);
      graph_.origin_tracker().set_current(node.origin);
      std::vector<Expr> operands;
      for (size_t i = 0; i < operand_dimensions.size(); ++i)
        operands.push_back(
            GetOperandRow(node.operands[i].node, operand_dimensions[i], *requests_.at(id)));
      InheritName({graph_, id}, row_values_[id] = RebuildNode(graph_, node, operands));
    }
  }

  Expr GetOperandRow(NodeId id, std::optional<int> dimension, const RowSelector& selector) const {
    if (row_values_.contains(id)) return row_values_.at(id);
    const Expr full_value = rewriter_.GetCurrentValue(id);
    if (!dimension) return full_value;
    const Expr index = rewriter_.GetCurrentValue(selector.index);
    return Unsqueeze(Gather(MoveAxis(full_value, *dimension, 0), {index}, selector.from_end),
                     {*dimension});
  }

  Graph& graph_;
  const Rewriter& rewriter_;
  absl::flat_hash_map<NodeId, RowSelector> row_gathers_;
  // The row that all users of a node request, or nullopt if the full node is required.
  absl::flat_hash_map<NodeId, std::optional<RowSelector>> requests_;
  absl::flat_hash_map<NodeId, SingleRowNode> row_nodes_;  // The nodes to restrict to one row.
  absl::flat_hash_map<NodeId, Expr> row_values_;          // Their results, once built.
};

}  // namespace

void PushDownGathers(Program& program) {
  Rewriter rewriter(program);
  GatherPusher pusher(program, rewriter);
  rewriter.ReplaceNodes([&](NodeId id) { return pusher.BuildReplacement(id); });
}

}  // namespace oi::rewrites
