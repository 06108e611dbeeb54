#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace oi {

// An ensemble of decision trees over a row of features. Each tree adds the values of one leaf to
// its targets.
struct Forest {
  // An index into `splits`, or the complement (~) of the index of a leaf's first entry in
  // `leaf_values`.
  using Branch = int32_t;

  struct Split {
    int32_t feature = 0;
    // The test is `value < threshold` if `set` is -1, and otherwise membership in `sets[set]`.
    // Evaluation continues at `pass` if the test is true, and at `fail` if it is false.
    double threshold = 0;
    int32_t set = -1;
    bool nan_passes = false;
    Branch pass = 0;
    Branch fail = 0;
  };

  struct Tree {
    Branch root = 0;
    // Each leaf has a value for the targets [first_target, first_target + target_count).
    int32_t first_target = 0;
    int32_t target_count = 1;
  };

  int32_t target_count = 1;
  std::vector<Tree> trees;
  std::vector<Split> splits;              // A child has a higher index than its parent.
  std::vector<std::vector<double>> sets;  // Each set is sorted.
  std::vector<double> leaf_values;

  void AddScores(std::span<const double> features, std::span<double> targets) const;
};

}  // namespace oi
