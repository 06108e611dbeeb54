#include <gtest/gtest.h>

#include <random>

#include "test/engine/harness.h"
#include "test/engine/networks.h"

namespace oi::networks {
namespace {

constexpr int64_t kJoinKeyCount = 60;

// Returns integers in [-2, end - 2), and now and then -0, NaN or a fraction.
Array MakeJoinCells(std::mt19937_64& random, const Shape& shape, int end, CellType cell) {
  constexpr double kSpecialValues[] = {-0.0, kNan, 0.5, kInfinity};
  std::vector<double> cells(CountCells(shape));
  for (double& value : cells) {
    value =
        random() % 16 == 0 ? kSpecialValues[random() % 4] : static_cast<double>(random() % end) - 2;
  }
  return Array::FromValues(cell, shape, cells);
}

std::string CompareJoinWithReference(const Program& program, std::mt19937_64& random, int end) {
  const auto make_document = [&](int) {
    Document document;
    for (const Program::Input& input : program.inputs) {
      document.push_back(
          MakeJoinCells(random, input.port.shape, end, program.graph[input.node].cell));
    }
    return document;
  };
  return CompareWithReference(program, MakeDocuments(program, 3, make_document), 1e-6);
}

// The loop axes are [key, probe, channel].
TEST(HashJoin, MatchesReference) {
  using enum Aggregator;
  for (uint64_t seed = 0; seed < 72; ++seed) {
    std::mt19937_64 random(seed);
    const Aggregator aggregator =
        std::array{kSum, kProd, kMax, kMin, kPropagatingMax, kPropagatingMin}[seed % 6];
    const ElementType element = random() % 2 == 0 ? ElementType::kFloat : ElementType::kDouble;
    const int key_width = 1 + static_cast<int>(random() % 3);
    const int end = key_width == 1 ? kJoinKeyCount + 4 : 5;
    Program program;
    Expr condition = Number(program.graph, 1);
    for (int i = 0; i < key_width; ++i) {
      const Expr keys = random() % 2 == 0 && key_width == 1
                            ? Iota(program.graph, kJoinKeyCount)
                            : Constant(program.graph, MakeJoinCells(random, {kJoinKeyCount}, end,
                                                                    CellType::kFloat));
      const Expr probes = AddInput(program, {9, random() % 4 == 0 ? 5 : 1}, element,
                                   random() % 4 == 0 ? Stage::kQuery : Stage::kDocument);
      const Expr is_equal = ApplyFloat(ScalarOp::kEqual, {probes, Unsqueeze(keys, {1, 2})});
      condition = ApplyFloat(ScalarOp::kAnd, {condition, is_equal});
    }
    const Expr value = AddInput(program, {random() % 2 == 0 ? kJoinKeyCount : 1, 9, 5}, element);
    const Expr identity = Number(program.graph, GetReductionIdentity(aggregator));
    Expr terms = Apply(ScalarOp::kSelect, value.cell(), {condition, value, identity});
    if (random() % 2 == 0) {
      terms = Apply(ScalarOp::kSelect, value.cell(), {AddInput(program, {9, 1}), terms, identity});
    }
    const Axes axes = std::array<Axes, 4>{{{1}, {0}, {2}, {0, 1, 2}}}[random() % 4];
    AddOutput(program, Reduce(aggregator, value.cell(), terms, axes));
    EXPECT_EQ(CountSteps(program, "join"), 1) << seed;
    EXPECT_EQ(CompareJoinWithReference(program, random, end), "") << seed;
  }
}

// The data has shape [key, channel], and the updates [update, channel].
TEST(HashJoin, ScatterKeepsLastUpdate) {
  constexpr int64_t kUpdateCount = 40;
  std::mt19937_64 random(0);
  for (const int64_t target_columns : {1, 3}) {
    for (const int64_t first_update : {kJoinKeyCount, kJoinKeyCount + 1}) {
      Program program;
      const Expr cells = Concat({AddInput(program, {kJoinKeyCount, 3}),
                                 AddInput(program, {kUpdateCount, 3}, ElementType::kDouble)},
                                0);
      const Expr indexes = Unsqueeze(Iota(program.graph, kJoinKeyCount), {1, 2});
      const Expr updates =
          Unsqueeze(Iota(program.graph, kUpdateCount), {1}) + MakeScalar(cells, first_update);
      const Expr is_target = ApplyFloat(
          ScalarOp::kEqual, {indexes, AddInput(program, {kUpdateCount, target_columns})});
      const Expr sources =
          Reduce(Aggregator::kMax, CellType::kFloat,
                 ApplyFloat(ScalarOp::kSelect, {is_target, updates, indexes}), {1});
      AddOutput(program, Gather(cells, {Squeeze(sources, {1})}));
      EXPECT_EQ(CountSteps(program, "concat"), first_update == kJoinKeyCount ? 0 : 1);
      EXPECT_EQ(CompareJoinWithReference(program, random, kJoinKeyCount + 4), "");
    }
  }
}

TEST(HashJoin, RequiresFillValueThatCannotChangeResult) {
  std::mt19937_64 random(0);
  const auto count_joins = [&](Aggregator aggregator, std::optional<double> fill_value) {
    Program program;
    const Expr indexes = Iota(program.graph, kJoinKeyCount);
    Expr terms = ApplyFloat(ScalarOp::kEqual, {AddInput(program, {7, 1}), indexes});
    if (fill_value)
      terms = ApplyFloat(ScalarOp::kSelect, {terms, indexes, MakeScalar(terms, *fill_value)});
    for (const int axis : {0, 1})
      AddOutput(program, Reduce(aggregator, CellType::kFloat, terms, {axis}));
    EXPECT_EQ(CompareJoinWithReference(program, random, kJoinKeyCount), "");
    return CountSteps(program, "join");
  };
  EXPECT_EQ(count_joins(Aggregator::kSum, std::nullopt), 2);
  EXPECT_EQ(count_joins(Aggregator::kMax, std::nullopt), 2);
  EXPECT_EQ(count_joins(Aggregator::kMax, 0), 2);
  EXPECT_EQ(count_joins(Aggregator::kMin, kJoinKeyCount), 2);

  EXPECT_EQ(count_joins(Aggregator::kMin, std::nullopt), 0);
  EXPECT_EQ(count_joins(Aggregator::kMax, 3), 0);
  EXPECT_EQ(count_joins(Aggregator::kSum, 1), 0);
  EXPECT_EQ(count_joins(Aggregator::kAvg, 0), 0);
}

}  // namespace
}  // namespace oi::networks
