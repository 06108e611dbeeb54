#include "engine/kernels/forest/quantized_forest.h"

#include <algorithm>
#include <utility>

#include "base/math.h"

namespace oi {
namespace {

constexpr int kMaxLeaves = 256;
constexpr int kMaxPartitionedDepth = 64;
constexpr int kSetTestsPerColumn = 7;  // The sign bit is not used.

// Above these averages, evaluating every split is slower than traversal.
constexpr int64_t kMaxLeavesPerTree = 2048;
constexpr int64_t kMaxSetTestBytesPerSplit = 256;

int32_t CountSetTestColumns(const ForestAnalysis::CategoricalFeature& feature) {
  return static_cast<int32_t>(CeilDiv(feature.test_count, kSetTestsPerColumn));
}

bool ShouldQuantize(const ForestAnalysis& analysis) {
  const int64_t splits = analysis.splits.size();
  int64_t set_test_bytes = 0;
  for (const auto& feature : analysis.categorical_features) {
    set_test_bytes += feature.categories.index_count() * CountSetTestColumns(feature);
  }
  return splits > 0 && splits <= kMaxLeavesPerTree * std::ssize(analysis.trees) &&
         set_test_bytes <= kMaxSetTestBytesPerSplit * splits &&
         std::ranges::all_of(analysis.trees, [&](const Forest::Tree& tree) {
           return analysis.GetLeafCount(tree.root) <= kMaxLeaves ||
                  analysis.GetDepth(tree.root) <= kMaxPartitionedDepth;
         });
}

class ForestQuantizer {
 public:
  explicit ForestQuantizer(const ForestAnalysis& analysis)
      : analysis_(analysis), forest_(*analysis.forest), split_conditions_(forest_.splits.size()) {}

  QuantizedForest Quantize(CellType feature_type) && {
    quantized_.target_count = forest_.target_count;
    quantized_.splits.reserve(forest_.splits.size());
    quantized_.values.reserve(forest_.leaf_values.size());
    AddRankColumns(feature_type);
    AddSetTestColumns();
    for (const Forest::Tree& tree : analysis_.trees) {
      // Each part needs up to one zero leaf per level on each side of its own leaves.
      const int32_t leaves = analysis_.GetLeafCount(tree.root);
      const int32_t leaves_per_part =
          leaves <= kMaxLeaves ? leaves : kMaxLeaves - 2 * analysis_.GetDepth(tree.root);
      for (int32_t first = 0; first < leaves; first += leaves_per_part)
        AddTree(tree, first, first + leaves_per_part);
    }
    return std::move(quantized_);
  }

 private:
  void AddRankColumns(CellType feature_type) {
    std::vector<std::vector<std::pair<double, int32_t>>> splits_by_feature(
        analysis_.numeric_offsets.size());
    const auto convert = [&](double x) {
      return feature_type == CellType::kDouble ? ConvertThreshold<double>(x)
                                               : ConvertThreshold<float>(x);
    };
    for (size_t i = 0; i < forest_.splits.size(); ++i) {
      const Forest::Split& split = forest_.splits[i];
      if (split.set < 0)
        splits_by_feature[analysis_.splits[i].feature_index].emplace_back(convert(split.threshold),
                                                                          i);
    }
    for (size_t feature_index = 0; feature_index < splits_by_feature.size(); ++feature_index) {
      AddRankColumns(analysis_.numeric_offsets[feature_index], splits_by_feature[feature_index]);
    }
    quantized_.column_count = quantized_.rank_columns.size();
  }

  void AddRankColumns(int64_t offset, std::span<std::pair<double, int32_t>> splits) {
    std::ranges::sort(splits, {}, &std::pair<double, int32_t>::first);
    std::vector<QuantizedForest::RankColumn>& columns = quantized_.rank_columns;
    columns.push_back({offset, {splits[0].first}});
    for (const auto& [threshold, split] : splits) {
      if (threshold != columns.back().thresholds.back()) {
        if (columns.back().thresholds.size() == QuantizedForest::kMaxThresholds) {
          columns.push_back({offset});
        }
        columns.back().thresholds.push_back(threshold);
      }
      split_conditions_[split] = {
          .column = static_cast<int32_t>(columns.size() - 1),
          .mask = static_cast<int8_t>(forest_.splits[split].nan_passes ? -1 : 0x7f),
          .rank = static_cast<int8_t>(columns.back().thresholds.size() - 1)};
    }
  }

  void AddSetTestColumns() {
    const auto bit = [](int32_t test) {
      return static_cast<int8_t>(1 << test % kSetTestsPerColumn);
    };
    for (const ForestAnalysis::CategoricalFeature& feature : analysis_.categorical_features) {
      const int32_t count = CountSetTestColumns(feature);
      std::vector<int8_t> test_results(feature.passing_tests.size() * count);
      for (size_t category = 0; category < feature.passing_tests.size(); ++category) {
        for (const int32_t test : feature.passing_tests[category]) {
          test_results[category * count + test / kSetTestsPerColumn] |= bit(test);
        }
      }
      quantized_.set_test_columns.push_back(
          {feature.categories, quantized_.column_count, count, std::move(test_results)});
      quantized_.column_count += count;
    }
    for (size_t i = 0; i < forest_.splits.size(); ++i) {
      if (forest_.splits[i].set < 0) continue;
      const ForestAnalysis::SplitInfo& info = analysis_.splits[i];
      split_conditions_[i] = {.column = quantized_.set_test_columns[info.feature_index].first +
                                        info.test / kSetTestsPerColumn,
                              .mask = bit(info.test)};
    }
  }

  // Adds the part of `tree` that leads to leaves [first, end).
  void AddTree(const Forest::Tree& tree, int32_t first, int32_t end) {
    const size_t first_split = quantized_.splits.size();
    leaves_.clear();
    AddBranch(tree.root, first, end);
    quantized_.trees.push_back({tree.first_target, tree.target_count, first_split,
                                static_cast<int32_t>(leaves_.size() - 1),
                                quantized_.values.size()});
    for (int32_t t = 0; t < tree.target_count; ++t) {
      for (const double* leaf : leaves_) quantized_.values.push_back(leaf == nullptr ? 0 : leaf[t]);
    }
  }

  // `first` and `end` are relative to the first leaf of `branch`. The recursion depth is at most
  // kMaxLeaves.
  void AddBranch(Forest::Branch branch, int32_t first, int32_t end) {
    if (end <= 0 || first >= analysis_.GetLeafCount(branch)) return leaves_.push_back(nullptr);
    if (branch < 0) return leaves_.push_back(&forest_.leaf_values[~branch]);
    const Forest::Split& split = forest_.splits[branch];
    const size_t split_index = quantized_.splits.size();
    quantized_.splits.push_back(split_conditions_[branch]);
    quantized_.splits[split_index].first_leaf = leaves_.size();
    AddBranch(GetLowBranch(split), first, end);
    quantized_.splits[split_index].first_high_leaf = leaves_.size();
    const int32_t low_leaf_count = analysis_.GetLeafCount(GetLowBranch(split));
    AddBranch(GetHighBranch(split), first - low_leaf_count, end - low_leaf_count);
  }

  const ForestAnalysis& analysis_;
  const Forest& forest_;
  std::vector<QuantizedForest::Split>
      split_conditions_;               // One per split of `forest_`, without leaf indexes.
  std::vector<const double*> leaves_;  // Of the current tree. Null denotes a zero leaf.
  QuantizedForest quantized_;
};

}  // namespace

std::optional<QuantizedForest> QuantizeForest(const ForestAnalysis& analysis,
                                              CellType feature_type) {
  if (!ShouldQuantize(analysis)) return std::nullopt;
  return ForestQuantizer(analysis).Quantize(feature_type);
}

}  // namespace oi
