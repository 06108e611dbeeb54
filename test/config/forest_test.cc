// The forms of large forests, and the features that a forest reads.
#include <gmock/gmock.h>
#include <re2/re2.h>

#include <array>
#include <cmath>
#include <random>

#include "config/codegen.h"
#include "config/codegen/cell_liveness.h"
#include "config/codegen/forest_form.h"
#include "expression/parser.h"
#include "test/config/program_builder.h"

namespace oi {
namespace {

constexpr int kForestFeatureCount = 5;

// Complete trees of 64 leaves. Adjacent thresholds round to the same float.
std::shared_ptr<Forest> MakeDoubleForest(int tree_count, int threshold_count) {
  std::mt19937 random(1);
  auto forest = std::make_shared<Forest>();
  for (int tree = 0; tree < tree_count; ++tree) {
    const auto first_split = static_cast<int>(forest->splits.size());
    const auto get_branch = [&](int node) {
      return node < 63 ? first_split + node : ~(64 * tree + node - 63);
    };
    forest->trees.push_back({first_split});
    for (int node = 0; node < 63; ++node) {
      forest->splits.push_back({static_cast<int>(random() % kForestFeatureCount),
                                1 + 1e-12 * static_cast<double>(random() % threshold_count), -1,
                                random() % 2 == 0, get_branch(2 * node + 1),
                                get_branch(2 * node + 2)});
    }
    for (int leaf = 0; leaf < 64; ++leaf)
      forest->leaf_values.push_back(std::normal_distribution()(random));
  }
  return forest;
}

Program MakeDoubleForestProgram(const std::shared_ptr<Forest>& forest) {
  ProgramBuilder builder;
  builder.AddOutput(
      ScoreForest(CellType::kDouble, forest,
                  builder.AddInput("x", {1, kForestFeatureCount}, ElementType::kDouble)));
  return std::move(builder.program);
}

codegen::ForestForm GetForestForm(const Program& program) {
  return codegen::SelectForestForm(program.graph, program.graph[program.outputs[0].node],
                                   Dialect::kProfile);
}

// Scores rows that are on, and directly beside, the thresholds.
void ExpectDoublePrecision(const Forest& forest, const Program& program,
                           const ExpressionModule& module) {
  const Program parsed = ParseModule(module);
  std::mt19937 random(2);
  for (int row = 0; row < 20; ++row) {
    std::vector<double> x;
    while (x.size() < kForestFeatureCount) {
      const double threshold = forest.splits[random() % forest.splits.size()].threshold;
      const std::array candidates = {threshold, std::nextafter(threshold, 0),
                                     threshold, std::nextafter(threshold, 2),
                                     kNan,      kInfinity,
                                     -1e300};
      x.push_back(candidates[random() % candidates.size()]);
    }
    const std::array inputs = {Array::FromValues(CellType::kDouble, {1, kForestFeatureCount}, x)};
    EXPECT_NEAR(Evaluate(parsed, inputs)[0].LoadCell(0), Evaluate(program, inputs)[0].LoadCell(0),
                1e-13);
  }
}

TEST(ForestForm, LargeDoubleForestContainsOnlyFloats) {
  for (const int threshold_count : {30, 1'000'000}) {
    const auto forest = MakeDoubleForest(165, threshold_count);
    const Program program = MakeDoubleForestProgram(forest);
    EXPECT_TRUE(ShouldUseFastForest(program));
    EXPECT_EQ(GetForestForm(program).is_interpreted, threshold_count > 30);
    const ExpressionModule module = EmitModule(program);
    int tree_sum_count = 0;
    for (const ExpressionModule::Function& function : module.functions) {
      if (!function.name.ends_with("_trees") && !function.name.ends_with("_residuals")) continue;
      ++tree_sum_count;
      static const RE2 kNumber(R"( (-?\d[\d.e+-]*))");
      re2::StringPiece remaining(function.expression);
      for (double number = 0; RE2::FindAndConsume(&remaining, kNumber, &number);)
        ASSERT_EQ(static_cast<float>(number), number);
      EXPECT_FALSE(function.expression.contains("<="));
    }
    EXPECT_EQ(tree_sum_count, 2);
    ExpectDoublePrecision(*forest, program, module);
  }
}

TEST(ForestForm, SmallDoubleForestIsCompiled) {
  const codegen::ForestForm form = GetForestForm(MakeDoubleForestProgram(MakeDoubleForest(100, 9)));
  EXPECT_FALSE(form.uses_float_trees || form.is_interpreted);
}

TEST(ForestForm, LeafOutsideFloatRangeIsInterpreted) {
  const auto forest = MakeDoubleForest(165, 30);
  forest->leaf_values[0] = 1e-60;
  const Program program = MakeDoubleForestProgram(forest);
  EXPECT_FALSE(ShouldUseFastForest(program));
  EXPECT_TRUE(GetForestForm(program).is_interpreted);
  ExpectDoublePrecision(*forest, program, EmitModule(program));
}

TEST(CellLiveness, FollowsSlicesConcatsAndElementwiseOperations) {
  ProgramBuilder builder;
  const Expr x = builder.AddInput("x", {1, 6});
  const Expr tested = builder.AddInput("tested", {1, 1});
  const Expr untested = builder.AddInput("untested", {1, 1});
  builder.program.inputs[0].binding = {.columns = {"a", "b", "c", "d", "e", "f"}};
  const Expr scaled =
      Apply(ScalarOp::kMul, CellType::kFloat, {x, builder.AddInput("scale", {1, 6})});
  auto forest = std::make_shared<Forest>();
  forest->trees = {{0}};
  forest->splits = {{2, 0, -1, false, ~0, 1}, {4, 0, -1, false, ~1, ~2}};
  forest->leaf_values = {1, 2, 3};
  builder.AddOutput(
      ScoreForest(CellType::kFloat, forest, Concat({untested, Slice(scaled, 1, 2, 3), tested}, 1)));
  builder.AddOutput(Slice(x, 1, 0, 1));
  const std::vector<std::vector<bool>> expected = {
      {false, true, true, false, true, true}, {false}, {true}, {}};
  EXPECT_EQ(codegen::FindUnusedFeatures(builder.program), expected);

  builder.AddOutput(Reduce(Aggregator::kSum, CellType::kFloat, scaled, {1}));
  EXPECT_THAT(codegen::FindUnusedFeatures(builder.program)[0], testing::Each(false));
}

}  // namespace
}  // namespace oi
