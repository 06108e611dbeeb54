#include "engine/steps/join/join_pattern.h"

#include <algorithm>

#include "expression/axis_map.h"
#include "expression/patterns.h"

namespace oi {
namespace {

using enum ScalarOp;

// Comparing a probe with fewer keys in vectors is faster than a lookup.
constexpr int64_t kMinKeyCount = 48;

// Bounds the matcher's recursion: each condition and each conjunction or select is one node.
constexpr size_t kMaxIntermediateCount = 3 * JoinPattern::kMaxConditionCount;

class JoinMatcher {
 public:
  JoinMatcher(const Graph& graph, const Node& root)
      : graph_(graph),
        root_(root),
        aggregator_(RemoveNanPropagation(root.As<ReduceOp>()->aggregator)),
        identity_(GetReductionIdentity(aggregator_)),
        pattern_{root.As<ReduceOp>()->aggregator, root.GetLoopShape()} {}

  std::optional<JoinPattern> MatchPattern() {
    if (!MatchTerm(root_.operands[0], /*is_masked=*/false)) return std::nullopt;
    const auto has_key_axis = [&](const Operand& x) { return HasAxis(x, pattern_.key_axis); };
    if (pattern_.keys.size() + pattern_.filters.size() > JoinPattern::kMaxConditionCount ||
        std::ranges::any_of(pattern_.filters, has_key_axis)) {
      return std::nullopt;
    }
    return pattern_;
  }

 private:
  // `is_masked` is true inside a select that replaces some terms by the identity.
  bool MatchTerm(const Operand& term, bool is_masked) {
    const Node& node = graph_[term.node];
    if (!node.Is(kSelect) || IsTooLarge()) {
      AddConditions(term);
      return !pattern_.keys.empty() &&
             IsValidFill({0, 0, true, false}, {1, 1, true, false}, is_masked);
    }
    const std::vector<Operand> operands = ComposeOperands(graph_, term);
    const auto is_rounded = [&](const Operand& x) {
      const CellType cell = graph_[x.node].cell;
      return PromoteCellTypes(cell, node.cell) != node.cell ||
             PromoteCellTypes(cell, root_.cell) != root_.cell;
    };
    if (is_rounded(operands[1]) || is_rounded(operands[2])) return false;
    pattern_.intermediates.push_back(term.node);
    AddConditions(operands[0]);
    const Node& fill = graph_[operands[2].node];
    if (pattern_.keys.empty()) {
      return MatchScalarConstant(fill) == identity_ && MatchTerm(operands[1], /*is_masked=*/true);
    }
    pattern_.value = operands[1];
    pattern_.fill = operands[2];
    return std::ranges::all_of(operands[2].axes, [&](int axis) { return axis < root_.rank(); }) &&
           IsValidFill(fill.range, graph_[operands[1].node].range, is_masked);
  }

  bool IsValidFill(const ValueRange& fill, const ValueRange& value, bool is_masked) const {
    if (fill.IsWithin(identity_, identity_)) return true;
    if (is_masked || fill.maybe_nan || value.maybe_nan) return false;
    return (aggregator_ == Aggregator::kMax && fill.high <= value.low) ||
           (aggregator_ == Aggregator::kMin && fill.low >= value.high);
  }

  // Splits the conjunction `condition` into key comparisons and filters.
  void AddConditions(const Operand& condition) {
    const Node& node = graph_[condition.node];
    if (node.Is(kAnd) && !IsTooLarge()) {
      pattern_.intermediates.push_back(condition.node);
      for (const Operand& operand : ComposeOperands(graph_, condition)) AddConditions(operand);
    } else if (!node.Is(kEqual) || !TryAddKey(condition)) {
      pattern_.filters.push_back(condition);
    }
  }

  bool TryAddKey(const Operand& comparison) {
    const std::vector<Operand> operands = ComposeOperands(graph_, comparison);
    const size_t key_index = graph_[operands[0].node].stage == Stage::kConstant ? 0 : 1;
    const Operand& key = operands[key_index];
    const Operand& probe = operands[1 - key_index];
    const int64_t key_count = graph_[key.node].size();
    if (graph_[key.node].stage != Stage::kConstant || key.axes.size() != 1 ||
        key_count < kMinKeyCount || key_count > INT32_MAX || HasAxis(probe, key.axes[0]) ||
        (!pattern_.keys.empty() && key.axes[0] != pattern_.key_axis)) {
      return false;
    }
    pattern_.key_axis = key.axes[0];
    pattern_.keys.push_back(key.node);
    pattern_.probes.push_back(probe);
    pattern_.intermediates.push_back(comparison.node);
    return true;
  }

  bool IsTooLarge() const { return pattern_.intermediates.size() >= kMaxIntermediateCount; }

  const Graph& graph_;
  const Node& root_;
  Aggregator aggregator_;
  double identity_;
  JoinPattern pattern_;
};

std::optional<JoinPattern> MatchReductionJoin(const Graph& graph, const Node& node) {
  const auto* reduce = node.As<ReduceOp>();
  if (reduce == nullptr || reduce->aggregator == Aggregator::kAvg ||
      reduce->aggregator == Aggregator::kMedian) {
    return std::nullopt;
  }
  return JoinMatcher(graph, node).MatchPattern();
}

std::optional<JoinPattern> MatchScatter(const Graph& graph, const Node& node) {
  const Operand& table = node.operands[0];
  const Operand& index = node.operands[1];
  const auto* concat = graph[table.node].As<ConcatOp>();
  if (node.operands.size() != 2 || concat == nullptr || concat->sizes.size() != 2 ||
      table.axes[concat->axis] != Operand::kIndexed) {
    return std::nullopt;
  }
  const Node& maximum = graph[index.node];
  std::optional<JoinPattern> join = MatchReductionJoin(graph, maximum);
  if (!join || join->aggregator != Aggregator::kMax || !join->value || !join->fill ||
      join->key_axis >= maximum.rank() || maximum.reduced != Shape{concat->sizes[1]} ||
      maximum.shape[join->key_axis] != concat->sizes[0] ||
      join->fill->axes != Axes{join->key_axis} || !IsIotaConstant(graph[join->fill->node], 0) ||
      join->value->axes != Axes{maximum.rank()} ||
      !IsIotaConstant(graph[join->value->node], concat->sizes[0]) ||
      HasAxis(table, index.axes[join->key_axis])) {
    return std::nullopt;
  }
  const auto get_part = [&](size_t part, int axis) {
    Operand indexed_table = table;
    indexed_table.axes[concat->axis] = axis;
    return ComposeOperand(indexed_table, graph[table.node].operands[part]);
  };
  join->aggregator.reset();
  join->loop_shape = node.shape;
  join->loop_shape.push_back(concat->sizes[1]);
  join->key_axis = index.axes[join->key_axis];
  for (auto* conditions : {&join->probes, &join->filters}) {
    for (Operand& operand : *conditions) operand = ComposeOperand(index, operand, node.rank());
  }
  join->fill = get_part(0, join->key_axis);
  join->value = get_part(1, node.rank());
  join->intermediates.insert(join->intermediates.end(), {index.node, table.node});
  return join;
}

}  // namespace

std::optional<JoinPattern> MatchJoin(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.stage == Stage::kConstant || node.cell != DecayCellType(node.cell)) return std::nullopt;
  return node.As<GatherOp>() != nullptr ? MatchScatter(graph, node)
                                        : MatchReductionJoin(graph, node);
}

}  // namespace oi
