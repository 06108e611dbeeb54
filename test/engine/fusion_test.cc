// Compares fused steps and row kernels with the reference evaluator.
#include <gmock/gmock.h>

#include <bit>
#include <cfloat>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "engine/kernels/fused_patterns.h"
#include "engine/kernels/row_kernels.h"
#include "test/engine/harness.h"
#include "test/support/random_program.h"

namespace oi {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;
using enum ScalarOp;

using CellType::kFloat;

Expr ApplyFloat(ScalarOp op, std::vector<Expr> operands) {
  return Apply(op, kFloat, std::move(operands));
}

TEST(Engine, MatchesReferenceOnRandomPrograms) {
  for (uint64_t seed = 0; seed < GetSeedCount(600); ++seed) {
    const Program program = GenerateRandomProgram(seed);
    const int count = seed % 50 == 0 ? 200 : 1 + static_cast<int>(seed % 5);
    const auto documents = MakeDocuments(
        program, count, [&](int i) { return GenerateRandomInputs(program, seed * 256 + i); });
    ASSERT_EQ(CompareWithReference(program, documents), "") << "seed " << seed << "\n"
                                                            << FormatProgram(program);
  }
}

const std::vector<double> kSpecialValues = {0,    -0.0,     1,         -1,         0.5,   -0.5,
                                            1.5,  2.5,      -2.5,      3,          -0.25, 1e-42,
                                            1e30, -9000001, kInfinity, -kInfinity, kNan};

// Adds `count` inputs that broadcast to every combination of kSpecialValues.
Document AddSpecialValueInputs(Program& program, int count, ElementType element,
                               std::vector<Expr>& x) {
  Document document;
  for (int i = 0; i < count; ++i) {
    Shape shape(i + 1, 1);
    shape[0] = std::ssize(kSpecialValues);
    x.push_back(AddInput(program, shape, element));
    document.push_back(Array::FromValues(GetComputeCellType(element), shape, kSpecialValues));
  }
  return document;
}

TEST(Engine, ComputesEveryScalarOpOnSpecialValues) {
  for (const ScalarOpInfo& info : GetAllScalarOps()) {
    for (const ElementType element : {ElementType::kFloat, ElementType::kDouble}) {
      Program program;
      std::vector<Expr> x;
      const Document document = AddSpecialValueInputs(program, info.arity, element, x);
      const Expr y = Apply(info.op, GetComputeCellType(element), x);
      AddOutput(program, y);
      // This output exposes the sign of a zero.
      AddOutput(program,
                ApplyFloat(kLess, {Apply(kDiv, CellType::kDouble, {Number(program.graph, 1), y}),
                                   Number(program.graph, -DBL_MAX)}));
      const bool is_exact = info.op < kExp || info.op > kAtan;
      const double tolerance = element == ElementType::kFloat ? 5e-7 : 1e-15;
      EXPECT_EQ(CompareWithReference(program, {{document}}, is_exact ? 0 : tolerance), "")
          << info.name << " of " << ToString(element);
    }
  }
}

// Builds the subtree at `index`. If `unfused`, each operation is an output, and so a separate step.
Expr BuildPattern(Program& program, const FusedPattern& pattern, size_t index, bool unfused) {
  const FusedPattern::Token& token = pattern.tokens[index];
  if (token.variable != FusedPattern::kOperation)
    return {program.graph, program.inputs[token.variable].node};
  std::vector<Expr> operands;
  for (int i = 0; i < GetArity(token.op); ++i) {
    operands.push_back(BuildPattern(program, pattern, pattern.GetOperandIndex(index, i), unfused));
  }
  if (token.op == kAdd) std::swap(operands[0], operands[1]);
  const Expr value = ApplyFloat(token.op, operands);
  if (unfused || index == 0) AddOutput(program, value);
  return value;
}

TEST(Fusion, EachPatternIsOneKernelAndBitIdenticalToUnfused) {
  for (size_t entry = 0; entry < fused_patterns::kTable.size(); ++entry) {
    std::array<Program, 2> programs;
    for (const bool unfused : {false, true}) {
      for (int i = 0; i < 5; ++i) AddInput(programs[unfused], {37});
      BuildPattern(programs[unfused], fused_patterns::kTable[entry], 0, unfused);
    }
    const auto documents = MakeRandomDocuments(programs[0], 3);
    for (const SimdTarget simd : GetSupportedSimdTargets()) {
      std::array<std::vector<double>, 2> results;
      for (const bool unfused : {false, true}) {
        const Plan plan(programs[unfused], {.simd = simd});
        Scorer scorer(plan);
        const Batch batch(plan, documents);
        ASSERT_FALSE(batch.Score(scorer));
        results[unfused] = batch.DecodeResults().back().back().ToDoubles();
        // A single kernel needs no register.
        EXPECT_TRUE(unfused || plan.scorer_bytes() == 0) << "pattern " << entry;
      }
      EXPECT_THAT(results[0], testing::Pointwise(testing::NanSensitiveDoubleEq(), results[1]))
          << "pattern " << entry;
    }
  }
}

TEST(Fusion, DoesNotFuseInteriorNodeWithOtherUsers) {
  Program program;
  const Expr x = AddInput(program, {5, 5});
  const Expr product = ApplyFloat(kMul, {x, AddInput(program, {5})});
  AddOutput(program,
            ApplyFloat(kAdd, {product, ApplyFloat(kAdd, {product, Transpose(product, {1, 0})})}));
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2)), "");
}

struct ErrorBound {
  ScalarOp op;
  long double (*exact)(long double);
  double ulps;
  std::optional<double> second;  // The second operand, if any.
};

// Tests numbers of every exponent, and equally many of moderate magnitude.
template <typename T>
void ExpectErrorBounds(ElementType element, const std::vector<ErrorBound>& cases) {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  std::vector<T> x;
  for (uint64_t i = 0, count = GetSeedCount(10'007); i < count; ++i) {
    x.push_back(std::bit_cast<T>(static_cast<Bits>(~Bits{0} / count * i)));
    x.push_back(
        static_cast<T>(std::sinh(20.0 * static_cast<double>(i) / static_cast<double>(count) - 10)));
  }
  std::vector<T> y(x.size());
  for (const auto& [op, exact, ulps, second] : cases) {
    Program program;
    std::vector<Expr> operands = {AddInput(program, {1}, element)};
    if (second) operands.push_back(Number(program.graph, *second));
    AddOutput(program, Apply(op, GetComputeCellType(element), operands));
    std::vector<long double> expected(x.size());
    std::ranges::transform(x, expected.begin(), exact);
    for (const SimdTarget simd : GetSupportedSimdTargets()) {
      Scorer scorer(Plan(program, {.simd = simd}));
      ASSERT_FALSE(scorer.Score(std::ssize(x), {{x.data()}}, {{y.data()}}));
      long double max_error = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        const long double reference = expected[i];
        if (y[i] == static_cast<T>(reference) || (std::isnan(reference) && std::isnan(y[i])))
          continue;
        if (op == kSigmoid && y[i] == 0 && reference < Limits::min()) continue;
        // A function must reach its limit exactly, since GELU multiplies the residual by x.
        EXPECT_FALSE(std::fabs(x[i]) > 50 && std::fabs(reference) == 1)
            << GetScalarOpInfo(op).name << " " << x[i];
        const int ulp_exponent =
            std::max(std::ilogb(reference) + 1, Limits::min_exponent) - Limits::digits;
        const long double error = std::ldexp(std::fabs(y[i] - reference), -ulp_exponent);
        max_error = std::isnan(error) ? kInfinity : std::max(max_error, error);
      }
      EXPECT_LE(max_error, ulps) << GetScalarOpInfo(op).name << " on " << GetSimdTargetName(simd);
    }
  }
}

long double Logistic(long double x) { return 1 / (1 + std::exp(-x)); }

TEST(VectorMath, FloatErrorsAreWithinUlpBounds) {
  ExpectErrorBounds<float>(ElementType::kFloat,
                           {{kExp, std::exp, 2},
                            {kLog, std::log, 2},
                            {kLog10, std::log10, 3},
                            {kTanh, std::tanh, 4},
                            {kErf, std::erf, 4},
                            {kSin, std::sin, 3},
                            {kCos, std::cos, 3},
                            {kSigmoid, Logistic, 4},
                            {kElu, [](long double x) { return x < 0 ? std::expm1(x) : x; }, 3},
                            {kPow, [](long double x) { return x * x * x; }, 2, 3},
                            {kPow, [](long double x) { return x * x * x * x; }, 2, 4},
                            {kPow, [](long double x) { return std::pow(x, -5); }, 0.51, -5},
                            {kPow, [](long double x) { return std::pow(x, 0.75L); }, 0.51, 0.75},
                            {kMod, [](long double x) { return std::fmod(x, 0.1F); }, 0, 0.1F}});
}

TEST(VectorMath, DoubleErrorsAreWithinUlpBounds) {
  ExpectErrorBounds<double>(ElementType::kDouble,
                            {{kExp, std::exp, 2},
                             {kLog, std::log, 2},
                             {kTanh, std::tanh, 4},
                             {kSigmoid, Logistic, 3},
                             {kMod, [](long double x) { return std::fmod(x, -0.3); }, 0, -0.3}});
}

TEST(Engine, ReducesAlongAnyAxes) {
  using enum Aggregator;
  for (const Aggregator aggregator :
       {kSum, kProd, kAvg, kMax, kMin, kMedian, kPropagatingMax, kPropagatingMin}) {
    for (const Axes& axes : std::vector<Axes>{{0}, {1}, {2}, {0, 2}, {1, 2}, {0, 1, 2}}) {
      for (const ElementType element : {ElementType::kFloat, ElementType::kDouble}) {
        Program program;
        const Expr x = AddInput(program, {5, 3, 75}, element);
        AddOutput(program, Reduce(aggregator, x.cell(), x, axes));
        AddOutput(program, Reduce(aggregator, kFloat, Apply(kSqrt, x.cell(), {x}), axes));
        EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3), 1e-5), "")
            << GetAggregatorName(aggregator) << " " << testing::PrintToString(axes);
      }
    }
  }
}

TEST(Engine, PropagatesNanFromAnyIndexOfMinMax) {
  constexpr int kSize = 75;
  for (const ElementType element : {ElementType::kFloat, ElementType::kDouble}) {
    Program program;
    const Expr x = AddInput(program, {2, kSize}, element);
    for (const Axes& axes : std::vector<Axes>{{0}, {1}, {0, 1}}) {
      AddOutput(program, Reduce(Aggregator::kPropagatingMax, x.cell(), x, axes));
      AddOutput(program, Reduce(Aggregator::kPropagatingMin, x.cell(), x, axes));
    }
    const std::vector<Document> documents = MakeDocuments(program, 2 * kSize, [&](int index) {
      std::vector<double> cells = MakeRandomArray(x.shape(), index).ToDoubles();
      cells[index * 7 % cells.size()] = index % 2 == 0 ? kInfinity : -kInfinity;
      cells[index] = kNan;
      return Document{Array::FromValues(x.cell(), x.shape(), cells)};
    });
    EXPECT_EQ(CompareWithReference(program, documents), "");
  }
}

TEST(Engine, RoundsToNarrowCells) {
  for (const CellType cell : {CellType::kInt8, CellType::kBFloat16}) {
    Program program;
    const Expr x = AddInput(program, {40}, ElementType::kDouble);
    AddOutput(program, Apply(kMul, cell, {x, Number(program.graph, 300)}));
    std::vector<double> cells = MakeRandomArray({4, 37}, 1).ToDoubles();
    for (double& value : cells) value *= 100;
    const Expr table = Constant(program.graph, Array::FromValues(cell, {4, 37}, cells));
    AddOutput(program, Gather(table, {AddInput(program, {6, 1}, ElementType::kInt32)}));
    EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3)), "") << ToString(cell);
  }
}

Expr Softmax(const Expr& x, int axis) {
  const Expr e =
      ApplyFloat(kExp, {ApplyFloat(kSub, {x, Reduce(Aggregator::kMax, kFloat, x, {axis})})});
  return ApplyFloat(kDiv, {e, Reduce(Aggregator::kSum, kFloat, e, {axis})});
}

Expr LayerNorm(const Expr& x, int axis) {
  const Expr d = ApplyFloat(kSub, {x, Reduce(Aggregator::kAvg, kFloat, x, {axis})});
  const Expr variance = Reduce(Aggregator::kAvg, kFloat, ApplyFloat(kMul, {d, d}), {axis});
  return ApplyFloat(
      kDiv, {d, ApplyFloat(kSqrt, {ApplyFloat(kAdd, {variance, Number(x.graph(), 0x1p-7)})})});
}

TEST(Fusion, FusesNormalizationIntoOneStep) {
  for (const Shape& shape : std::vector<Shape>{{2, 3, 4}, {3, 70, 33}, {40, 2, 300}}) {
    for (int axis = 0; axis < 3; ++axis) {
      for (const auto normalise : {Softmax, LayerNorm}) {
        Program program;
        const Expr bias = Constant(program.graph, MakeRandomArray({shape[2]}, 7));
        AddOutput(program, normalise(ApplyFloat(kAdd, {AddInput(program, shape), bias}), axis));
        EXPECT_THAT(GetKernelLabels(program), ElementsAre(StartsWith("fused(")));
        EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2), 1e-5), "")
            << ToString(shape) << " along " << axis;
      }
    }
  }
}

TEST(Fusion, GaussianKernelPoolingMatchesReference) {
  Program program;
  const Expr d = ApplyFloat(
      kSub, {AddInput(program, {12, 100, 1}), Constant(program.graph, MakeRandomArray({11}, 1))});
  const Expr kernels =
      ApplyFloat(kExp, {ApplyFloat(kMul, {ApplyFloat(kMul, {d, d}), Number(program.graph, -50)})});
  AddOutput(program, Contract(kFloat, kernels, AddInput(program, {100, 1}), {1}));
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2), 1e-5), "");
}

TEST(Gemv, SingleDocumentIsBitIdenticalToBatch) {
  for (const auto& [k, columns] : std::vector<std::pair<int64_t, int64_t>>{
           {5, 33}, {70, 64}, {131, 253}, {64, 200}, {1030, 350}}) {
    for (const ScalarOp activation : {kRelu, kNeg}) {
      Program program;
      std::vector<double> weights = MakeRandomArray({k, columns}, 1).ToDoubles();
      // 0 * infinity is NaN, so zero inputs must not be skipped.
      if (k == 64) weights[3] = kInfinity;
      const Expr product =
          Contract(kFloat, ApplyFloat(activation, {AddInput(program, {k, 1})}),
                   Constant(program.graph, Array::FromValues(kFloat, {k, columns}, weights)), {0});
      const Expr biased =
          ApplyFloat(kAdd, {product, Constant(program.graph, MakeRandomArray({columns}, 2))});
      AddOutput(program,
                ApplyFloat(kRelu, {ApplyFloat(kAdd, {biased, AddInput(program, {columns})})}));
      EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 4), 1e-4), "")
          << k << "x" << columns;
    }
  }
}

TEST(LayoutAssignment, VectorizesNarrowConvolutionOverSpatialAxis) {
  for (const int64_t channels : {3, 32}) {
    Program program;
    const Expr image = ApplyFloat(kRelu, {AddInput(program, {2, 6, 33})});
    const Expr windows =
        MakeAffineView(image, {4, 31, 1, 2, 3, 3},
                       {{0, {0, 0, 0, 1, 0, 0}}, {0, {1, 0, 0, 0, 1, 0}}, {0, {0, 1, 0, 0, 0, 1}}});
    const Expr weights = Constant(program.graph, MakeRandomArray({channels, 2, 3, 3}, 1));
    AddOutput(program, ApplyFloat(kTanh, {Contract(kFloat, windows, weights, {3, 4, 5})}));
    const bool is_narrow = channels < GetLaneCount(GetBestSimdTarget(), kFloat);
    EXPECT_THAT(GetKernelLabels(program),
                testing::Contains(is_narrow ? absl::StrCat("matmul ", channels, "x18x124")
                                            : absl::StrCat("convolution 124x18x", channels)));
    EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3), 1e-5), "");
  }
}

TEST(Fusion, DistancesToConstantPointsMatchReference) {
  Program program;
  const Expr d = ApplyFloat(
      kSub, {AddInput(program, {19}), Constant(program.graph, MakeRandomArray({197, 19}, 1))});
  const Expr scale = AddInput(program, {197, 19}, ElementType::kFloat, Stage::kQuery);
  AddOutput(program,
            ApplyFloat(kSqrt, {Contract(kFloat, d, ApplyFloat(kMul, {d, ApplyFloat(kAbs, {scale})}),
                                        {1})}));
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3), 1e-5), "");
}

TEST(BufferPlacement, WritesConcatOperandsDirectlyToOutput) {
  Program program;
  const Expr x = AddInput(program, {3, 20});
  const Expr table = Constant(program.graph, MakeRandomArray({4, 5}, 1));
  const Expr rows = Gather(table, {ApplyFloat(kAbs, {AddInput(program, {3, 1})})});
  AddOutput(program,
            Reshape(Concat({ApplyFloat(kNeg, {x}), rows, ApplyFloat(kRelu, {x})}, 1), {135}));
  EXPECT_THAT(GetKernelLabels(program),
              ElementsAre("fused(-)", "fused(fabs)", "lookup", "fused(relu)"));
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3)), "");
}

}  // namespace
}  // namespace oi
