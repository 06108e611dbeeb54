#include "expression/patterns.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "expression/axis_map.h"

namespace oi {
namespace {

// If `reduction` aggregates `input` and is broadcast back along the reduced axes, returns those
// axes in ascending order. Both operands must be indexed by the same loop axes.
std::optional<Axes> MatchBroadcastReduction(const Graph& graph, const Operand& reduction,
                                            Aggregator aggregator, const Operand& input) {
  const Node& node = graph[reduction.node];
  const auto* op = node.As<ReduceOp>();
  if (op == nullptr || RemoveNanPropagation(op->aggregator) != aggregator ||
      node.operands[0].node != input.node) {
    return std::nullopt;
  }
  Axes reduced_axes;
  for (size_t dimension = 0; dimension < input.axes.size(); ++dimension) {
    const int axis = node.operands[0].axes[dimension];
    if (axis >= node.rank()) {
      reduced_axes.push_back(input.axes[dimension]);
    } else if (reduction.axes[axis] != input.axes[dimension]) {
      return std::nullopt;
    }
  }
  std::ranges::sort(reduced_axes);
  return reduced_axes;
}

}  // namespace

std::optional<double> MatchScalarConstant(const Node& node) {
  const auto* constant = node.As<ConstantOp>();
  if (constant == nullptr || node.rank() > 0) return std::nullopt;
  return constant->value.LoadCell(0);
}

bool IsIotaConstant(const Node& node, int64_t first) {
  const auto* constant = node.As<ConstantOp>();
  return constant != nullptr && std::ranges::equal(constant->value.ToDoubles(),
                                                   std::views::iota(first, first + node.size()));
}

bool HasAxis(const Operand& operand, int axis) { return std::ranges::contains(operand.axes, axis); }

std::optional<SoftmaxPattern> MatchSoftmax(const Graph& graph, const Operand& result) {
  const auto get_operand = [&](const Operand& user, size_t index) {
    return ComposeOperand(user, graph[user.node].operands[index]);
  };
  if (!graph[result.node].Is(ScalarOp::kDiv)) return std::nullopt;
  SoftmaxPattern pattern;
  pattern.exp = get_operand(result, 0);
  if (!graph[pattern.exp.node].Is(ScalarOp::kExp)) return std::nullopt;
  pattern.shifted = get_operand(pattern.exp, 0);
  if (!graph[pattern.shifted.node].Is(ScalarOp::kSub)) return std::nullopt;
  pattern.input = get_operand(pattern.shifted, 0);
  pattern.max = get_operand(pattern.shifted, 1);
  pattern.sum = get_operand(result, 1);

  std::optional<Axes> axes =
      MatchBroadcastReduction(graph, pattern.sum, Aggregator::kSum, pattern.exp);
  if (!axes ||
      axes != MatchBroadcastReduction(graph, pattern.max, Aggregator::kMax, pattern.input)) {
    return std::nullopt;
  }
  pattern.reduced_axes = *std::move(axes);
  return pattern;
}

}  // namespace oi
