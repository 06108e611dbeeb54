#include "engine/kernels/forest/analysis.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

namespace oi {
namespace {

// Numbers the features of threshold splits in ascending order, for cache locality.
void CollectNumericFeatures(ForestAnalysis& analysis, int64_t feature_stride) {
  const std::vector<Forest::Split>& splits = analysis.forest->splits;
  std::unordered_map<int32_t, int32_t> feature_indexes;
  for (const Forest::Split& split : splits) {
    if (split.set < 0 && feature_indexes.try_emplace(split.feature).second) {
      analysis.numeric_offsets.push_back(split.feature);
    }
  }
  std::ranges::sort(analysis.numeric_offsets);
  for (size_t i = 0; i < analysis.numeric_offsets.size(); ++i) {
    feature_indexes[analysis.numeric_offsets[i]] = i;
    analysis.numeric_offsets[i] *= feature_stride;
  }
  for (size_t i = 0; i < splits.size(); ++i) {
    if (splits[i].set < 0) analysis.splits[i].feature_index = feature_indexes[splits[i].feature];
  }
}

ForestAnalysis::CategoricalFeature BuildCategoricalFeature(const Forest& forest,
                                                           std::span<const Forest::Split> tests,
                                                           int64_t feature_stride) {
  CategoryTable categories{.offset = tests[0].feature * feature_stride, .values = {0}};
  std::vector<double>& values = categories.values;
  for (const Forest::Split& test : tests) {
    values.insert(values.end(), forest.sets[test.set].begin(), forest.sets[test.set].end());
  }
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());

  std::vector<std::vector<int32_t>> passing_tests(categories.index_count());
  for (size_t t = 0; t < tests.size(); ++t) {
    for (const double value : forest.sets[tests[t].set])
      passing_tests[categories.GetCategoryIndex(value)].push_back(t);
    if (tests[t].nan_passes) passing_tests[categories.GetCategoryIndex(NAN)].push_back(t);
  }
  return {std::move(categories), static_cast<int32_t>(tests.size()), std::move(passing_tests)};
}

void CollectCategoricalFeatures(ForestAnalysis& analysis, int64_t feature_stride) {
  const Forest& forest = *analysis.forest;
  std::map<int32_t, int32_t> feature_indexes;
  std::map<std::tuple<int32_t, int32_t, bool>, int32_t> test_indexes;
  std::vector<std::vector<Forest::Split>> tests;  // By feature index.
  for (size_t i = 0; i < forest.splits.size(); ++i) {
    const Forest::Split& split = forest.splits[i];
    if (split.set < 0) continue;
    const int32_t feature_index =
        feature_indexes.try_emplace(split.feature, feature_indexes.size()).first->second;
    tests.resize(feature_indexes.size());
    const auto [entry, is_new] = test_indexes.try_emplace(
        {feature_index, split.set, split.nan_passes}, tests[feature_index].size());
    if (is_new) tests[feature_index].push_back(split);
    analysis.splits[i].feature_index = feature_index;
    analysis.splits[i].test = entry->second;
  }
  for (const auto& feature_tests : tests) {
    analysis.categorical_features.push_back(
        BuildCategoricalFeature(forest, feature_tests, feature_stride));
  }
}

}  // namespace

template <typename Real>
Real ConvertThreshold(double threshold) {
  constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
  if (std::isnan(threshold)) return -kInfinity;
  const Real nearest = static_cast<Real>(threshold);
  return nearest < threshold ? std::nextafter(nearest, kInfinity) : nearest;
}
template float ConvertThreshold(double);
template double ConvertThreshold(double);

ForestAnalysis::ForestAnalysis(std::shared_ptr<const Forest> input_forest, int64_t feature_stride)
    : forest(std::move(input_forest)), splits(forest->splits.size()), trees(forest->trees) {
  for (size_t i = splits.size(); i-- > 0;) {
    const Forest::Split& split = forest->splits[i];
    splits[i].depth = 1 + std::max(GetDepth(split.pass), GetDepth(split.fail));
    splits[i].leaf_count = GetLeafCount(split.pass) + GetLeafCount(split.fail);
  }
  std::ranges::sort(trees, {}, [&](const Forest::Tree& tree) {
    return std::tuple(tree.first_target, tree.target_count, GetDepth(tree.root),
                      GetLeafCount(tree.root), tree.root);
  });
  CollectNumericFeatures(*this, feature_stride);
  CollectCategoricalFeatures(*this, feature_stride);
}

}  // namespace oi
