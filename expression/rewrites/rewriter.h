// Shared by all passes: the traversal that replaces a program's nodes, and pattern matchers.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "expression/builder.h"
#include "expression/program.h"

namespace oi::rewrites {

class Rewriter {
 public:
  // Returns the replacement for a node, or nullopt to keep the node.
  using ReplaceCallback = std::function<std::optional<Expr>(NodeId)>;
  using Rule = std::function<std::optional<Expr>(const Expr&)>;

  explicit Rewriter(Program& program);

  // Applies `rule` to each node of one of `Kinds`, in the node's own shape, after its operands have
  // been rewritten.
  template <typename... Kinds>
  void ApplyRule(const Rule& rule) {
    static_assert(sizeof...(Kinds) > 0);
    ApplyRuleIf([](const Node& node) { return (std::holds_alternative<Kinds>(node.op) || ...); },
                rule);
  }

  // Calls `replace` for each node in topological order, redirects the roots to the replacements,
  // and eliminates dead code.
  void ReplaceNodes(const ReplaceCallback& replace);

  // Returns the replacement for the already visited node `id`, or the node itself if it has none.
  Expr GetCurrentValue(NodeId id) const;
  bool HasReplacedOperands(const Node& node) const;

  Expr RebuildWithCurrentOperands(const Node& node) const;

  // Rebuilds node `id` if any of its operands has been replaced, and otherwise returns nullopt.
  std::optional<Expr> RebuildIfNeeded(NodeId id) const;

  // Whether more than one node or root reads `x`, so that rewriting one user cannot eliminate it.
  bool IsShared(const Expr& x) const {
    return x.id() < user_counts_.size() && user_counts_[x.id()] > 1;
  }

  // Whether `index` is in bounds for an axis of `size` in every document that passes the checks.
  bool IsValidIndex(const Expr& index, int64_t size, bool from_end) const;

 private:
  void ApplyRuleIf(bool (*predicate)(const Node&), const Rule& rule);
  void RecordReplacement(NodeId id, const Expr& replacement);

  Program& program_;
  Graph& graph_;
  std::vector<int> user_counts_;
  absl::flat_hash_map<NodeId, Expr> replacements_;
  absl::flat_hash_map<NodeId, ValueRange> checked_ranges_;
};

// Returns the operands of `x` if it is the elementwise operation `op`.
std::optional<std::vector<Expr>> MatchElementwise(const Expr& x, ScalarOp op);

// Returns `a` if `x` is `a op scalar`.
std::optional<Expr> MatchOpWithScalar(const Expr& x, ScalarOp op, double scalar);

// For a concatenation `x`: its axis and its parts, both in terms of the axes of `x`.
int GetConcatAxis(const Expr& x);
std::vector<Expr> GetConcatParts(const Expr& x);

// Assigns the name of `original` to `replacement`, unless that already has a name.
void InheritName(const Expr& original, const Expr& replacement);

// Returns the minimum and maximum of `index` over `shape`.
std::pair<int64_t, int64_t> ComputeIndexBounds(const AffineIndex& index, const Shape& shape);

}  // namespace oi::rewrites
