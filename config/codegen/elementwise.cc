#include <algorithm>
#include <utility>

#include "config/codegen/expression_emitter.h"
#include "expression/axis_map.h"
#include "expression/expr.h"
#include "expression/patterns.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;

ScalarOp GetScalarOp(const Node& node) { return node.As<ElementwiseOp>()->op; }

// Vespa's scalars are doubles, so a single-cell float that needs rounding is computed in a
// single-cell tensor.
CodeFragment EmitSingleCell(ExpressionEmitter& emitter) {
  const Node& node = emitter.node();
  const Graph& graph = emitter.graph();
  const ScalarOp op = GetScalarOp(node);
  std::vector<CodeFragment> operands;
  for (const Operand& operand : node.operands) operands.push_back(emitter.ReadValue(operand));
  if (IsRoundingExact(graph, node)) return print::Apply(op, std::move(operands));

  const auto is_double = [&](const Operand& x) { return graph[x.node].cell == CellType::kDouble; };
  if (node.cell == CellType::kFloat && std::ranges::none_of(node.operands, is_double)) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const CodeFragment& stored = emitter.stored_value(node.operands[i].node).term;
      if (stored.type.cell() != CellType::kFloat) continue;
      operands[i] = stored;
      return print::Apply(op, std::move(operands));
    }
  }
  return EmitRounding(print::Apply(op, std::move(operands)), node.cell);
}

// Emits the body of the lambda that computes `use` from the arguments `leaves`. kMaxFusedNodes
// bounds the recursion depth.
CodeFragment EmitLambdaBody(const ExpressionEmitter& emitter, const Operand& use,
                            const std::vector<Operand>& leaves) {
  const Node& node = emitter.graph()[use.node];
  if (const std::optional<double> number = MatchScalarConstant(node)) return print::Number(*number);
  CodeFragment term;
  if (const auto leaf = std::ranges::find(leaves, use); leaf != leaves.end()) {
    term = print::Argument(static_cast<int>(leaf - leaves.begin()));
  } else {
    std::vector<CodeFragment> operands;
    for (const Operand& operand : node.operands) {
      operands.push_back(EmitLambdaBody(emitter, ComposeOperand(use, operand), leaves));
    }
    term = print::Apply(GetScalarOp(node), std::move(operands));
    term.origins.push_back(node.origin);
  }
  term.maybe_nan = node.range.maybe_nan;
  return term;
}

// Reads `leaves`, widening a tensor to double if the result or a scalar leaf is double.
std::vector<CodeFragment> ReadLeaves(ExpressionEmitter& emitter,
                                     const std::vector<Operand>& leaves) {
  bool needs_double = emitter.node().cell == CellType::kDouble;
  bool has_double = false;
  for (const Operand& leaf : leaves) {
    if (leaf.axes.empty()) {
      needs_double |= emitter.graph()[leaf.node].cell == CellType::kDouble;
    } else {
      has_double |= emitter.GetCellType(leaf.node) == CellType::kDouble;
    }
  }
  std::vector<CodeFragment> terms;
  for (const Operand& leaf : leaves) {
    const bool widen = needs_double && !leaf.axes.empty() && (!has_double || leaves.size() > 2);
    has_double |= widen;
    terms.push_back(
        emitter.ReadValue(leaf, widen ? std::optional(CellType::kDouble) : std::nullopt));
  }
  return terms;
}

// A lambda has at most two arguments, so a select on three is a product of two selects. Each yields
// 1 where its branch is not taken, so a NaN or infinity in that branch does not propagate.
CodeFragment EmitTernarySelect(ExpressionEmitter& emitter, std::vector<CodeFragment> terms) {
  if (terms[0].is_scalar() && terms[1].type == terms[2].type &&
      !emitter.builder().for_model_file()) {
    return print::If(std::move(terms[0]), std::move(terms[1]), std::move(terms[2]));
  }
  const CodeFragment condition = emitter.WrapInFunction(std::move(terms[0]), "condition");
  const CodeFragment one = print::Number(1);
  return print::Apply(kMul, {print::Apply(kSelect, {condition, std::move(terms[1]), one}),
                             print::Apply(kSelect, {condition, one, std::move(terms[2])})});
}

}  // namespace

CodeFragment EmitElementwise(ExpressionEmitter& emitter) {
  const Node& node = emitter.node();
  if (node.rank() == 0) return EmitSingleCell(emitter);
  const std::vector<Operand>& leaves = emitter.node_info(emitter.id()).leaves;
  std::vector<CodeFragment> terms = ReadLeaves(emitter, leaves);
  if (terms.size() > 2)
    return EmitRounding(EmitTernarySelect(emitter, std::move(terms)), node.cell);

  std::vector<Operand> non_literal_operands = node.operands;
  std::erase_if(non_literal_operands,
                [&](const Operand& x) { return MatchScalarConstant(emitter.graph()[x.node]); });
  if (non_literal_operands != leaves) {
    const CodeFragment body =
        EmitLambdaBody(emitter, {emitter.id(), MakeAxisRange(0, node.rank())}, leaves);
    return EmitRounding(print::Lambda(std::move(terms), body), node.cell);
  }
  std::vector<CodeFragment> operands;
  auto next = terms.begin();
  for (const Operand& operand : node.operands) {
    const std::optional<double> number = MatchScalarConstant(emitter.graph()[operand.node]);
    operands.push_back(number ? print::Number(*number) : std::move(*next++));
  }
  return EmitRounding(print::Apply(GetScalarOp(node), std::move(operands)), node.cell);
}

}  // namespace oi::codegen
