#include "operations/ml/ensemble.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "base/error.h"

namespace oi::ops {
namespace {

using TreeNode = Ensemble::TreeNode;
using Mode = Ensemble::Mode;

// A Forest has no shared nodes, so a shared node is copied for each use. These bound the copying.
constexpr int64_t kMaxExpansionFactor = 8;
constexpr int64_t kBaseExpansionBudget = 1 << 18;

// Kahn's algorithm: removes nodes without a parent until only cycles and their descendants remain.
void RejectCycles(std::span<const TreeNode> nodes) {
  const auto has_back_edge = [&](const TreeNode& node) {
    return node.mode != Mode::kLeaf &&
           std::min(node.if_true, node.if_false) <= &node - nodes.data();
  };
  if (std::ranges::none_of(nodes, has_back_edge)) return;

  IntList parent_counts(nodes.size());
  for (const TreeNode& node : nodes) {
    if (node.mode == Mode::kLeaf) continue;
    ++parent_counts[node.if_true];
    ++parent_counts[node.if_false];
  }
  std::vector<int32_t> removed;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (parent_counts[i] == 0) removed.push_back(i);
  }
  for (size_t i = 0; i < removed.size(); ++i) {
    const TreeNode& node = nodes[removed[i]];
    if (node.mode == Mode::kLeaf) continue;
    for (const int32_t child : {node.if_true, node.if_false}) {
      if (--parent_counts[child] == 0) removed.push_back(child);
    }
  }
  if (removed.size() < nodes.size())
    ThrowInvalidInput("a tree has a cycle: a node is its own descendant");
}

// Returns the smallest Real that is greater than `x`, or greater than or equal if `inclusive`.
template <typename Real>
double RoundUpThreshold(double x, bool inclusive) {
  const Real nearest = static_cast<Real>(x);
  if (nearest > x || (inclusive && nearest == x)) return nearest;
  return std::nextafter(nearest, static_cast<Real>(kInfinity));
}

bool IsSetTest(const TreeNode& node) {
  return node.mode == Mode::kEqual || node.mode == Mode::kNotEqual || node.mode == Mode::kMember;
}

// Creates a split whose `pass` and `fail` are still indexes into `Ensemble::nodes`.
Forest::Split MakeSplit(const TreeNode& node, bool true_passes) {
  return {.feature = node.feature,
          .nan_passes = node.nan_is_true == true_passes,
          .pass = true_passes ? node.if_true : node.if_false,
          .fail = true_passes ? node.if_false : node.if_true};
}

class ForestBuilder {
 public:
  ForestBuilder(const Ensemble& ensemble, int64_t target_count, AggregateFunction aggregate,
                CellType feature_cell_type, Graph& graph)
      : ensemble_(ensemble),
        target_count_(target_count),
        aggregate_(aggregate),
        feature_cell_type_(feature_cell_type),
        graph_(graph),
        expansion_budget_(kBaseExpansionBudget +
                          kMaxExpansionFactor * (ensemble.nodes.size() + ensemble.weights.size() +
                                                 ensemble.members.size())) {}

  Forest Build() && {
    const int64_t target_range_count = IsAdditive() ? 1 : std::ssize(ensemble_.roots);
    CheckSize(CountCells({target_range_count, target_count_}));
    forest_.target_count = target_range_count * target_count_;
    forest_.splits.reserve(ensemble_.nodes.size() / 2);
    forest_.leaf_values.reserve(ensemble_.weights.size());
    for (const int32_t root : ensemble_.roots) AddTree(root);
    return std::move(forest_);
  }

 private:
  bool IsAdditive() const {
    return aggregate_ == AggregateFunction::kSum || aggregate_ == AggregateFunction::kAverage;
  }

  void CheckSize(int64_t cells) const {
    graph_.limits().Check(&Limits::computed_cells, cells);
    if (cells > INT32_MAX) {
      ThrowUnsupported("the tree ensemble is too large: {} entries exceed the maximum of {}", cells,
                       INT32_MAX);
    }
  }

  void ConsumeExpansionBudget(int64_t work) {
    expansion_budget_ -= work;
    if (expansion_budget_ < 0) {
      ThrowUnsupported(
          "the trees share nodes so heavily that expanding them would multiply their size; export "
          "trees without shared nodes");
    }
  }

  std::span<const Ensemble::Weight> GetLeafWeights(const TreeNode& leaf) const {
    return std::span(ensemble_.weights).subspan(leaf.first, leaf.count);
  }

  void AddTree(int32_t root) {
    const size_t first_split = forest_.splits.size();
    leaves_.clear();
    Forest::Tree tree{.root = AddNode(root)};
    for (size_t i = first_split; i < forest_.splits.size(); ++i) {
      const Forest::Branch pass = AddNode(forest_.splits[i].pass);
      const Forest::Branch fail = AddNode(forest_.splits[i].fail);
      forest_.splits[i].pass = pass;
      forest_.splits[i].fail = fail;
    }

    // The number of values per leaf, and hence each leaf's offset, is known only after all leaves.
    const int32_t first_value = AddLeafValues(tree);
    const auto resolve_leaf = [&](Forest::Branch& branch) {
      if (branch < 0) branch = ~(first_value + ~branch * tree.target_count);
    };
    resolve_leaf(tree.root);
    for (Forest::Split& split : std::span(forest_.splits).subspan(first_split)) {
      resolve_leaf(split.pass);
      resolve_leaf(split.fail);
    }
    forest_.trees.push_back(tree);
  }

  // Adds the node at `index` and returns its branch. A leaf is encoded as ~(index in `leaves_`).
  Forest::Branch AddNode(int32_t index) {
    const TreeNode* node = &ensemble_.nodes[index];
    for (; node->mode != Mode::kLeaf && node->if_true == node->if_false;
         ConsumeExpansionBudget(1)) {
      node = &ensemble_.nodes[node->if_true];
    }
    ConsumeExpansionBudget(1 + node->count);
    if (node->mode == Mode::kLeaf) {
      leaves_.push_back(node);
      return ~static_cast<Forest::Branch>(leaves_.size() - 1);
    }
    CheckSize(std::ssize(forest_.splits) + 1);
    forest_.splits.push_back(IsSetTest(*node) ? MakeSetSplit(*node) : MakeComparisonSplit(*node));
    return static_cast<Forest::Branch>(forest_.splits.size() - 1);
  }

  Forest::Split MakeComparisonSplit(const TreeNode& node) const {
    const bool is_less_than = node.mode == Mode::kLess || node.mode == Mode::kLessEqual;
    const bool equal_fails_split = node.mode == Mode::kLess || node.mode == Mode::kGreaterEqual;
    if (std::isnan(node.value)) return MakeConstantSplit(node, false);
    if (node.value == kInfinity && !equal_fails_split) return MakeConstantSplit(node, is_less_than);
    Forest::Split split = MakeSplit(node, is_less_than);
    split.threshold = feature_cell_type_ == CellType::kDouble
                          ? RoundUpThreshold<double>(node.value, equal_fails_split)
                          : RoundUpThreshold<float>(node.value, equal_fails_split);
    return split;
  }

  // Encodes a condition that has the same `outcome` for every number: none is below -infinity.
  static Forest::Split MakeConstantSplit(const TreeNode& node, bool outcome) {
    Forest::Split split = MakeSplit(node, !outcome);
    split.threshold = -kInfinity;
    return split;
  }

  // Merges the chain of set tests on the `fail` branch that have the same feature and `pass` child.
  Forest::Split MakeSetSplit(const TreeNode& first) {
    const auto make_set_split = [](const TreeNode& node) {
      return MakeSplit(node, node.mode != Mode::kNotEqual);
    };
    Forest::Split split = make_set_split(first);
    std::vector<double> set;
    for (const TreeNode* node = &first; IsSetTest(*node); node = &ensemble_.nodes[split.fail]) {
      const Forest::Split next = make_set_split(*node);
      if (next.feature != split.feature || next.pass != split.pass) break;
      split.fail = next.fail;
      split.nan_passes |= next.nan_passes;
      const std::span values = node->mode == Mode::kMember
                                   ? std::span(ensemble_.members).subspan(node->first, node->count)
                                   : std::span(&node->value, 1);
      ConsumeExpansionBudget(1 + std::ssize(values));
      for (const double value : values) {
        if (RoundToCell(feature_cell_type_, value) == value) set.push_back(value + 0);
      }
    }
    if (set.empty()) {
      split.threshold = -kInfinity;
      return split;
    }
    std::ranges::sort(set);
    set.erase(std::unique(set.begin(), set.end()), set.end());
    const auto [entry, is_new] = set_indexes_.try_emplace(set, forest_.sets.size());
    if (is_new) forest_.sets.push_back(std::move(set));
    split.set = entry->second;
    return split;
  }

  // Sets the target range of `tree`, appends its leaf values, and returns the index of the first.
  int32_t AddLeafValues(Forest::Tree& tree) {
    int32_t low = IsAdditive() ? target_count_ - 1 : 0;
    int32_t high = IsAdditive() ? 0 : target_count_ - 1;
    for (const TreeNode* leaf : leaves_) {
      for (const Ensemble::Weight& weight : GetLeafWeights(*leaf)) {
        low = std::min(low, weight.target);
        high = std::max(high, weight.target);
      }
    }
    tree.first_target = IsAdditive() ? low : forest_.trees.size() * target_count_;
    tree.target_count = std::max(high - low, 0) + 1;

    std::vector<double>& values = forest_.leaf_values;
    const size_t first = values.size();
    const int64_t added_count = std::ssize(leaves_) * tree.target_count;
    CheckSize(first + added_count);
    graph_.budget().Consume(added_count);
    values.resize(first + added_count, IsAdditive()                            ? 0
                                       : aggregate_ == AggregateFunction::kMin ? kInfinity
                                                                               : -kInfinity);
    for (size_t i = 0; i < leaves_.size(); ++i) {
      for (const auto& [target, weight] : GetLeafWeights(*leaves_[i])) {
        double& value = values[first + i * tree.target_count + (target - low)];
        value = IsAdditive()                            ? value + weight
                : aggregate_ == AggregateFunction::kMin ? std::min(value, weight)
                                                        : std::max(value, weight);
      }
    }
    return first;
  }

  const Ensemble& ensemble_;
  int64_t target_count_;
  AggregateFunction aggregate_;
  CellType feature_cell_type_;
  Graph& graph_;
  int64_t expansion_budget_;
  Forest forest_;
  std::map<std::vector<double>, int32_t> set_indexes_;
  std::vector<const TreeNode*> leaves_;  // The leaves of the current tree.
};

}  // namespace

Forest BuildForest(const Ensemble& ensemble, int64_t target_count, AggregateFunction aggregate,
                   CellType feature_cell_type, Graph& graph) {
  RejectCycles(ensemble.nodes);
  return ForestBuilder(ensemble, target_count, aggregate, feature_cell_type, graph).Build();
}

}  // namespace oi::ops
