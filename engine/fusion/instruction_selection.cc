#include "engine/fusion/instruction_selection.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/kernels/fused_patterns.h"

namespace oi {
namespace {

using enum ScalarOp;

// A node reads its operands exactly, so one double among them makes its arithmetic double.
CellType GetComputeType(const Graph& graph, const Node& node) {
  CellType cell = DecayCellType(node.cell);
  for (const Operand& operand : node.operands)
    cell = PromoteCellTypes(cell, graph[operand.node].cell);
  return cell;
}  // A node reads its operands exactly, so it computes in double if any operand is double.

double EstimateCycles(ScalarOp op) {
  if (op == kDiv) return 3;
  return op >= kSqrt && op <= kAtan ? 8 : 1;
}

// A power that is rounded to float can use an approximation instead of the C library.
void SelectFastPowerKernel(const Graph& graph, FusedOperation& operation, SimdTarget simd) {
  const Node& exponent = graph[operation.operands[1].node];
  if (const auto* constant = exponent.As<ConstantOp>();
      constant != nullptr && exponent.shape.empty() && operation.cell == CellType::kFloat) {
    if (const RowKernel kernel = SelectSmallPowerKernel(simd, constant->value.LoadCell(0))) {
      operation.elementwise.kernel = kernel;
      operation.operands.pop_back();
      return;
    }
  }
  operation.elementwise.kernel = SelectApproximatePowerKernel(simd);
  operation.cell = CellType::kDouble;
}

// Sets the kernel or the aggregator of `operation`, which computes `node`.
struct KernelSelector {
  const Graph& graph;
  const Node& node;
  SimdTarget simd;
  FusedOperation& operation;

  void operator()(const ElementwiseOp& elementwise) const {
    const ScalarOp op = elementwise.op;
    if (op == kCast) return;
    const RowKernel kernel = SelectElementwiseKernel(simd, operation.cell, op);
    operation.elementwise = {kernel != nullptr ? kernel : SelectLibmKernel(operation.cell),
                             EstimateCycles(op), op};
    if (op == kPow && node.cell == CellType::kFloat) SelectFastPowerKernel(graph, operation, simd);
  }
  void operator()(const ReduceOp& reduce) const { operation.aggregator = reduce.aggregator; }
  void operator()(const ContractOp&) const { operation.aggregator = Aggregator::kSum; }
};

FusedOperation SelectUnfusedOperation(const Graph& graph, const FusionGroup::Member& member,
                                      SimdTarget simd) {
  const Node& node = graph[member.id];
  FusedOperation operation{&member, node.operands, GetComputeType(graph, node)};
  std::visit(KernelSelector{graph, node, simd, operation}, *MatchFusibleOp(node));
  return operation;
}

// The number of uses of each member inside the group.
using UseCounts = absl::flat_hash_map<NodeId, int>;

// Matches one pattern against a member and the members that have no other user.
class PatternMatcher {
 public:
  PatternMatcher(const Graph& graph, const UseCounts& use_counts, const FusedPattern& pattern,
                 NodeId root)
      : graph_(graph), use_counts_(use_counts), pattern_(pattern), root_(graph[root]) {}

  bool TryMatch() { return MatchOperation(0, root_); }

  // Valid after TryMatch() has returned true.
  std::vector<Operand> GetVariables() const {
    std::vector<Operand> variables(pattern_.CountVariables());
    for (size_t index = 1; index < pattern_.size(); ++index) {
      if (!IsOperation(index)) variables[pattern_.tokens[index].variable] = *operands_[index];
    }
    return variables;
  }
  void CollectInteriorNodes(absl::flat_hash_set<NodeId>& interior_nodes) const {
    for (size_t index = 1; index < pattern_.size(); ++index) {
      if (IsOperation(index)) interior_nodes.insert(operands_[index]->node);
    }
  }

 private:
  bool IsOperation(size_t index) const {
    return pattern_.tokens[index].variable == FusedPattern::kOperation;
  }

  // Both match all tokens from `index` on, so that a later failure backtracks to the other operand
  // order.
  bool MatchOperation(size_t index, const Node& node) {
    const ScalarOp op = pattern_.tokens[index].op;
    if (!node.Is(op) || node.cell != CellType::kFloat ||
        GetComputeType(graph_, node) != node.cell) {
      return false;
    }
    for (int i = 0; i < GetArity(op); ++i)
      operands_[pattern_.GetOperandIndex(index, i)] = &node.operands[i];
    if (MatchTokens(index + 1)) return true;
    if (op != kAdd && op != kMul) return false;
    std::swap(operands_[index + 1], operands_[pattern_.GetOperandIndex(index, 1)]);
    return MatchTokens(index + 1);
  }

  bool MatchTokens(size_t index) {
    if (index == pattern_.size()) return CoversAllUses();
    const Operand& operand = *operands_[index];
    if (IsOperation(index)) {
      const bool has_same_loops =
          std::ssize(operand.axes) == root_.rank() && std::ranges::is_sorted(operand.axes);
      return has_same_loops && use_counts_.contains(operand.node) &&
             MatchOperation(index, graph_[operand.node]);
    }
    for (size_t earlier = 1; earlier < index; ++earlier) {
      if (pattern_.tokens[earlier].variable == pattern_.tokens[index].variable &&
          *operands_[earlier] != operand) {
        return false;
      }
    }
    return MatchTokens(index + 1);
  }

  // Returns whether the match covers every use of each of its interior nodes.
  bool CoversAllUses() const {
    for (size_t index = 1; index < pattern_.size(); ++index) {
      if (!IsOperation(index)) continue;
      int covered = 0;
      for (size_t other = 1; other < pattern_.size(); ++other) {
        if (operands_[other]->node != operands_[index]->node) continue;
        if (!IsOperation(other)) return false;
        covered += std::count(&operands_[1], &operands_[other], operands_[other]) == 0 ? 1 : 0;
      }
      if (covered != use_counts_.at(operands_[index]->node)) return false;
    }
    return true;
  }

  const Graph& graph_;
  const UseCounts& use_counts_;
  const FusedPattern& pattern_;
  const Node& root_;
  std::array<const Operand*, FusedPattern::kMaxTokens> operands_ = {};  // One per token.
};

// Assigns to `operation` the kernel of the longest pattern that is rooted at it, if any.
void SelectFusedPattern(const Graph& graph, const UseCounts& use_counts, SimdTarget simd,
                        FusedOperation& operation, absl::flat_hash_set<NodeId>& interior_nodes) {
  std::optional<PatternMatcher> best;
  size_t longest = 0;
  for (size_t i = 0; i < fused_patterns::kTable.size(); ++i) {
    const FusedPattern& pattern = fused_patterns::kTable[i];
    if (pattern.tokens[0].op != operation.elementwise.op || pattern.size() <= longest) continue;
    PatternMatcher matcher(graph, use_counts, pattern, operation.member->id);
    if (!matcher.TryMatch()) continue;
    best.emplace(matcher);
    longest = pattern.size();
    operation.elementwise.kernel = SelectPatternKernel(simd, i);
    operation.elementwise.cycles = 0;
    for (const FusedPattern::Token& token : std::span(pattern.tokens).first(longest)) {
      operation.elementwise.cycles +=
          token.variable == FusedPattern::kOperation ? EstimateCycles(token.op) / 2 : 0.5;
    }
  }
  if (!best) return;
  operation.operands = best->GetVariables();
  best->CollectInteriorNodes(interior_nodes);
}

}  // namespace

std::vector<FusedOperation> SelectInstructions(const Graph& graph, const FusionGroup& group,
                                               SimdTarget simd) {
  UseCounts use_counts;
  for (const FusionGroup::Member& member : group.members) {
    for (const Operand& operand : graph[member.id].operands) {
      if (const auto found = use_counts.find(operand.node); found != use_counts.end())
        ++found->second;
    }
    use_counts[member.id] = 0;
  }
  std::vector<FusedOperation> operations;
  absl::flat_hash_set<NodeId> interior_nodes;
  for (size_t i = group.members.size(); i-- > 0;) {
    if (interior_nodes.contains(group.members[i].id)) continue;
    operations.push_back(SelectUnfusedOperation(graph, group.members[i], simd));
    SelectFusedPattern(graph, use_counts, simd, operations.back(), interior_nodes);
  }
  std::ranges::reverse(operations);
  return operations;
}

std::string FormatProfileLabel(const Graph& graph, const FusionGroup& group, SimdTarget simd) {
  std::vector<std::string> names;
  for (const FusionGroup::Member& member : group.members) {
    const Node& node = graph[member.id];
    const FusedOperation operation = SelectUnfusedOperation(graph, member, simd);
    std::string name = operation.aggregator ? GetAggregatorName(*operation.aggregator)
                                            : GetScalarOpInfo(operation.elementwise.op).name;
    if (node.As<ContractOp>() != nullptr) name = "dot";
    if (operation.elementwise.kernel == SelectLibmKernel(operation.cell)) name.insert(0, "libm:");
    if (operation.cell == CellType::kDouble) name += ":f64";
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return absl::StrCat("fused(", absl::StrJoin(names, " "), ")");
}

}  // namespace oi
