#include "engine/padding/size_masks.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "expression/axis_map.h"
#include "expression/builder.h"
#include "expression/patterns.h"

namespace oi {
namespace {

using enum ScalarOp;

// Larger terms stay in the length node, so that arithmetic on extents cannot overflow.
constexpr double kMaxExtentTerm = 1 << 24;

// Returns c if `node` is the constant [c, c + 1, ...] for an integer c.
std::optional<int64_t> MatchIota(const Node& node) {
  const auto* constant = node.As<ConstantOp>();
  if (constant == nullptr || node.rank() != 1) return std::nullopt;
  const double first = constant->value.LoadCell(0);
  if (first != std::trunc(first) || std::abs(first) > kMaxExtentTerm) return std::nullopt;
  for (int64_t i = 1; i < node.shape[0]; ++i) {
    if (constant->value.LoadCell(i * constant->value.strides()[0]) !=
        first + static_cast<double>(i)) {
      return std::nullopt;
    }
  }
  return static_cast<int64_t>(first);
}

// Whether `node` is an integer that no cell type of a computation rounds.
bool IsExactSize(const Node& node) {
  return node.range.integral &&
         (node.cell == CellType::kDouble ? node.range.IsWithin(-0x1p50, 0x1p50)
                                         : node.range.IsWithin(1 - 0x1p24, 0x1p24 - 1));
}

// Returns the masks of `operand` along the reduced axes of `node`, outermost first.
std::vector<SizeMask> FindReductionMasks(const Graph& graph, const Node& node, Operand operand,
                                         double identity) {
  std::vector<SizeMask> masks;
  while (const std::optional<SizeMask> mask = MatchSizeMask(graph, operand)) {
    if (mask->axis < node.rank() || mask->fill != identity ||
        std::ranges::contains(masks, mask->axis, &SizeMask::axis)) {
      break;
    }
    masks.push_back(*mask);
    operand = mask->value;
  }
  return masks;
}

// An extent is at least 1, so a size that may be 0 needs its mask. The operand must also keep all
// its axes, and must not become a constant, which the kernels would pack at its static size.
bool CanRemoveMask(const Graph& graph, const Operand& masked, const SizeMask& mask) {
  const Node& value = graph[mask.value.node];
  const CellType cell = graph[masked.node].cell;
  return GetMinLength(graph, mask.extent) >= 1 && mask.value.axes.size() == masked.axes.size() &&
         value.stage != Stage::kConstant && PromoteCellTypes(cell, value.cell) == cell;
}

// A mask prevented the builder from turning a sum of products into a contraction.
void ConvertSumToContraction(const Graph& graph, Node& node) {
  const auto* reduce = node.As<ReduceOp>();
  const Node& product = graph[node.operands[0].node];
  if (reduce == nullptr || reduce->aggregator != Aggregator::kSum || !product.Is(kMul) ||
      product.cell != node.cell) {
    return;
  }
  std::vector<Operand> factors = ComposeOperands(graph, node.operands[0]);
  for (const Operand& factor : factors) {
    const auto is_reduced = [&](int axis) { return axis >= node.rank(); };
    if (graph[factor.node].stage == Stage::kConstant ||
        std::ranges::count_if(factor.axes, is_reduced) != std::ssize(node.reduced)) {
      return;
    }
  }
  node.op = ContractOp{};
  node.operands = std::move(factors);
}

// Removes the size masks from the operands of the reduction `node`, and returns their extents.
AxisExtents RemoveReductionMasks(const Graph& graph, Node& node) {
  const auto* reduce = node.As<ReduceOp>();
  const Aggregator aggregator = reduce != nullptr ? reduce->aggregator : Aggregator::kSum;
  if (aggregator == Aggregator::kAvg || aggregator == Aggregator::kMedian) return {};
  std::vector<std::vector<SizeMask>> masks;
  for (const Operand& operand : node.operands) {
    masks.push_back(FindReductionMasks(graph, node, operand, GetReductionIdentity(aggregator)));
  }

  // Zero times NaN is not zero, so both operands of a contraction must have the mask.
  AxisExtents extents(node.GetLoopShape().size());
  for (const SizeMask& mask : masks.front()) {
    const auto other = std::ranges::find(masks.back(), mask.axis, &SizeMask::axis);
    if (other != masks.back().end() && other->extent == mask.extent)
      extents[mask.axis] = mask.extent;
  }
  bool has_removed_mask = false;
  for (size_t i = 0; i < masks.size(); ++i) {
    for (const SizeMask& mask : masks[i]) {
      if (!extents[mask.axis] || !CanRemoveMask(graph, node.operands[i], mask)) break;
      node.operands[i] = mask.value;
      has_removed_mask = true;
    }
  }
  if (has_removed_mask) ConvertSumToContraction(graph, node);
  return extents;
}

}  // namespace

std::optional<SizeMask> MatchSizeMask(const Graph& graph, const Operand& masked) {
  if (!graph[masked.node].Is(kSelect)) return std::nullopt;
  const std::vector<Operand> select = ComposeOperands(graph, masked);
  const Node& condition = graph[select[0].node];
  const std::optional<double> fill = MatchScalarConstant(graph[select[2].node]);
  if (!fill || !condition.Is(kLess) || condition.rank() != 1) return std::nullopt;
  const NodeId size = condition.operands[1].node;
  if (graph[size].rank() > 0 || graph[size].stage == Stage::kConstant ||
      !IsExactSize(graph[size])) {
    return std::nullopt;
  }
  const std::optional<int64_t> first_index = MatchIota(graph[condition.operands[0].node]);
  if (!first_index) return std::nullopt;
  NodeExtent extent = MakeExtent(graph, size);
  extent.offset -= *first_index;
  return SizeMask{select[0].axes[0], extent, *fill, select[1]};
}

Expr ApplySizeMask(const Expr& x, int axis, const NodeExtent& extent, double fill) {
  Graph& graph = x.graph();
  const auto apply = [&](ScalarOp op, const Expr& a, int64_t b) {
    return Apply(op, CellType::kDouble, {a, Number(graph, static_cast<double>(b))});
  };
  const Expr size = apply(kSub, apply(kMul, {graph, extent.length}, extent.scale), -extent.offset);
  const Expr is_valid = Apply(kLess, CellType::kFloat, {Iota(graph, x.size(axis)), size});
  return Apply(kSelect, DecayCellType(x.cell()),
               {Unsqueeze(is_valid, MakeAxisRange(1, x.rank() - axis)), x, Number(graph, fill)});
}

NodeExtent MakeExtent(const Graph& graph, NodeId size) {
  NodeExtent extent{size};
  while (true) {
    const Node& node = graph[extent.length];
    if (!(node.Is(kAdd) || node.Is(kSub) || node.Is(kMul)) || !IsExactSize(node)) return extent;
    const size_t index =
        !node.Is(kSub) && MatchScalarConstant(graph[node.operands[0].node]) ? 0 : 1;
    const std::optional<double> number = MatchScalarConstant(graph[node.operands[index].node]);
    const NodeId variable = node.operands[1 - index].node;
    if (!number || *number != std::trunc(*number) || !IsExactSize(graph[variable]) ||
        std::abs(*number) * static_cast<double>(extent.scale) > kMaxExtentTerm ||
        (node.Is(kMul) && *number < 1)) {
      return extent;
    }
    const int64_t term = extent.scale * static_cast<int64_t>(*number);
    if (node.Is(kMul)) {
      extent.scale = term;
    } else {
      extent.offset += node.Is(kAdd) ? term : -term;
    }
    extent.length = variable;
  }
}

double GetMinLength(const Graph& graph, const NodeExtent& extent) {
  return graph[extent.length].range.low * static_cast<double>(extent.scale) +
         static_cast<double>(extent.offset);
}

BoundedProgram ConvertSizeMasks(const Program& program, const ExtentMap& extents) {
  const Graph& graph = program.graph;
  ProgramCopier copier(program, extents);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].reduced.empty() || !extents.GetAll(id).empty()) {
      copier.CopyNode(id);
      continue;
    }
    Node node = graph[id];
    AxisExtents node_extents = RemoveReductionMasks(graph, node);
    for (std::optional<NodeExtent>& extent : node_extents) {
      if (extent) extent = copier.RemapExtent(*extent);
    }
    copier.SetCopy(id, copier.AddNode(copier.RemapNode(std::move(node)), std::move(node_extents)));
  }
  return std::move(copier).Finish();
}

}  // namespace oi
