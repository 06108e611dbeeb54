#include "expression/rewrites/merge_forests.h"

#include <algorithm>
#include <tuple>

namespace oi::rewrites {
namespace {

bool HaveSameSplits(const Forest& a, const Forest& b) {
  const auto fields = [](const Forest::Split& s) {
    return std::tie(s.feature, s.threshold, s.set, s.nan_passes, s.pass, s.fail);
  };
  return std::ranges::equal(a.trees, b.trees, {}, &Forest::Tree::root, &Forest::Tree::root) &&
         std::ranges::equal(a.splits, b.splits, {}, fields, fields) && a.sets == b.sets &&
         a.leaf_values.size() == b.leaf_values.size();
}

// Appends the trees of `forest` to `merged`. The caller then appends `values_per_leaf` values for
// each of their leaves to `merged.leaf_values`.
void AppendTrees(const Forest& forest, int32_t first_target, int32_t values_per_leaf,
                 Forest& merged) {
  const auto split_offset = static_cast<int32_t>(merged.splits.size());
  const auto set_offset = static_cast<int32_t>(merged.sets.size());
  const auto leaf_offset = static_cast<int32_t>(merged.leaf_values.size());
  const auto relocate = [&](Forest::Branch branch) {
    return branch >= 0 ? split_offset + branch : ~(leaf_offset + ~branch * values_per_leaf);
  };
  for (const Forest::Tree& tree : forest.trees)
    merged.trees.push_back({relocate(tree.root), first_target, values_per_leaf});
  for (Forest::Split split : forest.splits) {
    if (split.set >= 0) split.set += set_offset;
    split.pass = relocate(split.pass);
    split.fail = relocate(split.fail);
    merged.splits.push_back(split);
  }
  merged.sets.insert(merged.sets.end(), forest.sets.begin(), forest.sets.end());
}

}  // namespace

Forest MergeForests(std::span<const Forest* const> forests) {
  Forest merged{.target_count = static_cast<int32_t>(forests.size())};
  for (int32_t first = 0, end = 0; first < merged.target_count; first = end) {
    const Forest& forest = *forests[first];
    while (++end < merged.target_count && HaveSameSplits(forest, *forests[end])) continue;
    AppendTrees(forest, first, end - first, merged);
    for (size_t leaf = 0; leaf < forest.leaf_values.size(); ++leaf) {
      for (int32_t i = first; i < end; ++i)
        merged.leaf_values.push_back(forests[i]->leaf_values[leaf]);
    }
  }
  return merged;
}

}  // namespace oi::rewrites
