#include "expression/builder.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "expression/evaluator.h"
#include "test/support/errors.h"
#include "test/support/random_program.h"

namespace oi {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum ScalarOp;

Array MakeIotaArray(const Shape& shape) {
  std::vector<double> values(CountCells(shape));
  std::iota(values.begin(), values.end(), 0);
  return Array::FromValues(CellType::kFloat, shape, values);
}

class BuilderTest : public testing::Test {
 protected:
  // Adds an input whose cells are 0, 1, 2, ... in row-major order.
  Expr AddInput(const Shape& shape) {
    inputs_.push_back(MakeIotaArray(shape));
    return MakeInput(graph_, static_cast<int>(inputs_.size()) - 1, CellType::kFloat, shape,
                     Stage::kDocument);
  }
  Expr MakeConstantVector(const std::vector<double>& values) {
    return Constant(graph_, Array::FromValues(CellType::kDouble, {std::ssize(values)}, values));
  }
  std::vector<double> EvaluateCells(const Expr& x) {
    return Evaluate(graph_, std::vector{Materialize(x).id()}, inputs_)[0].ToDoubles();
  }

  Graph graph_;
  std::vector<Array> inputs_;
};

TEST_F(BuilderTest, FunctionOfIndexDifferenceIsViewOfItsDiagonals) {
  constexpr int64_t kRows = 33;
  constexpr int64_t kColumns = 50;
  const auto apply = [](ScalarOp op, const Expr& a, const Expr& b) {
    return Apply(op, CellType::kFloat, {a, b});
  };
  const Expr rows = Unsqueeze(apply(kAdd, Iota(graph_, kRows), Number(graph_, 7)), {1});
  const Expr distance = Apply(kAbs, CellType::kFloat, {apply(kSub, rows, Iota(graph_, kColumns))});
  const Expr table = Constant(graph_, MakeIotaArray({20, 3, 1, 1}));
  const Expr bias =
      apply(kMul, Gather(table, {distance}), apply(kLess, Iota(graph_, kColumns), rows));
  ASSERT_NE(bias.node().As<StridedViewOp>(), nullptr);
  EXPECT_THAT(graph_[bias.node().operands[0].node].shape, ElementsAre(3, kRows + kColumns - 1));

  std::vector<double> expected;
  for (int64_t cell = 0; cell < 3 * kRows * kColumns; ++cell) {
    const int64_t offset = cell / kColumns % kRows + 7 - cell % kColumns;
    const int64_t head = cell / (kRows * kColumns);
    expected.push_back(offset > 0 && offset < 20 ? static_cast<double>(3 * offset + head) : 0);
  }
  EXPECT_EQ(EvaluateCells(bias), expected);

  // A sum of the indexes, and a product with one of them, vary along the diagonals.
  EXPECT_TRUE(apply(kAdd, rows, Iota(graph_, kColumns)).node().Is(kAdd));
  EXPECT_TRUE(apply(kMul, distance, rows).node().Is(kMul));
}

TEST_F(BuilderTest, TransposeAndBroadcastAddNoNode) {
  const Expr x = Broadcast(Transpose(AddInput({2, 1, 3}), {2, 1, 0}), {3, 2, 2});
  EXPECT_EQ(graph_.size(), 1);
  EXPECT_THAT(EvaluateCells(x), ElementsAre(0, 3, 0, 3, 1, 4, 1, 4, 2, 5, 2, 5));
}

TEST_F(BuilderTest, InverseViewsCancel) {
  const Expr x = AddInput({4, 6});
  EXPECT_EQ(Reshape(Reshape(x, {2, 12}), {4, 6}), x);
  EXPECT_EQ(Slice(Slice(x, 1, 5, 6, -1), 1, 5, 6, -1), x);
}

TEST_F(BuilderTest, SumOfProductBecomesContraction) {
  const Expr product = Apply(kMul, CellType::kFloat, {AddInput({2, 3, 1}), AddInput({3, 2})});
  const Expr sum = Reduce(Aggregator::kSum, CellType::kFloat, product, {1});
  EXPECT_NE(sum.node().As<ContractOp>(), nullptr);
  EXPECT_THAT(EvaluateCells(sum), ElementsAre(10, 13, 28, 40));
}

TEST_F(BuilderTest, GatherBecomesViewOnlyForAffineIndexes) {
  const Expr x = AddInput({7});
  EXPECT_NE(Gather(x, {MakeConstantVector({-1, 4, 2})}, true).node().As<StridedViewOp>(), nullptr);
  EXPECT_THAT(EvaluateCells(Gather(x, {MakeConstantVector({-1, 4, 2})}, true)),
              ElementsAre(6, 4, 2));
  EXPECT_THAT(EvaluateCells(Gather(x, {MakeConstantVector({3, 5, 7})})), ElementsAre(3, 5, 0));
}

TEST_F(BuilderTest, DoesNotFoldConstantLargerThanOperands) {
  const Expr row = Iota(graph_, 1000);
  const Expr eye = Apply(kEqual, CellType::kFloat, {row, Unsqueeze(row, {1})});
  EXPECT_EQ(eye.node().As<ConstantOp>(), nullptr);
  EXPECT_EQ(Reduce(Aggregator::kSum, CellType::kDouble, eye, {0, 1}).MatchScalarConstant(), 1000);
}

TEST_F(BuilderTest, EmptyArrayReducesToIdentity) {
  const Expr empty = Slice(AddInput({2, 3}), 1, 0, 0);
  EXPECT_THAT(EvaluateCells(Reduce(Aggregator::kProd, CellType::kFloat, empty, {1})),
              ElementsAre(1, 1));
  EXPECT_THAT(EvaluateCells(Concat({empty, AddInput({2, 1})}, 1)), ElementsAre(0, 1));
}

TEST_F(BuilderTest, RejectsIncompatibleShapes) {
  EXPECT_THAT(
      CaptureErrorMessage([&] { Apply(kAdd, CellType::kFloat, {AddInput({2}), AddInput({3})}); }),
      HasSubstr("do not broadcast"));
  EXPECT_THAT(CaptureErrorMessage([&] { Slice(AddInput({4}), 0, 2, 3); }),
              HasSubstr("out of bounds for axis 0"));
}

TEST_F(BuilderTest, ViewChainsMatchStridedArrays) {
  for (uint64_t seed = 0; seed < GetSeedCount(500); ++seed) {
    std::mt19937_64 random(seed);
    Array expected = MakeIotaArray({4, 6, 2});
    Expr x = seed % 2 == 0 ? AddInput(expected.shape()) : Constant(graph_, expected);
    for (int step = 0; step < 6; ++step) {
      const auto axis = static_cast<int>(random() % 3);
      Shape shape = x.shape();
      Strides strides = expected.strides();
      const uint64_t choice = random() % 4;
      if (choice == 0) {
        Axes order = {0, 1, 2};
        std::ranges::shuffle(order, random);
        x = Transpose(x, order);
        expected = expected.Transpose(order);
      } else if (choice == 1) {
        std::ranges::shuffle(shape, random);
        x = Reshape(x, shape);
        expected = expected.Reshape(shape);
      } else if (shape[axis] == 1) {
        shape[axis] = 3;
        strides[axis] = 0;
        x = Broadcast(x, shape);
        expected = expected.View(shape, strides);
      } else {
        const int64_t last = --shape[axis];
        x = Slice(x, axis, last, last, -1);
        strides[axis] *= -1;
        expected = expected.View(shape, strides, -last * strides[axis]);
      }
    }
    ASSERT_EQ(EvaluateCells(x), expected.ToDoubles()) << "seed " << seed;
  }
}

TEST(RandomPrograms, RangesAreSoundAndRebuildPreservesValues) {
  for (uint64_t seed = 0; seed < GetSeedCount(1000); ++seed) {
    const Program program = GenerateRandomProgram(seed);
    const std::vector<Array> inputs = GenerateRandomInputs(program, seed);
    const std::vector<Array> values =
        Evaluate(program.graph, MakeAxisRange(0, program.graph.size()), inputs);
    // Replacing inputs by constants exercises the builder's folding and simplification paths.
    Graph graph;
    std::vector<Expr> rebuilt;
    for (NodeId id = 0; id < program.graph.size(); ++id) {
      const Node& node = program.graph[id];
      std::vector<Expr> operands;
      for (const Operand& operand : node.operands) operands.push_back(rebuilt[operand.node]);
      const bool replace_by_constant = node.As<InputOp>() != nullptr && (seed + id) % 2 == 0;
      rebuilt.push_back(replace_by_constant ? Constant(graph, values[id])
                                            : RebuildNode(graph, node, operands));
      const std::vector<double> cells = values[id].ToDoubles();
      ASSERT_EQ(Evaluate(graph, std::vector{Materialize(rebuilt[id]).id()}, inputs)[0].ToDoubles(),
                cells)
          << "seed " << seed << ", node " << id << "\n"
          << FormatProgram(program);
      ASSERT_TRUE(std::ranges::all_of(cells,
                                      [&](double cell) {
                                        return cell >= node.range.low && cell <= node.range.high &&
                                               (!node.range.integral || cell == std::floor(cell));
                                      }))
          << "seed " << seed << ", node " << id << "\n"
          << FormatProgram(program);
    }
  }
}

}  // namespace
}  // namespace oi
