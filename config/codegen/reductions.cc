#include <utility>

#include "config/codegen/expression_emitter.h"
#include "expression/patterns.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;

// From this cell count, detecting NaN with a sum is much cheaper than replacing it with a lambda.
constexpr int64_t kMinCellsForNanTest = 128;

CodeFragment EmitIdentityElement(Aggregator aggregator) {
  return print::Number(GetReductionIdentity(aggregator));
}

// Whether to test a tensor for NaN first. It is then read several times, so it must be a feature.
bool ShouldTestForNan(ExpressionEmitter& emitter, int64_t cell_count) {
  return cell_count >= kMinCellsForNanTest && !emitter.builder().for_model_file();
}

// Reduces `x`, which may contain NaN. Vespa's C++ engine skips a NaN only if it is not among the
// first cells that it reads, so its `reduce` neither skips nor propagates NaN reliably.
CodeFragment EmitNanSafeMinMax(const CodeFragment& x, Aggregator aggregator,
                               const DimensionNames& reduced) {
  const CodeFragment cell = print::Argument(0);
  const CodeFragment is_nan = print::Apply(kIsNan, {cell});
  if (!IsPropagatingMinOrMax(aggregator)) {
    const CodeFragment body = print::If(is_nan, EmitIdentityElement(aggregator), cell);
    return print::Reduce(print::Lambda({x}, body), aggregator, reduced);
  }
  CodeFragment nan_or_one = print::Lambda({x}, print::If(is_nan, cell, print::Number(1)));
  return print::Apply(kMul, {print::Reduce(x, RemoveNanPropagation(aggregator), reduced),
                             print::Reduce(std::move(nan_or_one), Aggregator::kProd, reduced)});
}

// Returns `if_nan` if the feature `x` may contain NaN, and otherwise Vespa's reduction of `x`.
CodeFragment EmitNanTest(ExpressionEmitter& emitter, const CodeFragment& x, CodeFragment if_nan,
                         Aggregator aggregator, const DimensionNames& reduced) {
  return print::If(print::Apply(kIsNan, {print::Reduce(x, Aggregator::kSum, emitter.loop_names())}),
                   std::move(if_nan), print::Reduce(x, RemoveNanPropagation(aggregator), reduced));
}

CodeFragment EmitGuardedMinMax(ExpressionEmitter& emitter, const CodeFragment& x,
                               Aggregator aggregator, const DimensionNames& reduced) {
  CodeFragment nan_safe = EmitNanSafeMinMax(x, aggregator, reduced);
  if (!ShouldTestForNan(emitter, CountCells(x.type.shape()))) return nan_safe;
  return EmitNanTest(emitter, x, std::move(nan_safe), aggregator, reduced);
}

// Excludes the masked cells by adding an infinity, and reduces their fill value separately.
CodeFragment EmitMaskedMinMax(ExpressionEmitter& emitter, Aggregator aggregator,
                              const DimensionNames& reduced) {
  const Graph& graph = emitter.graph();
  const Node& select = graph[emitter.node().operands[0].node];
  const std::vector<Operand>& leaves = emitter.node_info(emitter.id()).leaves;
  const bool fill_if_true = MatchScalarConstant(graph[select.operands[1].node]).has_value();
  const CodeFragment fill_value = emitter.ReadValue(select.operands[fill_if_true ? 1 : 2].node, {});
  const auto select_by_mask = [&](const CodeFragment& if_masked, const CodeFragment& if_unmasked) {
    const CellType cell = PromoteCellTypes(select.cell, emitter.GetCellType(leaves[0].node));
    CodeFragment term = print::Apply(
        kSelect, {emitter.ReadValue(leaves[0], cell), fill_if_true ? if_masked : if_unmasked,
                  fill_if_true ? if_unmasked : if_masked});
    return EmitRounding(std::move(term), select.cell);
  };
  const bool propagates_nan = IsPropagatingMinOrMax(aggregator);
  if (propagates_nan) emitter.ReadAsFeature(leaves[2].node);
  const CodeFragment value = emitter.ReadValue(leaves[2]);
  const auto emit_biased_value = [&] {
    const CodeFragment bias = select_by_mask(EmitIdentityElement(aggregator), print::Number(0));
    return emitter.WrapInFunction(print::Apply(kAdd, {value, bias}), "masked");
  };
  CodeFragment unmasked;
  if (propagates_nan) {
    // An addition would let a masked NaN or infinity through, so it serves only if there is none.
    unmasked = EmitNanSafeMinMax(select_by_mask(EmitIdentityElement(aggregator), value), aggregator,
                                 reduced);
    if (ShouldTestForNan(emitter, select.size())) {
      unmasked =
          EmitNanTest(emitter, emit_biased_value(), std::move(unmasked), aggregator, reduced);
    }
  } else {
    unmasked = EmitGuardedMinMax(emitter, emit_biased_value(), aggregator, reduced);
  }
  aggregator = RemoveNanPropagation(aggregator);
  CodeFragment masked = select_by_mask(fill_value, EmitIdentityElement(aggregator));
  DimensionNames reduced_mask_names = reduced;
  std::erase_if(reduced_mask_names,
                [&](const std::string& name) { return !masked.type.Find(name); });
  masked = print::Reduce(std::move(masked), aggregator, reduced_mask_names);
  if (!unmasked.is_scalar()) unmasked = print::Cast(std::move(unmasked), select.cell);
  unmasked.maybe_nan = propagates_nan;
  masked.maybe_nan = false;
  return print::Apply(aggregator == Aggregator::kMax ? kMax : kMin,
                      {std::move(unmasked), std::move(masked)});
}

CodeFragment EmitMinMax(ExpressionEmitter& emitter, Aggregator aggregator,
                        const DimensionNames& reduced) {
  const Operand& operand = emitter.node().operands[0];
  const Node& source = emitter.graph()[operand.node];
  if (emitter.node_info(operand.node).is_fused)
    return EmitMaskedMinMax(emitter, aggregator, reduced);
  const bool needs_nan_guard =
      source.range.maybe_nan && !emitter.node_info(emitter.id()).is_softmax_max;
  // Vespa's fused kernel for the maximum of dot products is slower than a matrix multiplication.
  if (source.As<ContractOp>() != nullptr ||
      (needs_nan_guard &&
       (IsPropagatingMinOrMax(aggregator) || ShouldTestForNan(emitter, source.size())))) {
    emitter.ReadAsFeature(operand.node);
  }
  CodeFragment x = emitter.ReadValue(operand);
  return needs_nan_guard ? EmitGuardedMinMax(emitter, x, aggregator, reduced)
                         : print::Reduce(std::move(x), RemoveNanPropagation(aggregator), reduced);
}

// The lambda body that returns 1 if its second argument sorts before its first, 0.5 on a tie, and
// otherwise 0. NaN is the largest value.
CodeFragment EmitSortComparator(bool descending, bool maybe_nan) {
  const CodeFragment a = print::Argument(descending ? 1 : 0);
  const CodeFragment b = print::Argument(descending ? 0 : 1);
  const CodeFragment zero = print::Number(0);
  const CodeFragment half = print::Number(0.5);
  const CodeFragment one = print::Number(1);
  CodeFragment non_nan_result = print::If(print::Apply(kGreater, {a, b}), one,
                                          print::If(print::Apply(kEqual, {a, b}), half, zero));
  if (!maybe_nan) return non_nan_result;
  return print::If(print::Apply(kIsNan, {a}), print::If(print::Apply(kIsNan, {b}), half, one),
                   std::move(non_nan_result));
}

}  // namespace

CodeFragment EmitReduce(ExpressionEmitter& emitter, const ReduceOp& op) {
  const Node& node = emitter.node();
  const Operand& operand = node.operands[0];
  const DimensionNames reduced(emitter.loop_names().begin() + node.rank(),
                               emitter.loop_names().end());
  CodeFragment term;
  bool is_exact = false;
  if (IsMinOrMax(op.aggregator)) {
    term = EmitMinMax(emitter, op.aggregator, reduced);
    is_exact = PromoteCellTypes(emitter.graph()[operand.node].cell, node.cell) == node.cell;
  } else {
    const CellType cell =
        PromoteCellTypes(node.cell, DecayCellType(emitter.GetCellType(operand.node)));
    term = print::Reduce(emitter.ReadValue(operand, cell), op.aggregator, reduced);
    is_exact = IsSmallInteger(node.range);
  }
  return is_exact && term.is_scalar() ? term : EmitRounding(std::move(term), node.cell);
}

// Vespa's `cell_order` sorts the entire tensor and is unstable, so the rank of each cell is
// computed as the number of cells that sort before it.
CodeFragment EmitSortRank(ExpressionEmitter& emitter, const SortRankOp& op) {
  const Node& node = emitter.node();
  const Operand& operand = node.operands[0];
  const int64_t size = node.shape[op.axis];
  emitter.graph().limits().Check(&Limits::computed_cells, CountCells({node.size(), size}));

  emitter.ReadAsFeature(operand.node);
  const CodeFragment x = emitter.ReadValue(operand);
  const std::string& sorted_name = emitter.loop_names()[op.axis];
  const std::string other_name = "other";
  CodeFragment comparison = print::Lambda({x, print::Rename(x, {sorted_name}, {other_name})},
                                          EmitSortComparator(op.descending, x.maybe_nan));
  const CodeFragment is_earlier =
      print::Apply(kLess, {print::Index(other_name), print::Index(sorted_name)});
  CodeFragment tie_break =
      print::Generate({CellType::kFloat, {{sorted_name, size}, {other_name, size}}},
                      print::If(is_earlier, print::Number(0.5), print::Number(0)));
  CodeFragment is_before =
      print::Apply(kFloor, {print::Apply(kAdd, {std::move(comparison), std::move(tie_break)})});
  CodeFragment ranks = print::Reduce(std::move(is_before), Aggregator::kSum, {other_name});
  return EmitRounding(std::move(ranks), node.cell);
}

}  // namespace oi::codegen
