#include <gtest/gtest.h>

#include <random>

#include "config/codegen/top_k_chunking.h"
#include "test/engine/harness.h"
#include "test/engine/networks.h"

namespace oi::networks {
namespace {

// `keys` has shape [n, 2], and `positions` broadcasts to [k, 1, 2].
Expr SelectSortedIndexes(const Expr& keys, const Expr& positions, bool descending) {
  const Expr is_selected = ApplyFloat(ScalarOp::kEqual, {SortRank(keys, 0, descending), positions});
  const Expr indexes = Unsqueeze(Iota(keys.graph(), keys.size(0)), {1});
  return Reduce(Aggregator::kMax, CellType::kFloat,
                ApplyFloat(ScalarOp::kSelect, {is_selected, indexes, MakeScalar(keys, 0)}), {1});
}

// Few distinct values give many ties. A trend makes most keys pass the running bound.
Array MakeSortKeys(std::mt19937_64& random, const Expr& keys) {
  constexpr double kSpecialValues[] = {kNan, kInfinity, -kInfinity, -0.0};
  const uint64_t special_period = std::array{1, 3, 1000}[random() % 3];
  const int trend = static_cast<int>(random() % 3) - 1;
  std::vector<double> cells(keys.size());
  for (int i = 0; i < keys.size(); ++i) {
    const int value = static_cast<int>(random() % 9) + trend * i / 4;
    cells[i] = random() % special_period == 0 ? kSpecialValues[random() % 4] : value;
  }
  return Array::FromValues(keys.cell(), keys.shape(), cells);
}

TEST(TopK, KernelAndChunksMatchReference) {
  int chunked_count = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    std::mt19937_64 random(seed);
    const int64_t size = std::array{2, 9, 70, 301}[seed % 4];
    const int64_t k = 1 + static_cast<int64_t>(random() % std::min<int64_t>(size, 12));
    Program program;
    const Expr keys = AddInput(program, {size, 2},
                               random() % 2 == 0 ? ElementType::kFloat : ElementType::kDouble);
    Expr positions = Unsqueeze(Iota(program.graph, k), {1, 2});
    if (seed % 3 == 1) positions = Slice(positions, 0, k - 1, 1);
    if (seed % 3 == 2) {
      const Expr is_positive =
          ApplyFloat(ScalarOp::kGreater, {Slice(keys, 0, 0, 1), MakeScalar(keys, 0)});
      positions = positions * is_positive;
    }
    AddOutput(program, SelectSortedIndexes(keys, positions, random() % 2 == 0));
    const std::vector<Document> documents =
        MakeDocuments(program, 3, [&](int) { return Document{MakeSortKeys(random, keys)}; });
    EXPECT_EQ(CountSteps(program, "top"), 1) << seed;
    EXPECT_EQ(CompareWithReference(program, documents), "") << seed;

    const std::optional<Program> chunked = codegen::ChunkTopKSelections(program);
    if (!chunked) continue;
    ++chunked_count;
    for (const Document& document : documents) {
      EXPECT_EQ(Evaluate(*chunked, document)[0].ToDoubles(),
                Evaluate(program, document)[0].ToDoubles())
          << seed;
    }
  }
  EXPECT_GE(chunked_count, 15);
}

TEST(TopK, DoesNotMatchPositionsOutOfRange) {
  Program program;
  const Expr keys = AddInput(program, {9, 2});
  AddOutput(program, SelectSortedIndexes(keys, Unsqueeze(Iota(program.graph, 10), {1, 2}), true));
  EXPECT_EQ(CountSteps(program, "top"), 0);
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2)), "");
}

}  // namespace
}  // namespace oi::networks
