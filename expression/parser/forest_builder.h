// Recognizes decision forests in an expression. Numbers, comparisons of a scalar with numbers, and
// sums of `if` trees over these are deferred: they are added to the graph only when another
// operation needs their value. A forest thus becomes one node, and its splits create no nodes.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "expression/parser/primitives.h"

namespace oi::parser {

// `feature op number`, `isNan(feature)`, or `feature in set`.
struct SplitCondition {
  Expr feature;
  ScalarOp op = ScalarOp::kEqual;
  double number = 0;
  std::shared_ptr<const std::vector<double>> set;
  bool negated = false;
};

// An index into the splits of a ForestBuilder, or -1 and a leaf value.
struct Subtree {
  int64_t split_index = -1;
  double leaf = 0;
};

using TreeSum = std::vector<Subtree>;

// An entry of the lowering's operand stack: a deferred value, or a Value in the graph.
using StackValue = std::variant<double, SplitCondition, Subtree, TreeSum, Value>;

std::optional<double> MatchNumber(const StackValue& stack_value);

class ForestBuilder {
 public:
  explicit ForestBuilder(Graph& graph) : graph_(graph) {}

  // Returns `op` applied to `operands` if the result can be deferred too. Only then are `operands`
  // moved from.
  std::optional<StackValue> TryDefer(ScalarOp op, std::span<StackValue> operands);

  // Adds the nodes for `stack_value` to the graph.
  Value BuildValue(StackValue stack_value);

 private:
  struct DeferredSplit {
    SplitCondition condition;
    Subtree if_true;
    Subtree if_false;
    int64_t subtree_split_count;  // Includes this split and its descendants.
  };

  int64_t CountSplits(const Subtree& tree) const {
    return tree.split_index < 0 ? 0 : splits_[tree.split_index].subtree_split_count;
  }
  std::optional<Subtree> MatchBranch(const StackValue& stack_value);
  Expr BuildSelects(const Subtree& tree);
  Expr BuildSum(const TreeSum& trees);
  Expr BuildForest(const TreeSum& trees);

  Graph& graph_;
  std::deque<DeferredSplit> splits_;
  // The single trees that are already in the graph.
  absl::flat_hash_map<NodeId, Subtree> built_trees_;
  int64_t copied_split_count_ = 0;  // Splits copied from `built_trees_` into other trees.
};

}  // namespace oi::parser
