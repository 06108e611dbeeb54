#include "engine/planner/branch_analysis.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "expression/cost_model.h"

namespace oi {
namespace {

constexpr int kUnusedNode = -1;

// Bounds the cost of the analysis, and the number of conditions that one step tests.
constexpr int kMaxBranchDepth = 4;

// A cheaper branch does not repay the separate step that computes its condition.
constexpr double kMinSkippedCost = 8192;

// Returns the condition under which the select `node` reads its operand `index`, or nullopt if it
// is not a select on a scalar.
std::optional<BranchCondition> MatchBranchCondition(const Graph& graph, const Node& node,
                                                    size_t index) {
  if (!node.Is(ScalarOp::kSelect) || index == 0 || !node.operands[0].axes.empty())
    return std::nullopt;
  const NodeId condition = node.operands[0].node;
  if (graph[condition].stage == Stage::kConstant) return std::nullopt;
  if (!graph[condition].Is(ScalarOp::kNot)) return BranchCondition{condition, index == 1};
  return BranchCondition{graph[condition].operands[0].node, index != 1};
}

template <typename T>
class ConditionalStep final : public Step {
 public:
  ConditionalStep(std::unique_ptr<Step> step, View condition, bool value)
      : step_(std::move(step)), condition_(std::move(condition)), value_(value) {}

  void Run(const Frame& frame) const override {
    const T* cells = frame.GetData<const T>(condition_);
    for (int64_t document = 0; document < frame.document_count; ++document) {
      if ((cells[document * condition_.document_stride] != 0) == value_) return step_->Run(frame);
    }
  }

 private:
  std::unique_ptr<Step> step_;
  View condition_;
  bool value_;
};

}  // namespace

BranchAnalysis::BranchAnalysis(const PlanningContext& context)
    : branches_(1), branch_by_node_(context.graph().size(), kUnusedNode) {
  const Graph& graph = context.graph();
  for (const NodeId root : context.program.GetRoots()) AddUse(root, 0);
  for (NodeId id = 0; id < graph.size(); ++id) {
    // Steps loop up to an extent, and an input step reports invalid elements, so both always run.
    for (const std::optional<NodeExtent>& extent : context.extents.GetAll(id)) {
      if (extent) AddUse(extent->length, 0);
    }
    if (graph[id].As<InputOp>() != nullptr) AddUse(id, 0);
  }
  std::map<std::tuple<int, NodeId, bool>, int> branch_indexes;
  for (NodeId id = graph.size(); id-- > 0;) {
    const int branch = branch_by_node_[id];
    if (branch == kUnusedNode) continue;
    const Node& node = graph[id];
    if (branch != 0) branches_[branch].cost += EstimateCost(node);
    const int depth = branches_[branch].depth;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const std::optional<BranchCondition> condition = MatchBranchCondition(graph, node, i);
      if (!condition || depth == kMaxBranchDepth) {
        AddUse(node.operands[i].node, branch);
        continue;
      }
      const auto [entry, is_new] =
          branch_indexes.try_emplace({branch, condition->node, condition->value}, branches_.size());
      if (is_new) branches_.push_back({branch, depth + 1, *condition});
      AddUse(node.operands[i].node, entry->second);
    }
  }
  for (size_t i = branches_.size(); i-- > 1;) {
    if (branches_[i].parent != 0) branches_[branches_[i].parent].cost += branches_[i].cost;
  }
}

std::vector<NodeId> BranchAnalysis::GetConditionNodes() const {
  std::vector<NodeId> nodes;
  for (const Branch& branch : branches_) {
    if (branch.cost >= kMinSkippedCost) nodes.push_back(branch.condition.node);
  }
  return nodes;
}

std::vector<BranchCondition> BranchAnalysis::GetConditions(const KernelMatch& match) const {
  int branch = kUnusedNode;
  for (const NodeId id : match.results) branch = FindCommonAncestor(branch, branch_by_node_[id]);
  std::vector<BranchCondition> conditions;
  for (; branch > 0; branch = branches_[branch].parent) {
    if (branches_[branch].cost >= kMinSkippedCost)
      conditions.push_back(branches_[branch].condition);
  }
  return conditions;
}

// A parent has a lower index than its children.
int BranchAnalysis::FindCommonAncestor(int a, int b) const {
  if (a == kUnusedNode || b == kUnusedNode) return std::max(a, b);
  while (a != b) {
    int& later = a > b ? a : b;
    later = branches_[later].parent;
  }
  return a;
}

void BranchAnalysis::AddUse(NodeId id, int branch) {
  if (id != kNoNode) branch_by_node_[id] = FindCommonAncestor(branch_by_node_[id], branch);
}

std::unique_ptr<Step> MakeConditionalStep(std::unique_ptr<Step> step, const View& condition,
                                          bool value) {
  if (condition.cell == CellType::kDouble)
    return std::make_unique<ConditionalStep<double>>(std::move(step), condition, value);
  return std::make_unique<ConditionalStep<float>>(std::move(step), condition, value);
}

}  // namespace oi
