#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <set>

#include "engine/kernels/forest/packed_forest.h"
#include "engine/kernels/forest/row_parallel.h"
#include "engine/kernels/forest/traversal.h"
#include "engine/kernels/forest/tree_parallel.h"
#include "engine/step.h"
#include "test/engine/harness.h"

namespace oi {
namespace {

struct ForestParams {
  const char* name;
  int tree_count = 70;
  int max_leaves = 20;
  int feature_count = 9;
  int target_count = 1;
  double set_split_fraction = 0;
  bool unbalanced = false;
  bool double_leaves = false;
  bool is_quantizable = true;
};

void PrintTo(const ForestParams& params, std::ostream* out) { *out << params.name; }

class ForestKernels : public testing::TestWithParam<ForestParams> {
 protected:
  ForestKernels() {
    forest_->target_count = params_.target_count;
    for (int i = 0; i < params_.tree_count; ++i) {
      const int first = SampleIndex(2) * SampleIndex(params_.target_count);
      const int count = first == 0 ? params_.target_count : 1;
      forest_->trees.push_back(
          {GrowTree(1 + SampleIndex(params_.max_leaves), count), first, count});
    }
  }

  int SampleIndex(int n) { return random_() % n; }
  double SampleUniform() { return std::uniform_real_distribution<>(-1, 1)(random_); }

  double SampleThreshold() {
    constexpr double kEdges[] = {0, -0.0, kInfinity, -kInfinity, 1e300, -1e300, 1e-300, 1e-45, NAN};
    if (SampleIndex(12) == 0) return kEdges[SampleIndex(std::size(kEdges))];
    return SampleIndex(2) ? SampleUniform() : static_cast<float>(SampleUniform());
  }

  Forest::Branch GrowTree(int leaf_count, int target_count) {
    if (leaf_count == 1) {
      for (int t = 0; t < target_count; ++t) {
        const double value = SampleUniform() * std::pow(10, -SampleIndex(12));
        forest_->leaf_values.push_back(params_.double_leaves ? value : static_cast<float>(value));
      }
      return ~static_cast<Forest::Branch>(forest_->leaf_values.size() - target_count);
    }
    Forest::Split split{SampleIndex(params_.feature_count), SampleThreshold(), -1,
                        SampleIndex(2) == 0};
    if (std::abs(SampleUniform()) < params_.set_split_fraction) {
      std::set<double> values = {SampleThreshold() > 0 ? 0.1 : kInfinity};
      for (int i = SampleIndex(8); i > 0; --i) values.insert(SampleIndex(12) - 1);
      forest_->sets.emplace_back(values.begin(), values.end());
      split.set = SampleIndex(forest_->sets.size());
    }
    const Forest::Branch split_index = forest_->splits.size();
    forest_->splits.push_back(split);
    const int pass_leaf_count = params_.unbalanced ? (SampleIndex(2) ? 1 : leaf_count - 1)
                                                   : 1 + SampleIndex(leaf_count - 1);
    // Route nearly all rows to the larger subtree, so that they reach the deep leaves.
    if (params_.unbalanced && SampleIndex(50) != 0) {
      split.threshold = pass_leaf_count == 1 ? -kInfinity : kInfinity;
      split.nan_passes = pass_leaf_count != 1;
    }
    split.pass = GrowTree(pass_leaf_count, target_count);
    split.fail = GrowTree(leaf_count - pass_leaf_count, target_count);
    forest_->splits[split_index] = split;
    return split_index;
  }

  // Returns feature values that equal a split threshold, or differ from it by 1 ulp.
  template <typename Real>
  std::vector<Real> SampleRows(int count) {
    std::vector<std::vector<double>> edges(params_.feature_count, {0, -0.0, NAN, kInfinity});
    for (const Forest::Split& split : forest_->splits) {
      edges[split.feature].push_back(split.set < 0 ? split.threshold : SampleIndex(12) - 1);
    }
    std::vector<Real> cells;
    for (int i = 0; i < count * params_.feature_count; ++i) {
      const std::vector<double>& feature_edges = edges[i % params_.feature_count];
      const Real x = feature_edges[SampleIndex(SampleIndex(8) ? feature_edges.size() : 4)];
      cells.push_back(
          SampleIndex(2) ? x : std::nextafter(x, static_cast<Real>(SampleUniform() * kInfinity)));
    }
    return cells;
  }

  template <typename Real, typename Kernel>
  std::vector<double> RunKernel(const Kernel& kernel, const std::vector<Real>& cells, int count) {
    std::vector<double> scores(count * params_.target_count);
    const std::shared_ptr<std::byte> scratch = AllocateAligned(kernel.scratch_bytes());
    std::fill_n(scratch.get(), kernel.scratch_bytes(), std::byte{0xa5});
    kernel.Score({count, cells.data(), params_.feature_count, scores.data(), params_.target_count},
                 scratch.get());
    return scores;
  }

  template <typename Real>
  void CheckAllKernels(CellType cell) {
    constexpr int kRows = 200;
    const std::vector<Real> cells = SampleRows<Real>(kRows);
    const ForestLayout layout{.feature_type = cell, .score_type = CellType::kDouble};
    const ForestAnalysis analysis(forest_, 1);
    const std::vector<double> scalar_scores =
        RunKernel(*MakeTraversalKernel(analysis, layout), cells, kRows);
    for (int row = 0; row < kRows; ++row) {
      const auto* first = &cells[row * params_.feature_count];
      std::vector<double> expected(params_.target_count);
      forest_->AddScores(std::vector<double>(first, first + params_.feature_count), expected);
      for (int t = 0; t < params_.target_count; ++t) {
        ASSERT_NEAR(scalar_scores[row * params_.target_count + t], expected[t], 1e-13)
            << "row " << row;
      }
    }

    // The other kernels must be bit-identical to the scalar traversal, for any row count.
    const auto expect_bit_identical = [&](const auto& kernel, const std::string& name) {
      for (const int count : {1, 33, 64, 65, 129, kRows}) {
        const std::vector<Real> prefix(cells.begin(),
                                       cells.begin() + count * params_.feature_count);
        EXPECT_EQ(RunKernel(kernel, prefix, count),
                  std::vector(scalar_scores.begin(),
                              scalar_scores.begin() + count * params_.target_count))
            << name << ", " << count << " rows";
      }
    };
    const std::optional<QuantizedForest> quantized = QuantizeForest(analysis, cell);
    ASSERT_EQ(quantized.has_value(), params_.is_quantizable);
    for (const SimdTarget simd : GetSupportedSimdTargets()) {
      SCOPED_TRACE(GetSimdTargetName(simd));
      const PackedForest packed(forest_, layout, simd, kRows);
      expect_bit_identical(packed, packed.FormatProfileLabel());
      if (!quantized) continue;
      const auto row_parallel = MakeRowParallelKernel(*quantized, layout, simd);
      ASSERT_TRUE(row_parallel != nullptr || simd == SimdTarget::kBaseline);
      if (row_parallel) expect_bit_identical(*row_parallel, row_parallel->name());
      if (const auto kernel = MakeTreeParallelKernel(*quantized, layout, simd))
        expect_bit_identical(*kernel, kernel->name());
    }
  }

  const ForestParams& params_ = GetParam();
  std::mt19937 random_{7};
  std::shared_ptr<Forest> forest_ = std::make_shared<Forest>();
};

TEST_P(ForestKernels, ScoreFloatFeatures) { CheckAllKernels<float>(CellType::kFloat); }
TEST_P(ForestKernels, ScoreDoubleFeatures) { CheckAllKernels<double>(CellType::kDouble); }

TEST_P(ForestKernels, ScoreRowsInAnyLayoutAndStage) {
  const int64_t width = params_.feature_count;
  Program program;
  const auto add_forest_output = [&](const Expr& rows) {
    AddOutput(program, ScoreForest(CellType::kFloat, forest_, rows));
  };
  add_forest_output(AddInput(program, {width}));
  add_forest_output(
      Slice(AddInput(program, {2 * width}, ElementType::kDouble), 0, 2 * width - 1, width, -2));
  add_forest_output(Transpose(AddInput(program, {width, 2, 3}), {2, 1, 0}));
  add_forest_output(AddInput(program, {2, width}, ElementType::kFloat, Stage::kQuery));
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 20), 1e-7), "");
}

INSTANTIATE_TEST_SUITE_P(
    Seeded, ForestKernels,
    testing::Values(
        ForestParams{.name = "Default"},
        ForestParams{.name = "NoTrees", .tree_count = 0, .is_quantizable = false},
        ForestParams{.name = "OnlyLeaves", .max_leaves = 1, .is_quantizable = false},
        ForestParams{.name = "Stumps", .max_leaves = 2, .feature_count = 1},
        ForestParams{
            .name = "ManyThresholds", .tree_count = 130, .max_leaves = 64, .feature_count = 3},
        ForestParams{
            .name = "ManyFeatures", .tree_count = 130, .max_leaves = 40, .feature_count = 600},
        ForestParams{.name = "Sets", .set_split_fraction = 0.4},
        ForestParams{.name = "OnlySets", .set_split_fraction = 1},
        ForestParams{
            .name = "Targets", .tree_count = 150, .target_count = 5, .set_split_fraction = 0.1},
        ForestParams{.name = "DoubleLeaves", .target_count = 2, .double_leaves = true},
        ForestParams{.name = "PartitionedTrees",
                     .tree_count = 9,
                     .max_leaves = 900,
                     .feature_count = 40,
                     .target_count = 2},
        ForestParams{.name = "Unbalanced", .tree_count = 30, .max_leaves = 256, .unbalanced = true},
        ForestParams{.name = "Deep",
                     .tree_count = 14,
                     .max_leaves = 700,
                     .unbalanced = true,
                     .is_quantizable = false},
        ForestParams{
            .name = "Huge", .tree_count = 5, .max_leaves = 15000, .is_quantizable = false}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace oi
