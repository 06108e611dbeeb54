#include "config/codegen/forest_form.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <optional>

namespace oi::codegen {
namespace {

// About five seconds of compilation.
constexpr double kMaxCompiledSplits = 10'000;

// Statistics of the expression for one row of features.
struct ForestSize {
  double split_count = 0;
  double min_path_length = 0;  // A lower bound on the sum of the mean depths of one target's trees.
  int64_t max_leaf_count = 0;
  int max_depth = 0;
};

ForestSize MeasureForest(const Forest& forest) {
  struct SubtreeSize {
    int64_t leaf_count = 1;
    int depth = 0;
  };
  std::vector<SubtreeSize> subtrees(forest.splits.size());
  const auto get_size = [&](Forest::Branch branch) {
    return branch < 0 ? SubtreeSize() : subtrees[branch];
  };
  for (size_t i = forest.splits.size(); i-- > 0;) {
    const SubtreeSize pass = get_size(forest.splits[i].pass);
    const SubtreeSize fail = get_size(forest.splits[i].fail);
    subtrees[i] = {std::min<int64_t>(pass.leaf_count + fail.leaf_count, INT32_MAX),
                   1 + std::max(pass.depth, fail.depth)};
  }
  ForestSize size;
  for (const Forest::Tree& tree : forest.trees) {
    const auto [leaf_count, depth] = get_size(tree.root);
    size.split_count += static_cast<double>(leaf_count - 1) * tree.target_count;
    size.min_path_length += std::log2(leaf_count) * tree.target_count / forest.target_count;
    size.max_leaf_count = std::max(size.max_leaf_count, leaf_count);
    size.max_depth = std::max(size.max_depth, depth);
  }
  return size;
}

// Whether a content node would use a forest evaluator, by the rules of its `FastForest` and
// `VMForest`.
bool FitsForestEvaluator(const Forest& forest, const ForestSize& size) {
  if (size.max_depth > kMaxTreeDepth || forest.splits.size() >= (1 << FLT_MANT_DIG)) return false;
  if (forest.sets.empty() && size.max_leaf_count <= 2048) return true;
  const auto is_supported_set = [](const std::vector<double>& set) {
    return set.size() <= 255 &&
           std::ranges::all_of(set, [](double member) { return std::isfinite(member); });
  };
  return size.max_leaf_count > 12 && size.min_path_length > 2500 &&
         std::ranges::all_of(forest.sets, is_supported_set);
}

// Returns nullopt if a leaf is too large or too small to be the sum of two floats.
std::optional<int> CountLeafTerms(const Forest& forest) {
  int term_count = 1;
  for (const double leaf : forest.leaf_values) {
    if (!(std::abs(leaf) <= FLT_MAX)) return std::nullopt;
    const double error = leaf - static_cast<float>(leaf);
    if (std::abs(error - static_cast<float>(error)) > 0x1p-48 * std::abs(leaf)) return std::nullopt;
    if (error != 0) term_count = 2;
  }
  return term_count;
}

}  // namespace

ForestForm SelectForestForm(const Graph& graph, const Node& node, Dialect dialect) {
  const bool has_double_features = graph[node.operands[0].node].cell == CellType::kDouble;
  if (!has_double_features && node.cell != CellType::kDouble) return {.uses_float_trees = true};
  if (dialect == Dialect::kModel) return {};  // Java compiles nothing.

  const Forest& forest = *node.As<ForestOp>()->forest;
  const ForestSize size = MeasureForest(forest);
  const double row_count = static_cast<double>(node.size()) / forest.target_count;
  if (size.split_count * row_count <= kMaxCompiledSplits) return {};
  const std::optional<int> leaf_term_count = CountLeafTerms(forest);
  if (!leaf_term_count || !FitsForestEvaluator(forest, size)) return {.is_interpreted = true};

  ForestForm form = {.uses_float_trees = true,
                     .leaf_term_count = node.cell == CellType::kDouble ? *leaf_term_count : 1};
  if (!has_double_features) return form;
  for (const Forest::Split& split : forest.splits) {
    if (IsThresholdSplit(split)) form.ranked_thresholds[split.feature].push_back(split.threshold);
  }
  double threshold_count = 0;
  for (auto& [feature, thresholds] : form.ranked_thresholds) {
    std::ranges::sort(thresholds);
    thresholds.erase(std::ranges::unique(thresholds).begin(), thresholds.end());
    threshold_count += static_cast<double>(thresholds.size());
  }
  form.is_interpreted = threshold_count * row_count > kMaxCompiledSplits;
  return form;
}

}  // namespace oi::codegen
