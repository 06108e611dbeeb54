#include "expression/parser/forest_builder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "expression/builder.h"
#include "expression/slice_merging.h"

namespace oi::parser {
namespace {

using enum ScalarOp;

// With fewer splits, selects are as fast as a forest, and they fuse with adjacent operations.
constexpr int64_t kMinForestSplits = 4;

// A forest reads an entire tensor instead of individual cells, unless more than this many of its
// cells are unused.
constexpr int64_t kMaxUnreadCells = 1 << 16;

// Trees that are inlined into other trees may add up to this multiple of the parsed split count.
constexpr int64_t kMaxCopyFactor = 16;

const Expr* MatchScalar(const StackValue& stack_value) {
  const auto* value = std::get_if<Value>(&stack_value);
  return value != nullptr && value->type.is_scalar() ? &value->cells : nullptr;
}

std::optional<SplitCondition> MatchCondition(const StackValue& feature, ScalarOp op,
                                             const StackValue& bound) {
  const std::optional<double> number = MatchNumber(bound);
  if (MatchScalar(feature) == nullptr || !number || std::isnan(*number)) return std::nullopt;
  // A split supports only `<`, so `<=` and `>` require a threshold greater than the bound.
  if (*number == kInfinity && (op == kLessEqual || op == kGreater)) return std::nullopt;
  const Expr& x = *MatchScalar(feature);
  // Vespa's fast forest evaluator has no NaN test, so emitted code compares a feature that contains
  // the result of isNan.
  if (x.node().Is(kIsNan) && op == kLess && *number > 0 && *number <= 1) {
    return SplitCondition{.feature = GetAlignedOperands(x)[0], .op = kIsNan, .negated = true};
  }
  return SplitCondition{x, op, *number};
}

std::optional<Subtree> MatchSubtree(const StackValue& stack_value) {
  if (const auto* tree = std::get_if<Subtree>(&stack_value)) return *tree;
  if (const std::optional<double> number = MatchNumber(stack_value)) {
    return Subtree{.leaf = *number};
  }
  return std::nullopt;
}

std::optional<StackValue> TryAddTrees(StackValue& a, StackValue& b) {
  const auto is_tree_sum = [](const StackValue& x) {
    return std::holds_alternative<TreeSum>(x) || MatchSubtree(x);
  };
  if (!is_tree_sum(a) || !is_tree_sum(b) || (MatchNumber(a) && MatchNumber(b))) return std::nullopt;
  const auto take_trees = [](StackValue& x) {
    const std::optional<Subtree> tree = MatchSubtree(x);
    return tree ? TreeSum{*tree} : std::move(std::get<TreeSum>(x));
  };
  TreeSum longer = take_trees(a);
  TreeSum shorter = take_trees(b);
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  longer.insert(longer.end(), shorter.begin(), shorter.end());
  return longer;
}

Expr BuildCondition(const SplitCondition& condition) {
  std::vector<Expr> operands = {condition.feature};
  if (condition.op != kIsNan) {
    operands.push_back(Number(condition.feature.graph(), condition.number));
  }
  const Expr result = condition.set != nullptr
                          ? BuildMembershipTest({{}, condition.feature}, *condition.set).cells
                          : Apply(condition.op, CellType::kDouble, std::move(operands));
  return condition.negated ? Apply(kNot, CellType::kDouble, {result}) : result;
}

// Encodes `condition` in `split`. Returns true if `split` passes when `condition` is true, and
// false if it passes when `condition` is false.
bool EncodeCondition(const SplitCondition& condition, Forest::Split& split, Forest& forest) {
  const ScalarOp op = condition.op;
  if (op == kEqual || op == kNotEqual) {
    split.set = static_cast<int32_t>(forest.sets.size());
    forest.sets.push_back(condition.set != nullptr ? *condition.set
                                                   : std::vector{condition.number});
    std::ranges::sort(forest.sets.back());
  } else if (op == kIsNan) {
    split.threshold = -kInfinity;
  } else {
    const bool inclusive = op == kLessEqual || op == kGreater;
    split.threshold = inclusive ? std::nextafter(condition.number, kInfinity) : condition.number;
  }
  split.nan_passes = op == kIsNan || op == kGreater || op == kGreaterEqual;
  return (op == kNotEqual || op == kGreater || op == kGreaterEqual) == condition.negated;
}

// Returns the feature that `split` reads. A set cannot contain NaN, so emitted code replaces NaN by
// a number first. This absorbs that replacement into `split.nan_passes`.
Expr AbsorbNanReplacement(const Expr& feature, Forest::Split& split, const Forest& forest) {
  if (split.set < 0 || !feature.node().Is(kSelect)) return feature;
  const std::vector<Expr> select = GetAlignedOperands(feature);
  const std::optional<double> replacement = select[1].MatchScalarConstant();
  if (!replacement || std::isnan(*replacement) || !select[0].node().Is(kIsNan) ||
      GetAlignedOperands(select[0])[0] != select[2] ||
      PromoteCellTypes(select[1].cell(), select[2].cell()) != feature.cell()) {
    return feature;
  }
  split.nan_passes = std::ranges::binary_search(forest.sets[split.set], *replacement);
  return select[2];
}

// Returns the feature that `split` reads. A threshold on `isNan(x)` becomes a split on x that fails
// for every number.
Expr AbsorbIsNan(const Expr& feature, Forest::Split& split, bool& passes_if_true) {
  if (split.set >= 0 || !feature.node().Is(kIsNan)) return feature;
  const bool number_passes = 0 < split.threshold;
  split.nan_passes = (1 < split.threshold) != number_passes;
  split.threshold = -kInfinity;
  passes_if_true = passes_if_true != number_passes;
  return GetAlignedOperands(feature)[0];
}

// Slices of one tensor are read in place. Other features are concatenated.
MergedSlices BuildFeatureRow(const std::vector<Expr>& features) {
  const std::optional<MergedSlices> row = MergeSlices(features);
  if (row && row->cells.shape().back() <= std::ssize(features) + kMaxUnreadCells) return *row;
  int outer_rank = 0;
  for (const Expr& feature : features) outer_rank = std::max(outer_rank, feature.rank());
  std::vector<Expr> parts;
  std::vector<int64_t> indexes;
  for (const Expr& feature : features) {
    indexes.push_back(std::ssize(parts));
    parts.push_back(Unsqueeze(PrependUnitAxes(feature, outer_rank), {outer_rank}));
  }
  return {Concat(parts, outer_rank), std::move(indexes)};
}

}  // namespace

std::optional<double> MatchNumber(const StackValue& stack_value) {
  if (const auto* number = std::get_if<double>(&stack_value)) return *number;
  const Expr* scalar = MatchScalar(stack_value);
  return scalar != nullptr ? scalar->MatchScalarConstant() : std::nullopt;
}

std::optional<StackValue> ForestBuilder::TryDefer(ScalarOp op, std::span<StackValue> operands) {
  if (op == kAdd) return TryAddTrees(operands[0], operands[1]);
  if (op == kIsNan) return MatchCondition(operands[0], op, 0.0);
  if (const std::optional<ScalarOp> swapped = GetSwappedComparison(op)) {
    const std::optional<SplitCondition> condition = MatchCondition(operands[0], op, operands[1]);
    return condition ? condition : MatchCondition(operands[1], *swapped, operands[0]);
  }
  auto* condition = std::get_if<SplitCondition>(operands.data());
  if (condition != nullptr && op == kNot) {
    condition->negated = !condition->negated;
    return std::move(*condition);
  }
  if (condition == nullptr || op != kSelect) return std::nullopt;
  const std::optional<Subtree> if_true = MatchBranch(operands[1]);
  const std::optional<Subtree> if_false = MatchBranch(operands[2]);
  if (!if_true || !if_false) return std::nullopt;
  splits_.push_back({std::move(*condition), *if_true, *if_false,
                     1 + CountSplits(*if_true) + CountSplits(*if_false)});
  return Subtree{std::ssize(splits_) - 1};
}

Value ForestBuilder::BuildValue(StackValue stack_value) {
  if (auto* value = std::get_if<Value>(&stack_value)) return std::move(*value);
  if (const auto* number = std::get_if<double>(&stack_value)) return {{}, Number(graph_, *number)};
  if (const auto* condition = std::get_if<SplitCondition>(&stack_value)) {
    return {{}, BuildCondition(*condition)};
  }
  if (const auto* sum = std::get_if<TreeSum>(&stack_value)) return {{}, BuildSum(*sum)};
  const Subtree& tree = std::get<Subtree>(stack_value);
  Expr score = BuildSum({tree});
  if (score.rank() == 0) built_trees_.emplace(score.id(), tree);
  return {{}, std::move(score)};
}

// A branch may also be a call of a function whose body is one tree, which is how deep trees are
// emitted.
std::optional<Subtree> ForestBuilder::MatchBranch(const StackValue& stack_value) {
  if (const std::optional<Subtree> tree = MatchSubtree(stack_value)) return tree;
  const Expr* scalar = MatchScalar(stack_value);
  const auto built = scalar != nullptr ? built_trees_.find(scalar->id()) : built_trees_.end();
  if (built == built_trees_.end()) return std::nullopt;
  const int64_t copied = copied_split_count_ + CountSplits(built->second);
  if (copied > kMaxCopyFactor * std::ssize(splits_)) return std::nullopt;
  copied_split_count_ = copied;
  return built->second;
}

// The recursion depth is less than kMinForestSplits.
Expr ForestBuilder::BuildSelects(const Subtree& tree) {
  if (tree.split_index < 0) return Number(graph_, tree.leaf);
  const DeferredSplit& deferred = splits_[tree.split_index];
  return Apply(kSelect, CellType::kDouble,
               {BuildCondition(deferred.condition), BuildSelects(deferred.if_true),
                BuildSelects(deferred.if_false)});
}

Expr ForestBuilder::BuildSum(const TreeSum& trees) {
  int64_t split_count = 0;
  for (const Subtree& tree : trees) split_count += CountSplits(tree);
  if (split_count >= kMinForestSplits) return BuildForest(trees);
  Expr sum = BuildSelects(trees[0]);
  for (size_t i = 1; i < trees.size(); ++i) {
    sum = Apply(kAdd, CellType::kDouble, {sum, BuildSelects(trees[i])});
  }
  return sum;
}

Expr ForestBuilder::BuildForest(const TreeSum& trees) {
  auto forest = std::make_shared<Forest>();
  std::vector<Expr> features;
  absl::flat_hash_map<std::pair<NodeId, Axes>, int32_t> feature_indexes;
  // The source of each entry of `forest->splits`.
  std::vector<const DeferredSplit*> deferred_splits;
  const auto add_branch = [&](const Subtree& tree) -> Forest::Branch {
    if (tree.split_index < 0) {
      forest->leaf_values.push_back(tree.leaf);
      return -static_cast<Forest::Branch>(forest->leaf_values.size());
    }
    deferred_splits.push_back(&splits_[tree.split_index]);
    return static_cast<Forest::Branch>(deferred_splits.size()) - 1;
  };
  for (const Subtree& tree : trees) {
    forest->trees.push_back({add_branch(tree)});
    while (forest->splits.size() < deferred_splits.size()) {
      const DeferredSplit& deferred = *deferred_splits[forest->splits.size()];
      Forest::Split split;
      bool passes_if_true = EncodeCondition(deferred.condition, split, *forest);
      const Expr feature = AbsorbIsNan(
          AbsorbNanReplacement(deferred.condition.feature, split, *forest), split, passes_if_true);
      const auto [entry, is_new] =
          feature_indexes.try_emplace({feature.id(), feature.dimensions()}, features.size());
      if (is_new) features.push_back(feature);
      split.feature = entry->second;
      split.pass = add_branch(passes_if_true ? deferred.if_true : deferred.if_false);
      split.fail = add_branch(passes_if_true ? deferred.if_false : deferred.if_true);
      forest->splits.push_back(split);
    }
  }
  const MergedSlices row = BuildFeatureRow(features);
  for (Forest::Split& split : forest->splits) {
    split.feature = static_cast<int32_t>(row.indexes[split.feature]);
  }
  return Squeeze(ScoreForest(CellType::kDouble, std::move(forest), row.cells),
                 {row.cells.rank() - 1});
}

}  // namespace oi::parser
