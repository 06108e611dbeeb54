// The analysis of a forest that every kernel needs for packing.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "expression/forest.h"

namespace oi {

// Kernels take a split's high branch if the feature is at or above the threshold, or in the set.
inline Forest::Branch GetLowBranch(const Forest::Split& split) {
  return split.set < 0 ? split.pass : split.fail;
}
inline Forest::Branch GetHighBranch(const Forest::Split& split) {
  return split.set < 0 ? split.fail : split.pass;
}

// Returns the smallest value of type Real that takes the high branch.
template <typename Real>
Real ConvertThreshold(double threshold);

// The union of the sets that one feature is tested against.
struct CategoryTable {
  int64_t offset = 0;          // Of the feature in a row.
  std::vector<double> values;  // Sorted, and never empty.

  // Returns the index of `x` in `values`; values.size() for NaN; values.size() + 1 for any other
  // `x`.
  size_t GetCategoryIndex(double x) const {
    size_t index = 0;
    for (size_t remaining = values.size(); remaining > 1; remaining -= remaining / 2) {
      index += values[index + remaining / 2] <= x ? remaining / 2 : 0;
    }
    const size_t fallback_index = values.size() + !std::isnan(x);
    return fallback_index ^ ((index ^ fallback_index) & -static_cast<size_t>(values[index] == x));
  }
  size_t index_count() const { return values.size() + 2; }
};

struct ForestAnalysis {
  // The distinct set tests of one feature.
  struct CategoricalFeature {
    CategoryTable categories;
    int32_t test_count = 0;
    std::vector<std::vector<int32_t>> passing_tests;  // By category index.
  };

  struct SplitInfo {
    int32_t feature_index =
        0;             // Into `numeric_offsets`, or `categorical_features` for a set split.
    int32_t test = 0;  // The index among the set tests of its feature.
    int32_t depth = 0;
    int32_t leaf_count = 0;
  };

  ForestAnalysis(std::shared_ptr<const Forest> input_forest, int64_t feature_stride);

  int32_t GetDepth(Forest::Branch branch) const { return branch < 0 ? 0 : splits[branch].depth; }
  int32_t GetLeafCount(Forest::Branch branch) const {
    return branch < 0 ? 1 : splits[branch].leaf_count;
  }

  std::shared_ptr<const Forest> forest;
  std::vector<int64_t> numeric_offsets;  // Row offsets of the features of threshold splits.
  std::vector<CategoricalFeature> categorical_features;
  std::vector<SplitInfo> splits;
  std::vector<Forest::Tree>
      trees;  // In summation order, in which adjacent trees have similar shapes.
};

// Partitions `trees` into consecutive groups of at most `width` trees with the same targets.
template <typename Tree>
std::vector<std::span<const Tree>> GroupTrees(const std::vector<Tree>& trees, size_t width) {
  std::vector<std::span<const Tree>> groups;
  for (const Tree& tree : trees) {
    const bool fits = !groups.empty() && groups.back().size() < width &&
                      groups.back()[0].first_target == tree.first_target &&
                      groups.back()[0].target_count == tree.target_count;
    if (!fits) groups.emplace_back(&tree, 0);
    groups.back() = {groups.back().data(), groups.back().size() + 1};
  }
  return groups;
}

}  // namespace oi
