#include "config/codegen/use_analysis.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "expression/axis_map.h"
#include "expression/expr.h"
#include "expression/patterns.h"
#include "expression/printer.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;

constexpr size_t kMaxFusedNodes = 8;
constexpr int64_t kMinMaskBroadcastFactor = 8;

// A content node has an inlined loop for these operators. Any other costs one call per cell, like a
// lambda, so a chain of others is faster as a single lambda.
bool HasInlinedKernel(ScalarOp op) {
  return op == kAdd || op == kSub || op == kMul || op == kDiv || op == kNeg || op == kCast ||
         op == kExp || op == kSqrt || op == kTanh;
}

// An operand that a lambda either takes as an argument or computes in its body.
struct FusionCandidate {
  Operand use;
  bool is_fusible = false;  // Whether the user's expression contains it only once.
  bool is_result = false;   // Whether its cells are only ever copied to the lambda's result.
};

void AppendOperandCandidates(const Graph& graph, const FusionCandidate& candidate,
                             std::vector<FusionCandidate>& candidates) {
  const Node& node = graph[candidate.use.node];
  const ScalarOp op = node.As<ElementwiseOp>()->op;
  const bool is_read_once =
      !print::HasRepeatedOperands(op, graph[node.operands.back().node].range.maybe_nan);
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (MatchScalarConstant(graph[node.operands[i].node])) continue;
    candidates.push_back({ComposeOperand(candidate.use, node.operands[i]), is_read_once,
                          candidate.is_result && op == kSelect && i > 0});
  }
}

std::vector<Operand> GetDistinctUses(const std::vector<FusionCandidate>& candidates) {
  std::vector<Operand> uses;
  for (const FusionCandidate& candidate : candidates) {
    if (!std::ranges::contains(uses, candidate.use)) uses.push_back(candidate.use);
  }
  return uses;
}

// Fuses operands into the elementwise node `id` while the lambda has at most two arguments, and
// sets the node's leaves.
void FuseElementwise(const Graph& graph, NodeId id, UseAnalysis& analysis) {
  const Node& root = graph[id];
  const ScalarOp op = root.As<ElementwiseOp>()->op;
  std::vector<Operand>& leaves = analysis.node_info[id].leaves;
  leaves.clear();
  std::vector<FusionCandidate> candidates;
  AppendOperandCandidates(graph, {{id, MakeAxisRange(0, root.rank())}, true, true}, candidates);
  if (root.rank() == 0 || (HasInlinedKernel(op) && op != kMul)) {
    for (const FusionCandidate& candidate : candidates) leaves.push_back(candidate.use);
    return;
  }
  leaves = GetDistinctUses(candidates);
  if (HasInlinedKernel(op)) return;

  const auto can_fuse = [&](const FusionCandidate& candidate) {
    const Node& node = graph[candidate.use.node];
    return candidate.is_fusible && node.As<ElementwiseOp>() != nullptr &&
           analysis.node_info[candidate.use.node].use_count == 1 && node.stage == root.stage &&
           node.size() == root.size() &&
           (IsRoundingExact(graph, node) || (candidate.is_result && node.cell == root.cell));
  };
  std::vector<NodeId> fused;
  for (size_t next = 0; next < candidates.size() && fused.size() < kMaxFusedNodes;) {
    std::vector<FusionCandidate> expanded = candidates;
    if (can_fuse(candidates[next])) {
      expanded.erase(expanded.begin() + next);
      AppendOperandCandidates(graph, candidates[next], expanded);
      if (GetDistinctUses(expanded).size() <=
          std::max<size_t>(GetDistinctUses(candidates).size(), 2)) {
        fused.push_back(candidates[next].use.node);
        candidates = std::move(expanded);
        continue;
      }
    }
    ++next;
  }
  if (GetDistinctUses(candidates).size() > 2) return;
  leaves = GetDistinctUses(candidates);
  for (const NodeId inner : fused) analysis.node_info[inner].is_fused = true;
}

// Fuses a select into a minimum or maximum if the mask is much smaller than the value, as in
// MaxSim, which avoids a call per cell. The leaves become the mask (twice) and the value.
void FuseMaskedMinMax(const Graph& graph, NodeId id, UseAnalysis& analysis) {
  const Node& node = graph[id];
  const Operand& use = node.operands[0];
  const Node& select = graph[use.node];
  if (!IsMinOrMax(node.As<ReduceOp>()->aggregator) || !select.Is(kSelect) ||
      analysis.node_info[use.node].use_count != 1 || !IsRoundingExact(graph, select)) {
    return;
  }
  const Operand& mask = select.operands[0];
  for (const int branch : {1, 2}) {
    const Operand& value = select.operands[branch];
    const std::optional<double> fill_value =
        MatchScalarConstant(graph[select.operands[3 - branch].node]);
    if (!fill_value || std::isnan(*fill_value) || value.axes.size() < select.rank() ||
        mask.axes.empty() || graph[mask.node].size() * kMinMaskBroadcastFactor > select.size()) {
      continue;
    }
    analysis.node_info[use.node].is_fused = true;
    analysis.node_info[id].leaves = {ComposeOperand(use, mask), ComposeOperand(use, mask),
                                     ComposeOperand(use, value)};
  }
}

// In `e = exp(x - max(x)); e / sum(e)`, a NaN in a row of x makes the entire row NaN, regardless of
// the maximum.
void MarkSoftmax(const Graph& graph, NodeId id, UseAnalysis& analysis) {
  const Axes identity = MakeAxisRange(0, graph[id].rank());
  const std::optional<SoftmaxPattern> softmax = MatchSoftmax(graph, {id, identity});
  if (!softmax) return;
  const auto get_use_count = [&](const Operand& x) { return analysis.node_info[x.node].use_count; };
  const bool has_other_users = get_use_count(softmax->exp) != 2 ||
                               get_use_count(softmax->shifted) != 1 ||
                               get_use_count(softmax->max) != 1;
  const bool has_uniform_layout =
      softmax->input.axes == identity && softmax->shifted.axes == identity &&
      softmax->exp.axes == identity && softmax->max.axes == softmax->sum.axes;
  if (!has_other_users && has_uniform_layout) {
    analysis.node_info[softmax->max.node].is_softmax_max = true;
  }
}

void CountUses(const Graph& graph, const std::vector<NodeId>& roots, UseAnalysis& analysis) {
  for (UseAnalysis::NodeInfo& node_info : analysis.node_info) node_info.use_count = 0;
  for (const NodeId root : roots) {
    if (root != kNoNode) ++analysis.node_info[root].use_count;
  }
  for (const NodeId id : analysis.order) {
    if (analysis.node_info[id].is_fused) continue;
    for (const Operand& leaf : analysis.node_info[id].leaves) {
      UseAnalysis::NodeInfo& node_info = analysis.node_info[leaf.node];
      ++node_info.use_count;
      node_info.latest_use_stage = std::max(node_info.latest_use_stage, graph[id].stage);
    }
  }
}

}  // namespace

// A node's range is that of its rounded values, so 2^24 may have been rounded from 2^24 + 1.
bool IsSmallInteger(const ValueRange& range) {
  return range.integral && range.IsWithin(1 - 0x1p24, 0x1p24 - 1);
}

bool IsRoundingExact(const Graph& graph, const Node& node) {
  const ScalarOp op = node.As<ElementwiseOp>()->op;
  if (node.cell == CellType::kDouble || IsPredicate(op)) return true;
  if (node.cell != CellType::kFloat) return false;
  if (IsSmallInteger(node.range)) return true;
  const bool keeps_precision = op == kNeg || op == kAbs || op == kFloor || op == kCeil ||
                               op == kRound || op == kRelu || op == kMin || op == kMax ||
                               op == kSelect;
  const auto is_double = [&](const Operand& x) { return graph[x.node].cell == CellType::kDouble; };
  return keeps_precision && std::none_of(node.operands.begin() + (op == kSelect ? 1 : 0),
                                         node.operands.end(), is_double);
}

UseAnalysis AnalyzeUses(const Program& program, bool include_checks) {
  const Graph& graph = program.graph;
  std::vector<NodeId> roots = program.GetRoots();
  if (!include_checks) roots.resize(program.outputs.size());
  UseAnalysis analysis{graph.FindReachable(roots),
                       std::vector<UseAnalysis::NodeInfo>(graph.size())};
  for (const NodeId id : analysis.order) analysis.node_info[id].leaves = graph[id].operands;
  CountUses(graph, roots, analysis);
  for (auto id = analysis.order.rbegin(); id != analysis.order.rend(); ++id) {
    const Node& node = graph[*id];
    if (analysis.node_info[*id].is_fused) continue;
    if (node.Is(kDiv)) MarkSoftmax(graph, *id, analysis);
    if (node.As<ElementwiseOp>() != nullptr) FuseElementwise(graph, *id, analysis);
    if (node.As<ReduceOp>() != nullptr) FuseMaskedMinMax(graph, *id, analysis);
  }
  for (; roots.size() > program.outputs.size(); roots.pop_back()) {
    if (roots.back() != kNoNode) analysis.node_info[roots.back()].has_check = true;
  }
  CountUses(graph, roots, analysis);
  return analysis;
}

}  // namespace oi::codegen
