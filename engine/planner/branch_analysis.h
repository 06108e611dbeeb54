// Finds the nodes that only one branch of a select on a scalar condition reads, as in ONNX's If.
// Their steps are skipped if no document of a block takes that branch. The select then reads
// unspecified cells, and discards them.
#pragma once

#include <memory>
#include <vector>

#include "engine/planner/planning_context.h"
#include "engine/step.h"

namespace oi {

// Requires that the scalar `node` is nonzero if `value` is true, and otherwise that it is zero.
struct BranchCondition {
  NodeId node = kNoNode;
  bool value = true;
};

class BranchAnalysis {
 public:
  explicit BranchAnalysis(const PlanningContext& context);

  // Returns the nodes of all conditions that GetConditions() can return. They must be stored.
  std::vector<NodeId> GetConditionNodes() const;

  // Returns the conditions under which a result of `match` is read, innermost first.
  std::vector<BranchCondition> GetConditions(const KernelMatch& match) const;

 private:
  // Branches form a tree. Branch 0 is its root, which is always taken.
  struct Branch {
    int parent = 0;
    int depth = 0;
    BranchCondition condition;
    double cost = 0;  // Includes the nested branches.
  };

  int FindCommonAncestor(int a, int b) const;
  void AddUse(NodeId id, int branch);

  std::vector<Branch> branches_;
  std::vector<int> branch_by_node_;  // The innermost branch that contains all uses of each node.
};

// Returns a step that runs `step` only if some document's cell of `condition` equals `value` as a
// boolean.
std::unique_ptr<Step> MakeConditionalStep(std::unique_ptr<Step> step, const View& condition,
                                          bool value);

}  // namespace oi
