// Weights that stay in their quantised form, in arrays, in plans and in the weight cache.
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/math.h"
#include "engine/weight_cache.h"
#include "tensor/quantized_matrix.h"
#include "test/engine/networks.h"
#include "test/support/random_program.h"

namespace oi::networks {
namespace {

struct QuantizedSample {
  Array quantized;
  Array decoded;  // Computed independently of QuantizedMatrix.
};

// The seed selects the integer type, and whether there is no zero point, one, or one per block.
QuantizedSample MakeQuantizedSample(uint64_t seed, const Shape& shape, const Shape& block) {
  const int bits = seed % 2 == 0 ? 4 : 8;
  const bool is_signed = seed / 2 % 2 == 0;
  const uint64_t zero_point_kind = seed / 4 % 3;
  std::mt19937_64 random(seed);
  const auto sample_integer = [&] {
    return static_cast<int>(random() % (1U << bits)) - (is_signed ? 1 << (bits - 1) : 0);
  };
  const Shape grid = {CeilDiv(shape[0], block[0]), CeilDiv(shape[1], block[1])};
  std::vector<double> scales = MakeRandomArray(grid, seed).ToDoubles();
  for (double& scale : scales) scale = std::ldexp(scale, -bits - 3);
  std::vector<double> zero_points(zero_point_kind == 2 ? scales.size() : 1);
  if (zero_point_kind != 0) std::ranges::generate(zero_points, sample_integer);

  std::vector<double> values(CountCells(shape));
  const int64_t byte_count = CeilDiv(CountCells(shape) * bits, 8);
  const Array bytes = Array::Build(CellType::kInt8, {byte_count}, [&](void* cells) {
    const std::span packed(static_cast<uint8_t*>(cells), byte_count);
    std::ranges::fill(packed, 0);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int integer = sample_integer();
      packed[i * bits / 8] |= (integer & ((1 << bits) - 1)) << (i * bits % 8);
      const int64_t index = i / shape[1] / block[0] * grid[1] + i % shape[1] / block[1];
      values[i] = (integer - zero_points[index % zero_points.size()]) * scales[index];
    }
  });
  QuantizedMatrix matrix{bytes, bits, is_signed, shape[0], shape[1], block[0], block[1]};
  matrix.scales = Array::FromValues(CellType::kFloat, grid, scales);
  if (zero_point_kind != 0) {
    matrix.zero_points =
        Array::FromValues(CellType::kFloat, zero_point_kind == 2 ? grid : Shape{}, zero_points);
  }
  return {Array::FromQuantized(CellType::kFloat, shape, matrix),
          Array::FromValues(CellType::kFloat, shape, values)};
}

std::vector<double> ScoreRandomDocument(const Program& program, const PlanOptions& options) {
  const Plan plan(program, options);
  Scorer scorer(plan);
  const Batch batch(plan, MakeRandomDocuments(program, 1));
  EXPECT_FALSE(batch.Score(scorer).has_value());
  return batch.DecodeResults()[0][0].ToDoubles();
}

TEST(QuantizedWeights, DecodeThroughAnyView) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    for (const Shape& block : {Shape{1, 4}, {3, 1}, {7, 11}, {2, 5}}) {
      const auto [quantized, decoded] = MakeQuantizedSample(seed, {7, 11}, block);
      for (const Strides& strides : {Strides{11, 1}, {1, 11}, {5, 1}, {-2, 0}}) {
        const Array view = quantized.View({4, 5}, strides, 13);
        const std::vector<double> expected = decoded.View({4, 5}, strides, 13).ToDoubles();
        ASSERT_EQ(view.ToDoubles(), expected) << "seed " << seed;
        ASSERT_EQ(view.Decode().ToDoubles(), expected) << "seed " << seed;
        ASSERT_EQ(static_cast<const float*>(view.data())[strides[0]], expected[5]);
      }
    }
  }
}

TEST(QuantizedWeights, StayCompressedWithBitIdenticalResults) {
  for (uint64_t seed = 0; seed < GetSeedCount(48); ++seed) {
    const bool is_transposed = seed / 12 % 2 == 0;
    const int64_t k = std::array{64, 37, 1100, 96, 75}[seed % 5];
    const int64_t columns = std::array{16, 71, 130}[seed % 7 % 3];
    const int64_t block_k = seed / 24 % 2 == 0 ? 32 : k;
    const QuantizedSample sample = is_transposed
                                       ? MakeQuantizedSample(seed, {columns, k}, {1, block_k})
                                       : MakeQuantizedSample(seed, {k, columns}, {block_k, 1});
    const auto make_program = [&](const Array& cells) {
      Program program;
      const Expr weights =
          Constant(program.graph, cells.Transpose(is_transposed ? Axes{1, 0} : Axes{0, 1}));
      const Expr product = MatMul(AddInput(program, {5, k}), weights);
      AddOutput(program, product + AddInput(program, product.shape()));
      return program;
    };
    const Program program = make_program(sample.quantized);
    EXPECT_TRUE(GetKernelLabels(program).at(0).ends_with("-bit weights")) << "seed " << seed;
    for (const SimdTarget simd : GetSupportedSimdTargets()) {
      ASSERT_EQ(ScoreRandomDocument(program, {.simd = simd, .threads = k > 1000 ? 3 : 1}),
                ScoreRandomDocument(make_program(sample.decoded), {.simd = simd}))
          << "seed " << seed;
    }
  }
}

TEST(QuantizedWeights, FallBackToFloatForOtherLayouts) {
  const Array cells = MakeQuantizedSample(8, {40, 60}, {1, 6}).quantized;
  for (const Array& view : {cells.Transpose(Axes{1, 0}), cells.View({20, 30}, {60, 1}, 65)}) {
    Program program;
    AddOutput(program,
              MatMul(AddInput(program, {3, view.shape()[0]}), Constant(program.graph, view)));
    EXPECT_FALSE(GetKernelLabels(program).at(0).ends_with("-bit weights"));
    EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2), 1e-5), "");
  }
}

TEST(QuantizedWeights, UseIntegerKernelsAfterQuantizeAndDequantize) {
  using enum ScalarOp;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Program program;
    const Expr x = AddInput(program, {6, 50});
    const Expr scale = MakeScalar(x, 0.007);
    const Expr shifted = ApplyFloat(kRound, {x / scale}) + MakeScalar(x, 120);
    const Expr quantized =
        ApplyFloat(kMin, {ApplyFloat(kMax, {MakeScalar(x, 0), shifted}), MakeScalar(x, 255)});
    const Array weights = MakeQuantizedSample(seed, {50, 33}, {50, 1}).quantized;
    AddOutput(program,
              MatMul((quantized - MakeScalar(x, 120)) * scale, Constant(program.graph, weights)) *
                  MakeScalar(x, 3));
    EXPECT_EQ(CountSteps(program, "int8"), GetBestSimdTarget() == SimdTarget::kBaseline ? 0 : 1);
    ASSERT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3), 1e-5), "") << seed;
  }
}

TEST(QuantizedWeights, AreDecodedRowByRowInLookups) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Program program;
    // The indexes are in [0, 3], so the last is out of range.
    const Expr ids = AddInput(program, {70, 1}, ElementType::kInt32);
    const Array table = MakeQuantizedSample(seed, {3, 101}, {1, 16}).quantized;
    AddOutput(program, Gather(Constant(program.graph, table), {ids}));
    EXPECT_EQ(CountSteps(program, "quantized lookup"), 1);
    ASSERT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3, seed)), "");
  }
}

TEST(WeightCache, HashesLiveBuffersOnceAndSharesEqualContents) {
  WeightCache cache;
  const auto get_packed = [&](const Array& weights) {
    return cache.GetOrPack(weights, "format", [] { return std::make_shared<int>(); });
  };
  const Array weights = MakeRandomArray({10, 10}, 1);
  const WeightCache::Packed packed = get_packed(weights);
  EXPECT_EQ(get_packed(weights), packed);
  EXPECT_NE(get_packed(weights.Transpose(Axes{1, 0})), packed);
  EXPECT_EQ(cache.GetHashedBytes(), 400);
  // These temporary buffers are likely to have the same address.
  for (const uint64_t seed : {1, 2, 1, 3})
    EXPECT_EQ(get_packed(MakeRandomArray({10, 10}, seed)) == packed, seed == 1);

  const WeightCache::Packed quantized =
      get_packed(MakeQuantizedSample(8, {4, 8}, {1, 4}).quantized);
  EXPECT_EQ(get_packed(MakeQuantizedSample(8, {4, 8}, {1, 4}).quantized), quantized);
  EXPECT_NE(get_packed(MakeQuantizedSample(8, {4, 8}, {2, 2}).quantized), quantized);
}

}  // namespace
}  // namespace oi::networks
