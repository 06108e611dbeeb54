#include "expression/rewrites/rewriter.h"

#include <algorithm>

#include "expression/slice_merging.h"

namespace oi::rewrites {

Rewriter::Rewriter(Program& program)
    : program_(program), graph_(program.graph), user_counts_(graph_.size()) {
  std::vector<NodeId> last_user(graph_.size(), kNoNode);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    for (const Operand& operand : graph_[id].operands) {
      if (std::exchange(last_user[operand.node], id) != id) ++user_counts_[operand.node];
    }
  }
  for (const NodeId root : program.GetRoots()) {
    if (root != kNoNode) ++user_counts_[root];
  }
  for (const auto& [node, bounds, origin] : program.checks) {
    checked_ranges_[node] = {bounds.low, bounds.high, false, false};
  }
}

void Rewriter::ApplyRuleIf(bool (*predicate)(const Node&), const Rule& rule) {
  ReplaceNodes([&](NodeId id) -> std::optional<Expr> {
    std::optional<Expr> view = RebuildIfNeeded(id);
    if (!predicate(view ? view->node() : graph_[id])) return view;
    const std::optional<Expr> rewritten = rule(Expr(graph_, view ? view->id() : id));
    if (!rewritten || !view) return rewritten ? rewritten : view;
    Axes dimensions = view->dimensions();
    for (int& dimension : dimensions)
      dimension = dimension == Expr::kBroadcast ? dimension : rewritten->dimensions()[dimension];
    return Expr(graph_, rewritten->id(), view->shape(), std::move(dimensions));
  });
}

void Rewriter::ReplaceNodes(const ReplaceCallback& replace) {
  const NodeId size = graph_.size();
  for (NodeId id = 0; id < size; ++id) {
    graph_.origin_tracker().set_current(graph_[id].origin);
    if (const std::optional<Expr> replacement = replace(id)) RecordReplacement(id, *replacement);
  }
  for (Program::Output& output : program_.outputs) {
    if (!replacements_.contains(output.node)) continue;
    const Node& original = graph_[output.node];
    graph_.origin_tracker().set_current(original.origin);
    output.node = Materialize(GetCurrentValue(output.node)).id();
    graph_.SetNameIfEmpty(output.node, original.name);
  }
  for (Program::Check& check : program_.checks) check.node = GetCurrentValue(check.node).id();
  graph_.origin_tracker().set_current(kNoOrigin);
  if (graph_.size() > size || !replacements_.empty()) EliminateDeadCode(program_);
}

void Rewriter::RecordReplacement(NodeId id, const Expr& replacement) {
  if (replacement == Expr(graph_, id)) return;
  replacements_[id] = replacement;
  user_counts_.resize(graph_.size());
  user_counts_[replacement.id()] = std::min(user_counts_[replacement.id()] + user_counts_[id], 2);
  InheritName({graph_, id}, replacement);
}

Expr Rewriter::GetCurrentValue(NodeId id) const {
  const auto found = replacements_.find(id);
  return found == replacements_.end() ? Expr(graph_, id) : found->second;
}

bool Rewriter::HasReplacedOperands(const Node& node) const {
  return !replacements_.empty() && std::ranges::any_of(node.operands, [&](const Operand& operand) {
    return replacements_.contains(operand.node);
  });
}

Expr Rewriter::RebuildWithCurrentOperands(const Node& node) const {
  std::vector<Expr> operands;
  for (const Operand& operand : node.operands) operands.push_back(GetCurrentValue(operand.node));
  return RebuildNode(graph_, node, operands);
}

std::optional<Expr> Rewriter::RebuildIfNeeded(NodeId id) const {
  if (!HasReplacedOperands(graph_[id])) return std::nullopt;
  return RebuildWithCurrentOperands(graph_[id]);
}

bool Rewriter::IsValidIndex(const Expr& index, int64_t size, bool from_end) const {
  const auto is_in_bounds = [&](const ValueRange& range) {
    return range.IsWithin(from_end ? -static_cast<double>(size) : 0, static_cast<double>(size - 1));
  };
  const auto is_checked = [&](NodeId id) {
    return checked_ranges_.contains(id) && is_in_bounds(checked_ranges_.at(id));
  };
  return is_in_bounds(index.range()) || is_checked(index.id()) ||
         is_checked(StridedView(index).source);
}

std::optional<std::vector<Expr>> MatchElementwise(const Expr& x, ScalarOp op) {
  if (!x.node().Is(op)) return std::nullopt;
  return GetAlignedOperands(x);
}

std::optional<Expr> MatchOpWithScalar(const Expr& x, ScalarOp op, double scalar) {
  const std::optional<std::vector<Expr>> operands = MatchElementwise(x, op);
  if (!operands || operands->back().MatchScalarConstant() != scalar) return std::nullopt;
  return operands->front();
}

int GetConcatAxis(const Expr& x) {
  const auto found = std::ranges::find(x.dimensions(), x.node().As<ConcatOp>()->axis);
  return static_cast<int>(found - x.dimensions().begin());
}

std::vector<Expr> GetConcatParts(const Expr& x) {
  std::vector<Expr> parts;
  Shape shape = x.shape();
  const int axis = GetConcatAxis(x);
  for (const int64_t size : x.node().As<ConcatOp>()->sizes) {
    shape[axis] = size;
    parts.push_back(GetAlignedOperand(x, x.node().operands[parts.size()], shape));
  }
  return parts;
}

void InheritName(const Expr& original, const Expr& replacement) {
  // A scalar constant is one node shared by unrelated users, so no single name describes it.
  if (!replacement.MatchScalarConstant())
    replacement.graph().SetNameIfEmpty(replacement.id(), original.node().name);
}

std::pair<int64_t, int64_t> ComputeIndexBounds(const AffineIndex& index, const Shape& shape) {
  std::pair bounds(index.start, index.start);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t displacement = index.steps[axis] * (shape[axis] - 1);
    (displacement < 0 ? bounds.first : bounds.second) += displacement;
  }
  return bounds;
}

}  // namespace oi::rewrites
