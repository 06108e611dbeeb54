#include "expression/input_ranges.h"

#include <algorithm>

namespace oi {
namespace {

void NarrowRange(ValueRange& range, double low, double high) {
  range.low = std::max(range.low, low);
  range.high = std::min(range.high, high);
}

// Returns the range of operand `index` for which the result of `node` is in `result`.
ValueRange InvertElementwise(const Graph& graph, const Node& node, size_t index,
                             const ValueRange& result) {
  using enum ScalarOp;
  if (node.Is(kCast)) return result;
  if (node.Is(kNeg)) return {-result.high, -result.low};
  if (node.Is(kAbs)) return {result.low > 0 ? result.low : -result.high, result.high};
  if (node.operands.size() == 1 || (node.Is(kSelect) && index == 0)) return {};

  const Node& other = graph[node.operands[node.Is(kSelect) ? 3 - index : 1 - index].node];
  const double low = other.range.low;
  const double high = other.range.high;
  if (other.stage != Stage::kConstant || !other.range.IsFinite()) return {};
  if (node.Is(kSelect)) return result;
  if (node.Is(kAdd)) return {result.low - low, result.high - high};
  if (node.Is(kSub) && index == 0) return {result.low + high, result.high + low};
  if (node.Is(kSub)) return {high - result.high, low - result.low};
  if (node.Is(kMul) && low > 0) {
    return {std::max(result.low / low, result.low / high),
            std::min(result.high / low, result.high / high)};
  }
  return {};
}

}  // namespace

std::vector<ValueRange> InferCheckedInputRanges(const Program& program) {
  const Graph& graph = program.graph;
  std::vector<ValueRange> ranges(graph.size());
  for (const Program::Check& check : program.checks) {
    if (check.node != kNoNode) NarrowRange(ranges[check.node], check.bounds.low, check.bounds.high);
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const bool is_copied = node.As<StridedViewOp>() != nullptr ||
                             node.As<ConcatOp>() != nullptr ||
                             (node.As<GatherOp>() != nullptr && i == 0);
      ValueRange range = is_copied ? ranges[id] : ValueRange{};
      if (node.As<ElementwiseOp>() != nullptr)
        range = InvertElementwise(graph, node, i, ranges[id]);
      NarrowRange(ranges[node.operands[i].node], range.low, range.high);
    }
  }
  std::vector<ValueRange> input_ranges;
  for (const Program::Input& input : program.inputs) {
    ValueRange& range = input_ranges.emplace_back(InferRange(input.port.element));
    if (input.node != kNoNode) NarrowRange(range, ranges[input.node].low, ranges[input.node].high);
  }
  return input_ranges;
}

}  // namespace oi
