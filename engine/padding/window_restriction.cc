#include "engine/padding/window_restriction.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "expression/builder.h"

namespace oi {
namespace {

using enum ScalarOp;

class WindowRestrictor {
 public:
  WindowRestrictor(const BoundedProgram& bounded, const MaskedLayers& layers, const TokenAxes& axes,
                   const TokenWindow& window, ProgramCopier& copier)
      : source_(bounded.graph()),
        layers_(layers),
        axes_(axes),
        window_(window),
        copier_(copier),
        graph_(copier.graph()),
        positions_(Iota(graph_, layers.token_count)),
        extent_{window.count.id()} {}

  void CopyNode(NodeId id) {
    Node node = source_[id];
    graph_.origin_tracker().set_current(node.origin);
    const auto read = axes_.token_reads().find(id);
    const bool reads_token = read != axes_.token_reads().end();
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const AxisSet row = reads_token && i == 0 ? MakeAxisSet(read->second.dimension) : 0;
      node.operands[i].node =
          ConvertValue(node.operands[i].node, GetShiftedDimensions(id, i) | row);
    }
    AxisExtents extents = copier_.RemapExtents(id);
    if (reads_token) ShiftTokenRead(read->second, node, extents);
    const bool restricts_reduction = axes_.GetLoopAxes(id) != axes_.GetDimensions(id);
    if (restricts_reduction) SetLastExtent(node, extents);
    NodeId copy = copier_.AddNode(node, std::move(extents));
    if (restricts_reduction && node.As<ReduceOp>() != nullptr &&
        axes_.weighted_nodes().contains(source_[id].operands[0].node)) {
      copy = IncludeZero(copy);
    }
    copier_.SetCopy(id, copy);
  }

  // Returns the copy of `id`, with exactly the dimensions `shifted` starting at the window.
  NodeId ConvertValue(NodeId id, AxisSet shifted) {
    NodeId value = copier_.GetCopy(id);
    const AxisSet changed = shifted ^ axes_.GetDimensions(id);
    for (int dimension = 0; dimension < source_[id].rank(); ++dimension) {
      if ((changed & MakeAxisSet(dimension)) == 0) continue;
      if ((shifted & MakeAxisSet(dimension)) == 0) {
        // Only a product with token weights has such a user. It is 0 outside the window.
        value = AddGather(value, dimension, ToWindowIndex(positions_), /*is_in_window=*/true);
      } else if (window_.begin.stage() != Stage::kConstant) {
        const Expr indexes = Apply(kAdd, CellType::kFloat, {positions_, window_.begin});
        value = AddGather(value, dimension, indexes, /*is_in_window=*/false);
      }
    }
    return value;
  }

 private:
  // Shifting both axes of a band matrix or a relative position bias does not change it.
  AxisSet GetShiftedDimensions(NodeId id, size_t operand_index) const {
    const Operand& operand = source_[id].operands[operand_index];
    const AxisSet dimensions = axes_.MapToOperand(id, operand_index);
    if (std::popcount(dimensions) != 2 || source_[operand.node].stage != Stage::kConstant ||
        source_[id].As<StridedViewOp>() != nullptr) {
      return dimensions;
    }
    const int first = operand.axes[std::countr_zero(dimensions)];
    const int second = operand.axes[std::bit_width(dimensions) - 1];
    return IsConstantAlongDiagonals(source_, operand, first, second) ? 0 : dimensions;
  }

  void SetLastExtent(const Node& node, AxisExtents& extents) const {
    extents.resize(node.rank() + 1);
    extents.back() = extent_;
  }

  // An index outside the window becomes negative, so that a gather returns 0.
  Expr ToWindowIndex(const Expr& index) const {
    const Expr shifted = Apply(kSub, CellType::kFloat, {index, window_.begin});
    return Apply(
        kSelect, CellType::kFloat,
        {Apply(kLess, CellType::kFloat, {shifted, window_.count}), shifted, Number(graph_, -1)});
  }

  // Gathers along `dimension`, which a scalar `index` removes.
  NodeId AddGather(NodeId table, int dimension, const Expr& index, bool is_in_window) {
    const Node& value = graph_[table];
    Node node{.op = GatherOp{},
              .cell = value.cell,
              .operands = {{table}, {index.id()}},
              .range = is_in_window ? UnionRanges(value.range, {0, 0, true, false}) : value.range,
              .stage = std::max(value.stage, index.stage())};
    for (int i = 0; i < value.rank(); ++i) {
      node.operands[0].axes.push_back(i == dimension ? Operand::kIndexed : node.rank());
      if (i == dimension && index.rank() == 0) continue;
      if (i == dimension) node.operands[1].axes.push_back(node.rank());
      node.shape.push_back(value.shape[i]);
    }
    AxisExtents extents;
    if (is_in_window) SetLastExtent(node, extents);
    return copier_.AddNode(std::move(node), std::move(extents));
  }

  void ShiftTokenRead(const TokenRead& read, Node& node, AxisExtents& extents) {
    const Expr index = BuildTokenIndex(node, read, layers_.token_count, copier_);
    if (index.MatchScalarConstant() == 0) return;
    auto* view = std::get_if<StridedViewOp>(&node.op);
    if (view == nullptr) {
      node.op = GatherOp{};
      node.operands[1].node = ToWindowIndex(index).id();
      return SetLastExtent(node, extents);
    }
    // The view now reads a copy of the row, so its offsets lose the token dimension.
    Operand& source = node.operands[0];
    const int64_t slice_cells = ComputeRowMajorStrides(graph_[source.node].shape)[read.dimension];
    const int64_t period = slice_cells * layers_.token_count;
    view->offset = view->offset / period * slice_cells + view->offset % slice_cells;
    for (int64_t& stride : view->strides) {
      if (stride % period == 0) stride /= layers_.token_count;
    }
    source.node =
        AddGather(source.node, read.dimension, ToWindowIndex(index), /*is_in_window=*/true);
    source.axes.pop_back();
  }

  // The maximum over all tokens includes the zeros outside the window.
  NodeId IncludeZero(NodeId maximum) {
    const Expr value(graph_, maximum);
    const Expr outside = Apply(kSelect, CellType::kFloat,
                               {window_.is_partial, Number(graph_, 0), Number(graph_, -kInfinity)});
    return Materialize(Apply(kMax, value.cell(), {value, outside})).id();
  }

  const Graph& source_;
  const MaskedLayers& layers_;
  const TokenAxes& axes_;
  const TokenWindow& window_;
  ProgramCopier& copier_;
  Graph& graph_;
  Expr positions_;
  NodeExtent extent_;
};

}  // namespace

BoundedProgram RestrictToWindow(const BoundedProgram& bounded, const MaskedLayers& layers,
                                const TokenAxes& axes, const TokenWindow& window,
                                ProgramCopier&& copier) {
  WindowRestrictor restrictor(bounded, layers, axes, window, copier);
  for (const NodeId id : bounded.FindLiveNodes()) {
    if (copier.GetCopy(id) == kNoNode) restrictor.CopyNode(id);
  }
  std::vector<std::pair<NodeId, NodeId>> roots;
  for (const NodeId root : bounded.program.GetRoots()) {
    if (root != kNoNode) roots.emplace_back(root, restrictor.ConvertValue(root, 0));
  }
  for (const auto& [root, copy] : roots) copier.SetCopy(root, copy);
  return std::move(copier).Finish();
}

}  // namespace oi
