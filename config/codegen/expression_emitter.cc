#include "config/codegen/expression_emitter.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "expression/dimension_solver.h"
#include "expression/expr.h"
#include "expression/patterns.h"

namespace oi::codegen {
namespace {

// One node, including the conversions of its operands, adds up to seven nesting levels.
constexpr int kMaxStoredNesting = kMaxPrimitiveDepth - 7;
// Vespa's parsers recurse on brackets.
constexpr int kMaxStoredBrackets = 40;
// A constant of up to this many cells is emitted as a tensor literal.
constexpr int64_t kMaxLiteralCells = 4;
// A constant of up to this many cells is duplicated for each set of dimension names, to avoid a
// rename.
constexpr int64_t kMaxDuplicatedCells = 256;

// Whether renaming `from` to `to` changes the order of the cells.
bool IsTransposingRename(const DimensionNames& from, const DimensionNames& to) {
  for (size_t a = 0; a < from.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if ((from[a] < from[b]) != (to[a] < to[b])) return true;
    }
  }
  return false;
}

// Returns the word that identifies a node's kind in generated names.
struct KindSuffixVisitor {
  const char* operator()(const InputOp&) const { return "cells"; }
  const char* operator()(const ConstantOp&) const { return "weights"; }
  const char* operator()(const ElementwiseOp& op) const {
    const char* name = GetScalarOpInfo(op.op).name;
    return absl::ascii_isalpha(name[0]) ? name : "term";
  }
  const char* operator()(const ReduceOp& op) const { return GetAggregatorName(op.aggregator); }
  const char* operator()(const ContractOp&) const { return "product"; }
  const char* operator()(const StridedViewOp&) const { return "cells"; }
  const char* operator()(const GatherOp&) const { return "cells"; }
  const char* operator()(const ConcatOp&) const { return "cells"; }
  const char* operator()(const SortRankOp&) const { return "cells"; }
  const char* operator()(const ForestOp&) const { return "cells"; }
};

}  // namespace

ExpressionEmitter::ExpressionEmitter(const Program& program, const UseAnalysis& analysis,
                                     const DimensionNaming& naming, ModuleBuilder& builder,
                                     size_t max_inlined_bytes)
    : program_(program),
      analysis_(analysis),
      naming_(naming),
      builder_(builder),
      max_inlined_bytes_(max_inlined_bytes),
      values_(program.graph.size()) {}

void ExpressionEmitter::SetCurrentNode(NodeId id) {
  id_ = id;
  loop_names_ = node().As<ConstantOp>() != nullptr ? DimensionNames() : naming_.GetLoopNames(id);
}

std::vector<Dimension> ExpressionEmitter::GetDimensions() const {
  std::vector<Dimension> dimensions;
  for (int axis = 0; axis < node().rank(); ++axis) {
    dimensions.push_back({loop_names_[axis], node().shape[axis]});
  }
  return dimensions;
}

bool ExpressionEmitter::NeedsFunction(const CodeFragment& term) const {
  if (term.Is(CodeFragment::Kind::kFeature) || term.Is(CodeFragment::Kind::kNumber)) return false;
  if (term.primitive_depth > kMaxStoredNesting || term.bracket_depth > kMaxStoredBrackets)
    return true;
  // A function is Vespa's only way to share a value, or to evaluate it once per query.
  if (node_info(id_).latest_use_stage > node().stage) return true;
  return node_info(id_).use_count > 1 &&
         (term.has_contraction || term.text.size() > max_inlined_bytes_);
}

void ExpressionEmitter::StoreValue(EmittedValue value) {
  CodeFragment& term = value.term;
  builder_.CheckEmittedBytes(term.text.size());
  if (!term.Is(CodeFragment::Kind::kFeature)) term.origins.push_back(node().origin);
  if (NeedsFunction(term))
    term = builder_.DefineFunction(builder_.AllocateName(GetNameHint(id_)), std::move(term));
  values_[id_] = std::move(value);

  for (const Operand& operand : node_info(id_).leaves) {
    const UseAnalysis::NodeInfo& info = node_info(operand.node);
    if (info.use_count == 1 && !info.has_check) values_[operand.node] = {};
  }
}

DimensionNames ExpressionEmitter::GetOperandNames(const Operand& operand) const {
  DimensionNames names;
  for (const int axis : operand.axes) names.push_back(loop_names_[axis]);
  return names;
}

CellType ExpressionEmitter::GetCellType(NodeId id) const {
  const Node& source = graph()[id];
  const bool uses_node_cell = source.As<ConstantOp>() != nullptr || values_[id].term.is_scalar();
  return uses_node_cell ? source.cell : values_[id].term.type.cell();
}

CodeFragment ExpressionEmitter::ReadValue(const Operand& operand, std::optional<CellType> cell) {
  return ReadValue(operand.node, GetOperandNames(operand), cell);
}

CodeFragment ExpressionEmitter::ReadValue(NodeId id, const DimensionNames& names,
                                          std::optional<CellType> cell) {
  const Node& source = graph()[id];
  if (const std::optional<double> number = MatchScalarConstant(source))
    return print::Number(*number);
  if (source.As<ConstantOp>() != nullptr) {
    std::vector<DimensionGroup> groups;
    for (int dimension = 0; dimension < source.rank(); ++dimension) {
      groups.push_back({names[dimension], {dimension}});
    }
    return ReadConstant(id, std::move(groups), cell.value_or(source.cell));
  }

  const EmittedValue& value = values_[id];
  DimensionNames unit_dimensions = GetDimensionNames(value.term.type);
  std::erase_if(unit_dimensions,
                [&](const auto& name) { return std::ranges::contains(value.names, name); });
  CodeFragment term = print::Reduce(value.term, Aggregator::kSum, unit_dimensions);
  term = print::Rename(std::move(term), value.names, names);
  const bool needs_cast = cell && !term.is_scalar() && *cell != term.type.cell();
  if (needs_cast) term = print::Cast(std::move(term), *cell);
  if (needs_cast || IsTransposingRename(value.names, names))
    term = HoistIfInvariant(id, std::move(term));
  term.maybe_nan = source.range.maybe_nan;
  return term;
}

CodeFragment ExpressionEmitter::ReadConstant(NodeId id, std::vector<DimensionGroup> groups,
                                             CellType cell) {
  const Node& source = graph()[id];
  std::ranges::sort(groups, {}, &DimensionGroup::name);
  std::vector<Axes> members;
  Axes order;
  std::vector<Dimension> dimensions;
  for (const DimensionGroup& group : groups) {
    members.push_back(group.members);
    dimensions.push_back({group.name, 1});
    for (const int dimension : group.members) {
      order.push_back(dimension);
      dimensions.back().size *= source.shape[dimension];
    }
  }
  const TensorType type(cell, std::move(dimensions));
  const DimensionNames key_names =
      source.size() <= kMaxDuplicatedCells ? GetDimensionNames(type) : DimensionNames();
  CodeFragment& stored = constants_[{id, cell, std::move(members), key_names}];
  if (stored.text.empty()) {
    Array cells = source.As<ConstantOp>()->value.Transpose(order);
    if (cells.cell() != cell) cells = cells.ConvertTo(cell);
    if (cells.shape() != type.shape()) cells = cells.Reshape(type.shape());
    if (cells.size() <= kMaxLiteralCells && cell == DecayCellType(cell) &&
        source.range.IsFinite()) {
      std::vector<CodeFragment> numbers;
      for (const double number : cells.ToDoubles()) numbers.push_back(print::Number(number));
      CodeFragment literal = print::Literal(type, std::move(numbers));
      literal.maybe_nan = false;
      return literal;
    }
    stored = builder_.AddConstant(GetNameHint(id), {type, std::move(cells)}, source.origin);
  }
  CodeFragment term =
      print::Rename(stored, GetDimensionNames(stored.type), GetDimensionNames(type));
  term.maybe_nan = source.range.maybe_nan;
  return term;
}

EmittedValue ExpressionEmitter::ReadAsFeature(NodeId id, DimensionNames names) {
  const Node& source = graph()[id];
  if (source.As<ConstantOp>() != nullptr) {
    for (int dimension = std::ssize(names); dimension < source.rank(); ++dimension) {
      names.push_back(DimensionSolver::FormatName(dimension));
    }
    CodeFragment term = ReadValue(id, names);
    if (!term.Is(CodeFragment::Kind::kNumber)) term = HoistIfInvariant(id, std::move(term));
    return {WrapInFunction(std::move(term), "table"), std::move(names)};
  }
  CodeFragment& term = values_[id].term;
  if (!term.Is(CodeFragment::Kind::kFeature) && !term.Is(CodeFragment::Kind::kNumber)) {
    term = builder_.DefineFunction(builder_.AllocateName(GetNameHint(id)), std::move(term));
  }
  return values_[id];
}

CodeFragment ExpressionEmitter::WrapInFunction(CodeFragment term, const char* suffix) {
  if (term.Is(CodeFragment::Kind::kFeature) || term.Is(CodeFragment::Kind::kNumber)) return term;
  term.origins.push_back(node().origin);
  const std::string& name = node().name;
  return builder_.DefineFunction(
      builder_.AllocateName(absl::StrCat(name.empty() ? GetNameHint(id_) : name, " ", suffix)),
      std::move(term));
}

CodeFragment ExpressionEmitter::HoistIfInvariant(NodeId id, CodeFragment term) {
  if (graph()[id].stage >= node().stage || term.Is(CodeFragment::Kind::kFeature)) return term;
  CodeFragment& call = hoisted_calls_[term.text];
  if (call.text.empty()) {
    term.origins.push_back(node().origin);
    call = builder_.DefineFunction(builder_.AllocateName(GetNameHint(id) + " arranged"),
                                   std::move(term));
  }
  return call;
}

CodeFragment ExpressionEmitter::LimitNesting(CodeFragment term) {
  return term.primitive_depth < kMaxPrimitiveDepth - 3 ? std::move(term)
                                                       : WrapInFunction(std::move(term), "part");
}

std::string ExpressionEmitter::GetNameHint(NodeId id) const {
  const Node& source = graph()[id];
  if (!source.name.empty()) return source.name;
  if (const auto* input = source.As<InputOp>()) return program_.inputs[input->index].port.name;
  const char* suffix = std::visit(KindSuffixVisitor(), source.op);
  if (source.origin == kNoOrigin) return suffix;
  const Origin& origin = program_.origins[source.origin];
  return absl::StrCat(origin.outputs.empty() ? origin.name : origin.outputs[0], " ", suffix);
}

CodeFragment EmitRounding(CodeFragment term, CellType cell) {
  if (PromoteCellTypes(term.type.cell(), cell) == cell) return term;
  if (term.is_scalar()) term = print::Expand(std::move(term), {{"d0", 1}}, CellType::kFloat);
  return print::Cast(std::move(term), cell);
}

}  // namespace oi::codegen
