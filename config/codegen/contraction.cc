// A content node uses BLAS for a contraction only if it has one reduced dimension, at most one free
// dimension per operand, and batch dimensions first. Otherwise it materializes every product.
#include <algorithm>
#include <utility>

#include "config/codegen/expression_emitter.h"

namespace oi::codegen {
namespace {

// Below this number of multiplications, reshaping costs more than it saves.
constexpr int64_t kMinMultipliesToReshape = 256;

// Whether the name of every axis in `a` sorts before the name of every axis in `b`.
bool AreAllSortedBefore(const DimensionNames& loop_names, const Axes& a, const Axes& b) {
  return std::ranges::all_of(a, [&](int first) {
    return std::ranges::all_of(b,
                               [&](int second) { return loop_names[first] < loop_names[second]; });
  });
}

bool IsFastWithoutReshape(const ExpressionEmitter& emitter, const ContractionAxes& axes) {
  const auto& [batch, rows, columns, reduced] = axes;
  const DimensionNames& loop_names = emitter.loop_names();
  if (CountCells(emitter.node().GetLoopShape()) < kMinMultipliesToReshape) return true;
  if (rows.empty() || columns.empty()) {
    // With batch axes, no faster form exists. Without them, this is a matrix-vector product.
    const Axes& free_axes = rows.empty() ? columns : rows;
    return !batch.empty() || (free_axes.size() <= 1 && reduced.size() == 1) ||
           AreAllSortedBefore(loop_names, free_axes, reduced);
  }
  return rows.size() == 1 && columns.size() == 1 && reduced.size() == 1 &&
         AreAllSortedBefore(loop_names, batch, {rows[0], columns[0], reduced[0]});
}

// Groups the loop axes into batch, row, column and reduced dimensions. Each operand keeps its
// dimension order where possible, so that reshaping it moves no cells.
std::vector<DimensionGroup> GroupMatrixAxes(const ExpressionEmitter& emitter,
                                            const ContractionAxes& axes) {
  const DimensionNames& loop_names = emitter.loop_names();
  const auto has_reduced_last = [&](int operand_index, const Axes& free_axes) {
    const Node& source = emitter.graph()[emitter.node().operands[operand_index].node];
    return source.As<ConstantOp>() == nullptr && !free_axes.empty() &&
           AreAllSortedBefore(loop_names, free_axes, axes.reduced);
  };
  const char* reduced = has_reduced_last(1, axes.columns) ? "g5"
                        : has_reduced_last(0, axes.rows)  ? "g3"
                                                          : "g1";
  std::vector<DimensionGroup> groups = {
      {"g0", axes.batch}, {"g2", axes.rows}, {"g4", axes.columns}, {reduced, axes.reduced}};
  std::erase_if(groups, [](const DimensionGroup& group) { return group.members.empty(); });
  for (DimensionGroup& group : groups) {
    std::ranges::sort(group.members, {}, [&](int axis) { return loop_names[axis]; });
  }
  return groups;
}

// Reads `operand` with one dimension for each of the `loop_groups` that it has.
CodeFragment ReadAsMatrix(ExpressionEmitter& emitter, const Operand& operand,
                          const std::vector<DimensionGroup>& loop_groups, CellType cell) {
  const Node& source = emitter.graph()[operand.node];
  std::vector<DimensionGroup> groups;
  for (const auto& [name, axes] : loop_groups) {
    if (!std::ranges::contains(operand.axes, axes[0])) continue;
    groups.push_back({name});
    for (const int axis : axes) {
      groups.back().members.push_back(std::ranges::find(operand.axes, axis) - operand.axes.begin());
    }
  }
  if (source.As<ConstantOp>() != nullptr) return emitter.ReadConstant(operand.node, groups, cell);
  if (groups.size() == operand.axes.size()) {
    DimensionNames names(groups.size());
    for (const DimensionGroup& group : groups) names[group.members[0]] = group.name;
    return emitter.ReadValue(operand.node, names, cell);
  }

  std::vector<Dimension> dimensions;
  std::vector<std::optional<CodeFragment>> indexes(source.rank());
  for (const auto& [name, members] : groups) {
    Shape sizes;
    for (const int dimension : members) sizes.push_back(source.shape[dimension]);
    dimensions.push_back({name, CountCells(sizes)});
    std::vector<CodeFragment> member_indexes =
        EmitSourceIndexes({dimensions.back()}, {0, {1}}, sizes);
    for (size_t i = 0; i < members.size(); ++i) indexes[members[i]] = std::move(member_indexes[i]);
  }
  const EmittedValue value = emitter.ReadAsFeature(operand.node);
  return emitter.HoistIfInvariant(
      operand.node,
      print::Generate({cell, std::move(dimensions)}, EmitPeek(value, std::move(indexes))));
}

// A `.model` runs in Java, which fuses the multiplication with the sum only for an explicit `join`.
CodeFragment EmitSumOfProducts(ExpressionEmitter& emitter, CodeFragment a, CodeFragment b,
                               const DimensionNames& dimensions) {
  if (!emitter.builder().for_model_file()) {
    return print::SumOfProducts(std::move(a), std::move(b), dimensions);
  }
  const CodeFragment multiply =
      print::Apply(ScalarOp::kMul, {print::Argument(0), print::Argument(1)});
  CodeFragment sum = print::Reduce(print::Lambda({std::move(a), std::move(b)}, multiply),
                                   Aggregator::kSum, dimensions);
  sum.has_contraction = true;
  return sum;
}

CodeFragment EmitMatMul(ExpressionEmitter& emitter, const ContractionAxes& axes, CellType cell) {
  const Node& node = emitter.node();
  std::vector<DimensionGroup> groups = GroupMatrixAxes(emitter, axes);
  CodeFragment a = ReadAsMatrix(emitter, node.operands[0], groups, cell);
  CodeFragment b = ReadAsMatrix(emitter, node.operands[1], groups, cell);
  CodeFragment product =
      EmitSumOfProducts(emitter, std::move(a), std::move(b), {groups.back().name});

  groups.pop_back();
  DimensionNames group_names;
  DimensionNames first_members;
  StridedViewOp op{0, Strides(node.rank())};
  int64_t stride = node.size();
  for (const auto& [name, members] : groups) {
    group_names.push_back(name);
    first_members.push_back(emitter.loop_names()[members[0]]);
    for (const int axis : members) op.strides[axis] = stride /= node.shape[axis];
  }
  if (groups.size() == node.rank()) {
    return print::Rename(std::move(product), group_names, first_members);
  }
  return EmitViewGenerate({emitter.WrapInFunction(std::move(product), "matrix"), group_names},
                          emitter.GetDimensions(), op);
}

}  // namespace

CodeFragment EmitContraction(ExpressionEmitter& emitter) {
  const Node& node = emitter.node();
  CellType cell = DecayCellType(node.cell);  // BLAS requires one cell type for both operands.
  for (const Operand& operand : node.operands) {
    cell = PromoteCellTypes(cell, emitter.GetCellType(operand.node));
    // One function per layer is easier to read.
    if (emitter.stored_value(operand.node).term.has_contraction && !emitter.minimizes_depth()) {
      emitter.ReadAsFeature(operand.node);
    }
  }

  const ContractionAxes axes = ClassifyContractionAxes(node);
  if (!emitter.builder().options().mapped_nodes.contains(emitter.id()) &&
      !IsFastWithoutReshape(emitter, axes))
    return EmitRounding(EmitMatMul(emitter, axes, cell), node.cell);
  CodeFragment a = emitter.ReadValue(node.operands[0], cell);
  CodeFragment b = emitter.ReadValue(node.operands[1], cell);
  const DimensionNames reduced(emitter.loop_names().begin() + node.rank(),
                               emitter.loop_names().end());
  return EmitRounding(EmitSumOfProducts(emitter, std::move(a), std::move(b), reduced), node.cell);
}

}  // namespace oi::codegen
