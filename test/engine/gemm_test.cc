// The activations, the reduced precision and the threads of the GEMM steps.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numbers>
#include <random>

#include "test/engine/networks.h"
#include "test/support/random_program.h"

namespace oi::networks {
namespace {

using enum ScalarOp;

// Returns the cells of output 0 of each document.
std::vector<std::vector<double>> ComputeOutputCells(const Program& program,
                                                    std::span<const Document> documents,
                                                    const PlanOptions& options) {
  const Plan plan(program, options);
  Scorer scorer(plan);
  const Batch batch(plan, documents);
  EXPECT_FALSE(batch.Score(scorer).has_value());
  std::vector<std::vector<double>> cells;
  for (const Document& result : batch.DecodeResults()) cells.push_back(result[0].ToDoubles());
  return cells;
}

Expr MakeFloatConstant(Graph& graph, const Shape& shape, const std::vector<double>& values) {
  return Constant(graph, Array::FromValues(CellType::kFloat, shape, values));
}

Expr ComputeErfGelu(const Expr& x, double divisor = std::numbers::sqrt2) {
  return x * (ApplyFloat(kErf, {x / MakeScalar(x, divisor)}) + MakeScalar(x, 1)) *
         MakeScalar(x, 0.5);
}

const std::vector<std::function<Expr(const Expr&)>> kFusibleActivations = {
    [](const Expr& x) { return ComputeErfGelu(x); },
    [](const Expr& x) {
      return MakeScalar(x, 0.5) * x *
             (MakeScalar(x, 1) + ApplyFloat(kErf, {x * MakeScalar(x, std::sqrt(0.5))}));
    },
    [](const Expr& x) {
      const Expr cube = ApplyFloat(kPow, {x, MakeScalar(x, 3)});
      const Expr argument = MakeScalar(x, 0.7978845608) * (x + MakeScalar(x, 0.044715) * cube);
      return MakeScalar(x, 0.5) * x * (MakeScalar(x, 1) + ApplyFloat(kTanh, {argument}));
    },
    [](const Expr& x) { return x * ApplyFloat(kSigmoid, {x}); },
    [](const Expr& x) { return ApplyFloat(kSigmoid, {x * MakeScalar(x, 1.702)}) * x; },
    [](const Expr& x) {
      return ApplyFloat(kMin, {ApplyFloat(kMax, {x, MakeScalar(x, 0)}), MakeScalar(x, 6)});
    }};

TEST(GemmActivations, StayWithinErrorBoundForAllMagnitudes) {
  constexpr int64_t kColumns = 1003;
  std::vector<double> values = {0, kNan, kInfinity, -kInfinity, 1e38, -1e38, 1e-38, 200, -200};
  for (const double x : MakeRandomArray({3 * kColumns - std::ssize(values)}, 1).ToDoubles())
    values.push_back(x * (values.size() % 2 == 0 ? 12 : 2));
  for (const auto& activation : kFusibleActivations) {
    // The product is 0, so the activation receives the addend.
    Program program;
    const Expr product =
        MatMul(AddInput(program, {3, 2}), MakeRandomWeights(program.graph, {2, kColumns}));
    AddOutput(program, activation(product + AddInput(program, {3, kColumns})));
    ASSERT_EQ(GetKernelLabels(program), std::vector<std::string>{"matmul 3x2x1003"});
    const Document document = {Array::FromValues(CellType::kFloat, {3, 2}, std::vector(6, 0.0)),
                               Array::FromValues(CellType::kFloat, {3, kColumns}, values)};
    const std::vector<double> expected = Evaluate(program, document)[0].ToDoubles();
    for (const SimdTarget simd : GetSupportedSimdTargets()) {
      const auto actual = ComputeOutputCells(program, {&document, 1}, {.simd = simd})[0];
      for (size_t i = 0; i < values.size(); ++i) {
        if (std::isfinite(values[i])) {
          ASSERT_NEAR(actual[i], expected[i], 0x1p-22 * std::abs(values[i]) + 0x1p-149)
              << values[i];
        } else {
          ASSERT_TRUE(std::isnan(expected[i]) ? std::isnan(actual[i]) : actual[i] == expected[i])
              << values[i];
        }
      }
    }
  }
}

TEST(GemmActivations, AreIdenticalForOneRowAndMany) {
  for (const auto& activation : kFusibleActivations) {
    Program program;
    AddOutput(program, activation(Linear(AddInput(program, {1, 600}), 141)));
    EXPECT_EQ(GetKernelLabels(program).size(), 1);
    EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 7), 1e-5), "");
  }
}

TEST(GemmActivations, AreNotFusedForOtherFormulasOrSharedValues) {
  for (int variant = 0; variant < 4; ++variant) {
    Program program;
    const Expr x = Linear(AddInput(program, {2, 8}), 40);
    const Expr gate = ApplyFloat(kSigmoid, {variant == 3 ? x + MakeScalar(x, 1) : x});
    AddOutput(program, variant == 0 ? ComputeErfGelu(x, 1.414) : x * gate);
    if (variant == 1 || variant == 2) AddOutput(program, variant == 1 ? x : gate);
    EXPECT_GE(CountSteps(program, "fused"), 1) << "variant " << variant;
    EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2), 1e-5), "");
  }
}

TEST(GemmEpilogue, AddsBiasAfterAllReductionBlocks) {
  constexpr int64_t kLength = 1024;
  Program program;
  const Expr weights =
      MakeFloatConstant(program.graph, {kLength, 64}, std::vector(kLength * 64, 0.5));
  AddOutput(program,
            MatMul(AddInput(program, {1, kLength}), weights) +
                MakeFloatConstant(program.graph, {64}, MakeRandomArray({64}, 1).ToDoubles()));
  const auto documents = MakeDocuments(program, 3, [](int) {
    std::vector<double> x(kLength);
    x.front() = 1e9;
    x.back() = -1e9;
    return Document{Array::FromValues(CellType::kFloat, {1, kLength}, x)};
  });
  EXPECT_EQ(CompareWithReference(program, documents), "");
}

bool HasInt16Step(const Program& program) {
  return std::ranges::any_of(
      Plan(program, {.precision = Precision::kInt16}).GetStepProfiles(),
      [](const StepProfile& step) { return step.kernel.starts_with("int16"); });
}

class Int16Precision : public testing::Test {
 protected:
  void SetUp() override {
    if (GetBestSimdTarget() == SimdTarget::kBaseline) GTEST_SKIP() << "requires AVX2";
  }

  // Multiplies each row of `x` by `weights`. Rounding changes each value by at most half of a step,
  // and a step is at most max(L2 norm / 46000, largest magnitude / 12288).
  static void ExpectWithinRoundingBound(int64_t k, const std::vector<double>& x,
                                        const std::vector<double>& weights) {
    const int64_t rows = std::ssize(x) / k;
    const int64_t columns = std::ssize(weights) / k;
    Program program;
    AddOutput(program, MatMul(AddInput(program, {rows, k}),
                              MakeFloatConstant(program.graph, {k, columns}, weights)));
    ASSERT_TRUE(HasInt16Step(program));
    const Document document = {Array::FromValues(CellType::kFloat, {rows, k}, x)};
    const std::vector<double> expected = Evaluate(program, document)[0].ToDoubles();
    const auto measure = [&](const double* values, int64_t stride) {
      double sum = 0;
      double squares = 0;
      double maximum = 0;
      for (int64_t i = 0; i < k; ++i, values += stride) {
        sum += std::abs(*values);
        squares += *values * *values;
        maximum = std::max(maximum, std::abs(*values));
      }
      return std::pair(sum, std::max(std::sqrt(squares) / 46000, maximum / 12288));
    };
    for (const SimdTarget simd : GetSupportedSimdTargets()) {
      const auto actual = ComputeOutputCells(program, {&document, 1},
                                             {.simd = simd, .precision = Precision::kInt16})[0];
      for (int64_t i = 0; i < rows * columns; ++i) {
        const auto [x_sum, x_step] = measure(&x[i / columns * k], 1);
        const auto [weight_sum, weight_step] = measure(&weights[i % columns], columns);
        ASSERT_NEAR(actual[i], expected[i], 0.51 * (x_step * weight_sum + weight_step * x_sum))
            << GetSimdTargetName(simd) << ", cell " << i;
      }
    }
  }
};

TEST_F(Int16Precision, StaysWithinRoundingBoundForAnyShape) {
  for (uint64_t seed = 0; seed < GetSeedCount(12); ++seed) {
    std::mt19937_64 random(seed);
    const auto sample = [&](int64_t low, int64_t count) {
      return low + static_cast<int64_t>(random() % count);
    };
    const int64_t k = sample(64, 70);
    ExpectWithinRoundingBound(k, MakeRandomArray({sample(1, 13), k}, seed).ToDoubles(),
                              MakeRandomArray({k, sample(64, 70)}, ~seed).ToDoubles());
  }
}

// Each row is parallel to a column, which maximises the int32 sum and the sums of two values.
TEST_F(Int16Precision, DoesNotOverflowForParallelVectorsOrExtremeMagnitudes) {
  constexpr int64_t kLength = 128;
  constexpr int64_t kCount = 32;
  std::vector<double> x(kCount * kLength);
  std::vector<double> weights(kLength * kCount);
  for (const double scale : {1.0, 0x1p-90, 0x1p90}) {
    for (int64_t i = 0; i < kCount; ++i) {
      for (int64_t l = 0; l < kLength; ++l) {
        const double value = l >= i * i / 8 ? 0 : i % 2 == 0 ? 1 : -1;
        x[i * kLength + l] = value * scale;
        weights[l * kCount + i] = value / scale;
      }
    }
    ExpectWithinRoundingBound(kLength, x, weights);
  }
}

TEST_F(Int16Precision, ConfinesNonFiniteValuesToTheirRowAndIgnoresNeighbours) {
  Program program;
  AddOutput(program, Linear(AddInput(program, {1, 70}), 70));
  const auto documents = MakeDocuments(program, 7, [](int i) {
    std::vector<double> x = MakeRandomArray({70}, i).ToDoubles();
    x[69] = std::array{1.0, kNan, 1e30, kInfinity, 0.0, -kInfinity, 1.0}[i];
    return Document{Array::FromValues(CellType::kFloat, {1, 70}, x)};
  });
  const PlanOptions options{.precision = Precision::kInt16};
  const auto results = ComputeOutputCells(program, documents, options);
  for (size_t i = 0; i < documents.size(); ++i) {
    if (i % 2 == 1) {
      EXPECT_TRUE(std::ranges::all_of(results[i], [](double y) { return std::isnan(y); }));
    } else {
      EXPECT_EQ(results[i], ComputeOutputCells(program, {&documents[i], 1}, options)[0]);
    }
  }
}

TEST_F(Int16Precision, KeepsFloatForSmallOrNonFiniteWeights) {
  for (const auto& [size, weight] : {std::pair(16, 1.0), {64, kInfinity}, {64, kNan}, {64, 1.0}}) {
    Program program;
    std::vector<double> weights = MakeRandomArray({size, size}, 1).ToDoubles();
    weights[17] = weight;
    AddOutput(program, MatMul(AddInput(program, {2, size}),
                              MakeFloatConstant(program.graph, {size, size}, weights)));
    EXPECT_EQ(HasInt16Step(program), size == 64 && weight == 1);
  }
}

// Sparse outliers become remainder steps of the uint8 format; dense ones select the int16 format.
TEST(QuantizedGemm, IsExactWhereInt16SumsWouldSaturate) {
  constexpr int64_t kLength = 203;
  constexpr int64_t kColumns = 37;
  for (const int64_t period : {2, 5, 50, 200}) {
    for (const double outlier : {127, -128, 255, -255, 64, -64, 33}) {
      std::vector<double> weights = MakeRandomArray({kLength, kColumns}, period).ToDoubles();
      for (int64_t i = 0; i < kLength * kColumns; ++i) {
        const bool is_outlier = i / kColumns / 8 % period == 0 && i % kColumns % period == 0;
        weights[i] = is_outlier ? outlier : std::round(weights[i] * 32);
      }
      Program program;
      const Expr x = AddInput(program, {7, kLength}, ElementType::kUint8);
      AddOutput(program, MatMul(x, MakeFloatConstant(program.graph, {kLength, kColumns}, weights)));
      EXPECT_EQ(CountSteps(program, "int8"), GetBestSimdTarget() == SimdTarget::kBaseline ? 0 : 1);
      std::vector<double> values(7 * kLength, 255);
      for (size_t i = kLength; i < values.size(); i += 3) values[i] = static_cast<double>(i % 256);
      const Document document = {Array::FromValues(CellType::kFloat, {7, kLength}, values)};
      ASSERT_EQ(CompareWithReference(program, {&document, 1}), "") << period << ", " << outlier;
    }
  }
}

TEST(QuantizedGemm, IsSelectedForGatheredRows) {
  Program program;
  const Expr differences =
      AddInput(program, {3, 40}, ElementType::kUint8) - AddInput(program, {}, ElementType::kUint8);
  std::vector<double> weights = MakeRandomArray({40, 20}, 1).ToDoubles();
  for (double& weight : weights) weight = std::round(weight * 30);
  // The indexes are in [0, 3], so the last is out of range.
  const Expr rows = Gather(differences, {AddInput(program, {9, 1}, ElementType::kInt32)});
  AddOutput(program, MatMul(rows, MakeFloatConstant(program.graph, {40, 20}, weights)));
  EXPECT_EQ(CountSteps(program, "int8"), GetBestSimdTarget() == SimdTarget::kBaseline ? 0 : 1);
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 5)), "");
}

TEST(GemmThreads, DoNotChangeAnyBit) {
  for (const Shape& shape : {Shape{1, 900}, {13, 130}, {70, 530}, {3, 40, 90}}) {
    Program program;
    const Expr x = AddInput(program, shape);
    const Expr hidden = ComputeErfGelu(Linear(x, 601));
    Expr y = Linear(hidden, shape.back()) + x;
    if (shape.size() == 3) y = MatMul(y, AddInput(program, {3, 90, 50}));
    AddOutput(program, y + Linear(hidden, 1));
    const auto documents = MakeRandomDocuments(program, 3);
    for (const Precision precision : {Precision::kFloat32, Precision::kInt16}) {
      const auto expected = ComputeOutputCells(program, documents, {.precision = precision});
      for (const int threads : {2, 3, 7}) {
        EXPECT_TRUE(expected == ComputeOutputCells(program, documents,
                                                   {.precision = precision, .threads = threads}))
            << ToString(shape) << ", " << threads << " threads";
      }
    }
  }
}

}  // namespace
}  // namespace oi::networks
