// A forest quantized to bytes, so that a vector evaluates one split in each byte lane.
//
// Each row is first converted to one-byte columns. A rank column contains the number of its
// thresholds that are <= a feature, or -1 for NaN. A set test column contains one result bit per
// set membership test. In both cases a split takes its high branch if `(column & mask) > rank`. The
// mask also routes NaN: with its sign bit cleared, -1 exceeds every rank.
//
// The leaves of a tree are numbered from low to high, and the traversal state is the first leaf
// that is still reachable. It starts at 0, and all splits are applied in preorder, with no branch
// or stack:
//
//   if (leaf == split.first_leaf && (columns[split.column] & split.mask) > split.rank)
//     leaf = split.first_high_leaf;
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/kernels/forest/analysis.h"
#include "tensor/cell_type.h"

namespace oi {

struct QuantizedForest {
  static constexpr int kMaxThresholds = 127;

  struct RankColumn {
    int64_t offset = 0;              // Of the feature in a row.
    std::vector<double> thresholds;  // Ascending, and exact in the type of the features.
  };

  // The results of all set tests on one feature.
  struct SetTestColumns {
    template <typename Real>
    const int8_t* GetResults(const Real* row) const {
      return &test_results[categories.GetCategoryIndex(row[categories.offset]) * count];
    }

    CategoryTable categories;
    int32_t first = 0;
    int32_t count = 0;
    std::vector<int8_t> test_results;  // [category][column]
  };

  // A zero-initialised split has no effect.
  struct Split {
    int32_t column = 0;
    int8_t mask = 0;
    int8_t rank = 0;
    uint8_t first_leaf = 0;
    uint8_t first_high_leaf = 0;
  };

  // A tree with more than 256 leaves is partitioned into several trees. Each has a range of the
  // leaves, and zero leaves instead of the others.
  struct Tree {
    int32_t leaf_count() const { return split_count + 1; }
    size_t GetFirstValueIndex(int64_t target) const { return first_value + target * leaf_count(); }

    int32_t first_target = 0;
    int32_t target_count = 1;
    size_t first_split = 0;
    int32_t split_count = 0;
    size_t first_value = 0;
  };

  int32_t target_count = 1;
  int32_t column_count = 0;
  std::vector<RankColumn> rank_columns;  // These precede the set test columns.
  std::vector<SetTestColumns> set_test_columns;
  std::vector<Tree> trees;
  std::vector<Split> splits;
  std::vector<double> values;  // [tree][target][leaf]
};

// Returns nullopt if the trees or sets are so large that traversal is always faster.
std::optional<QuantizedForest> QuantizeForest(const ForestAnalysis& analysis,
                                              CellType feature_type);

}  // namespace oi
