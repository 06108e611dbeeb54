#include <gtest/gtest.h>

#include <random>

#include "engine/weight_cache.h"
#include "test/engine/networks.h"
#include "test/support/random_program.h"

namespace oi::networks {
namespace {

using enum ScalarOp;

class RandomGenerator {
 public:
  explicit RandomGenerator(uint64_t seed) : random_(seed) {}
  int64_t SampleIndex(int64_t end) { return static_cast<int64_t>(random_() % end); }
  int64_t SampleFrom(std::initializer_list<int64_t> choices) {
    return choices.begin()[SampleIndex(std::ssize(choices))];
  }

 private:
  std::mt19937_64 random_;
};

// Returns a constant or an input of `stage`, stored with a random axis permutation.
Expr MakeRandomValue(Program& program, RandomGenerator& random, const Shape& shape, Stage stage,
                     CellType cell) {
  Axes order = MakeAxisRange(0, static_cast<int>(shape.size()));
  for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random.SampleIndex(i + 1)]);
  Shape stored(shape.size());
  for (size_t i = 0; i < order.size(); ++i) stored[order[i]] = shape[i];
  if (stage == Stage::kConstant) {
    const CellType stored_cell = random.SampleIndex(4) == 0 ? CellType::kBFloat16 : cell;
    return Constant(
        program.graph,
        MakeRandomArray(stored, random.SampleIndex(1000), stored_cell).Transpose(order));
  }
  const ElementType element = cell == CellType::kFloat ? ElementType::kFloat : ElementType::kDouble;
  return Transpose(AddInput(program, stored, element, stage), order);
}

// Axes: batch, rows, two column axes, two reduced axes.
Program MakeRandomMatMul(uint64_t seed) {
  RandomGenerator random(seed);
  Program program;
  const CellType cell = random.SampleIndex(5) == 0 ? CellType::kDouble : CellType::kFloat;
  const auto sample_stage = [&] { return static_cast<Stage>(random.SampleIndex(3)); };
  const int64_t batch = random.SampleFrom({1, 1, 2});
  const int64_t rows = random.SampleFrom({1, 1, 2, 3, 5, 8, 13});
  const Shape columns = {random.SampleFrom({1, 1, 1, 2}),
                         random.SampleFrom({1, 2, 3, 7, 16, 17, 40, 64, 81})};
  const Shape reduced = {random.SampleFrom({1, 1, 1, 3}), random.SampleFrom({2, 5, 16, 19, 35})};
  const Stage first = random.SampleIndex(4) == 0 ? sample_stage() : Stage::kDocument;
  const Expr a =
      MakeRandomValue(program, random, {batch, rows, 1, 1, reduced[0], reduced[1]}, first, cell);
  const Expr b = MakeRandomValue(
      program, random,
      {random.SampleFrom({1, batch}), 1, columns[0], columns[1], reduced[0], reduced[1]},
      first == Stage::kConstant ? Stage::kDocument : sample_stage(), cell);
  Expr y = Contract(cell, a, b, {4, 5});
  for (int64_t addends = random.SampleIndex(4); addends > 0; --addends) {
    Shape shape = y.shape();
    for (int64_t& size : shape) size = random.SampleIndex(3) == 0 ? 1 : size;
    y = Apply(kAdd, cell, {y, MakeRandomValue(program, random, shape, sample_stage(), cell)});
  }
  AddOutput(program, random.SampleIndex(2) == 0 ? y : Apply(kRelu, cell, {y}));
  return program;
}

TEST(MatMulKernels, MatchReferenceForAnyLayoutAndStage) {
  for (uint64_t seed = 0; seed < GetSeedCount(300); ++seed) {
    const Program program = MakeRandomMatMul(seed);
    const int count = seed % 3 == 0 ? 9 : 2;
    ASSERT_EQ(CompareWithReference(program, MakeRandomDocuments(program, count, seed), 1e-5), "")
        << "seed " << seed << "\n"
        << FormatProgram(program);
  }
}

TEST(MatMulKernels, FuseBiasResidualAndRelu) {
  Program program;
  const Expr x = AddInput(program, {1, 70});
  AddOutput(program, Linear(ApplyFloat(kRelu, {Linear(x, 70) + x}), 1));
  EXPECT_EQ(GetKernelLabels(program), (std::vector<std::string>{"matmul 1x70x70", "dots 1x70x1"}));
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 131), 1e-5), "");
}

TEST(MatMulKernels, HandleMultipleRowAndReductionBlocks) {
  Program program;
  const Expr x = AddInput(program, {2, 1100});
  AddOutput(program, ApplyFloat(kRelu, {Linear(x, 20) + AddInput(program, {2, 20})}));
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 101), 1e-5), "");
}

TEST(MatMulKernels, ReadConvolutionWindowsInPlace) {
  Program program;
  const Expr image = AddInput(program, {3, 9, 11});
  const Expr windows =
      MakeAffineView(image, {1, 7, 5, 3, 3, 2},
                     {{0, {0, 0, 0, 1, 0, 0}}, {0, {0, 1, 0, 0, 1, 0}}, {0, {0, 0, 2, 0, 0, 1}}});
  AddOutput(program, Contract(CellType::kFloat, windows,
                              MakeRandomWeights(program.graph, {10, 1, 1, 3, 3, 2}), {3, 4, 5}));
  EXPECT_EQ(CountSteps(program, "convolution 35x18x10"), 1);
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3), 1e-5), "");
}

TEST(MatMulKernels, PropagateNanAndInfinity) {
  for (const int64_t width : {1, 130}) {
    Program program;
    const Expr hidden = ApplyFloat(kRelu, {AddInput(program, {1, 64})});
    std::vector<double> weights = MakeRandomArray({64, width}, 1).ToDoubles();
    AddOutput(
        program,
        ApplyFloat(
            kRelu,
            {MatMul(hidden, Constant(program.graph,
                                     Array::FromValues(CellType::kFloat, {64, width}, weights)))}));
    weights[5 * width] = kInfinity;
    AddOutput(program,
              MatMul(hidden, Constant(program.graph,
                                      Array::FromValues(CellType::kFloat, {64, width}, weights))));
    const auto documents = MakeDocuments(program, 3, [](int i) {
      std::vector<double> x = MakeRandomArray({64}, i).ToDoubles();
      x[5] = std::array{0.0, kNan, kInfinity}[i];
      return Document{Array::FromValues(CellType::kFloat, {1, 64}, x)};
    });
    EXPECT_EQ(CompareWithReference(program, documents, 1e-5), "");
  }
}

Expr MakeIntegerWeights(Graph& graph, const Shape& shape, double max_magnitude) {
  std::vector<double> weights = MakeRandomArray(shape, graph.size()).ToDoubles();
  for (double& weight : weights) weight = std::floor(weight * max_magnitude);
  const CellType cell = max_magnitude <= 128 ? CellType::kInt8 : CellType::kFloat;
  return Constant(graph, Array::FromValues(cell, shape, weights));
}

// Clamps `x` to [low, low + 255], mapping NaN to `low`.
Expr ClampToByteRange(const Expr& x, double low) {
  return ApplyFloat(kMin, {ApplyFloat(kMax, {MakeScalar(x, low), x}), MakeScalar(x, low + 255)});
}

Program MakeRandomQuantizedMatMul(uint64_t seed) {
  RandomGenerator random(seed);
  Program program;
  const int64_t columns = random.SampleFrom({4, 16, 23, 70, 129});
  const Expr x =
      AddInput(program, {random.SampleFrom({1, 2, 7, 15}), random.SampleFrom({2, 17, 64, 601})});
  const double low = random.SampleIndex(2) == 0 ? 0 : -128;
  const Expr scale = ApplyFloat(kAbs, {AddInput(program, {})}) / MakeScalar(x, 100);
  const Expr zero_point =
      ClampToByteRange(ApplyFloat(kRound, {AddInput(program, {}) * MakeScalar(x, 200)}), low);
  Expr quantized = ClampToByteRange(ApplyFloat(kRound, {x / scale}) + zero_point, low);
  if (random.SampleIndex(4) == 0)
    quantized = ClampToByteRange(ApplyFloat(kFloor, {x / scale}), low);
  const Expr weights = MakeIntegerWeights(program.graph, {x.size(1), columns},
                                          random.SampleIndex(2) == 0 ? 128 : 255);
  Expr y =
      ApplyFloat(kCast, {MatMul(random.SampleIndex(4) == 0 ? quantized : quantized - zero_point,
                                weights, CellType::kDouble)});
  const bool scaled = random.SampleIndex(3) > 0;
  if (scaled) y = y * (scale * MakeRandomWeights(program.graph, {random.SampleFrom({1, columns})}));
  // An addend of an unscaled matmul is a term of its sum, which is exact only for integers.
  const auto make_addend = [&](const Expr& x) {
    return scaled ? x : ApplyFloat(kRound, {x * MakeScalar(x, 100)});
  };
  if (random.SampleIndex(3) > 0) y = y + make_addend(MakeRandomWeights(program.graph, {columns}));
  if (random.SampleIndex(2) > 0)
    y = ApplyFloat(kRelu, {y + make_addend(AddInput(program, y.shape()))});
  AddOutput(program, y);
  return program;
}

TEST(MatMulKernels, AreExactForQuantizedOperands) {
  for (uint64_t seed = 0; seed < GetSeedCount(60); ++seed) {
    const Program program = MakeRandomQuantizedMatMul(seed);
    std::vector<Document> documents = MakeRandomDocuments(program, 3, seed);
    documents[2][1] = Array::FromValues(CellType::kFloat, {}, std::array{seed % 2 == 0 ? 0 : kNan});
    EXPECT_EQ(CountSteps(program, "int"), GetBestSimdTarget() == SimdTarget::kBaseline ? 0 : 1)
        << "seed " << seed;
    ASSERT_EQ(CompareWithReference(program, documents), "") << "seed " << seed << "\n"
                                                            << FormatProgram(program);
  }
}

TEST(MatMulKernels, SharePackedWeightsOnlyForEqualLayouts) {
  WeightCache cache;
  std::vector<Plan> plans;
  const Array weights = MakeRandomArray({24, 24}, 1);
  for (const auto& [rows, order] : {std::pair(3, Axes{0, 1}), {5, {0, 1}}, {5, {1, 0}}}) {
    Program program;
    AddOutput(program, MatMul(AddInput(program, {rows, 24}),
                              Transpose(Constant(program.graph, weights), order)));
    const auto documents = MakeRandomDocuments(program, 1);
    const auto compute_scores = [&](const Plan& plan) {
      Scorer scorer(plan);
      const Batch batch(plan, documents);
      EXPECT_FALSE(batch.Score(scorer).has_value());
      return batch.DecodeResults()[0][0].ToDoubles();
    };
    EXPECT_EQ(compute_scores(plans.emplace_back(program, PlanOptions{.cache = &cache})),
              compute_scores(Plan(program)));
  }
}

}  // namespace
}  // namespace oi::networks
