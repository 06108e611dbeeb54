#include <gtest/gtest.h>

#include <random>

#include "test/engine/harness.h"
#include "test/engine/networks.h"

namespace oi::networks {
namespace {

struct WindowAxis {
  int64_t kernel = 3;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 1;
  int64_t pad_end = 1;
};

// Maps [height, width, group, channel] to [row, column, group, 1, channel, row tap, column tap].
Expr UnfoldImage(Expr x, const std::array<WindowAxis, 2>& windows, double pad_value) {
  Shape shape = {0, 0, x.size(2), 1, x.size(3), windows[0].kernel, windows[1].kernel};
  std::vector<AffineIndex> indexes(4, {0, Strides(shape.size())});
  indexes[2].steps[2] = indexes[3].steps[4] = 1;
  for (const int axis : {0, 1}) {
    const WindowAxis& window = windows[axis];
    const auto make_padding = [&](int64_t size) {
      Shape padding_shape = x.shape();
      padding_shape[axis] = size;
      return Broadcast(Number(x.graph(), pad_value), padding_shape);
    };
    x = Concat({make_padding(window.pad_begin), x, make_padding(window.pad_end)}, axis);
    shape[axis] = (x.size(axis) - (window.kernel - 1) * window.dilation - 1) / window.stride + 1;
    indexes[axis].steps[axis] = window.stride;
    indexes[axis].steps[5 + axis] = window.dilation;
  }
  return MakeAffineView(x, shape, indexes);
}

// The first axis always has padding and several taps. Each window contains a cell of the image.
std::array<WindowAxis, 2> SampleWindows(std::mt19937_64& random) {
  std::array<WindowAxis, 2> windows;
  for (int64_t min_size = 1; WindowAxis& window : windows) {
    window.kernel = 1 + min_size + static_cast<int64_t>(random() % 2);
    window.stride = 1 + static_cast<int64_t>(random() % 2);
    window.dilation = 1 + static_cast<int64_t>(random() % 2);
    window.pad_begin = std::max(min_size, static_cast<int64_t>(random() % window.kernel));
    window.pad_end = static_cast<int64_t>(random() % window.kernel);
    min_size = 0;
  }
  return windows;
}

// Adds a bias, a residual or an activation, as `seed` selects.
Expr AddWindowEpilogue(Program& program, Expr y, uint64_t seed) {
  const Expr bias = MakeRandomWeights(program.graph, {y.size(2), y.size(3), 1, 1, 1});
  if (seed % 2 == 0) y = y + bias;
  if (seed % 3 == 0) y = y + AddInput(program, y.shape());
  if (seed % 7 == 1) y = y + Unsqueeze(bias, {0}) * AddInput(program, {y.size(1), 1, 1, 1, 1, 1});
  if (seed % 5 == 1) return ApplyFloat(ScalarOp::kRelu, {y});
  if (seed % 5 == 2) return y * ApplyFloat(ScalarOp::kSigmoid, {y});
  if (seed % 5 != 3) return y;
  return ApplyFloat(ScalarOp::kMin,
                    {ApplyFloat(ScalarOp::kMax, {y, MakeScalar(y, -1)}), MakeScalar(y, 0.5)});
}

std::vector<Document> MakeImagesWithNan(const Program& program, uint64_t seed) {
  std::vector<Document> documents = MakeRandomDocuments(program, 2, seed);
  std::vector<double> cells = documents[1][0].ToDoubles();
  cells[seed % cells.size()] = kNan;
  documents[1][0] = Array::FromValues(CellType::kFloat, documents[1][0].shape(), cells);
  return documents;
}

TEST(Convolution, DenseKernelMatchesReference) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    std::mt19937_64 random(seed);
    const int64_t group_count = seed % 4 == 3 ? 2 : 1;
    const int64_t input_channels = std::array{1, 3, 9}[random() % 3];
    const int64_t output_channels = std::array{16, 29, 32, 70}[random() % 4];
    Program program;
    const int64_t width = 5 + static_cast<int64_t>(random() % 2);
    const Expr image =
        random() % 2 == 0
            ? AddInput(program, {5, width, group_count, input_channels})
            : Transpose(AddInput(program, {group_count, input_channels, 5, width}), {2, 3, 0, 1});
    const Expr windows = UnfoldImage(image, SampleWindows(random), 0);
    const Expr weights = MakeRandomWeights(
        program.graph,
        {group_count, output_channels, input_channels, windows.size(5), windows.size(6)});
    AddOutput(program, AddWindowEpilogue(
                           program, Contract(CellType::kFloat, windows, weights, {4, 5, 6}), seed));
    EXPECT_EQ(CountSteps(program, "convolution"), 1) << seed;
    EXPECT_EQ(CountSteps(program, "concat"), 0) << seed;
    EXPECT_EQ(CompareWithReference(program, MakeImagesWithNan(program, seed), 1e-5), "") << seed;
  }
}

TEST(Convolution, DepthwiseAndPoolingKernelsMatchReference) {
  for (uint64_t seed = 0; seed < 33; ++seed) {
    std::mt19937_64 random(seed);
    const int64_t channels = std::array{16, 21, 43, 67}[random() % 4];
    const int kind = static_cast<int>(seed / 11);
    Program program;
    Expr image = AddInput(program, {5, 6, 2 * channels, 1});
    image = Slice(image, 2, 0, channels, 1 + static_cast<int64_t>(random() % 2));
    const Expr windows = UnfoldImage(image, SampleWindows(random), kind == 2 ? -kInfinity : 0);
    const Expr weights =
        MakeRandomWeights(program.graph, {channels, 1, 1, windows.size(5), windows.size(6)});
    const Expr y = kind == 0 ? Contract(CellType::kFloat, windows, weights, {5, 6})
                             : Reduce(kind == 1 ? Aggregator::kSum : Aggregator::kMax,
                                      CellType::kFloat, windows, {5, 6});
    AddOutput(program, AddWindowEpilogue(program, y, seed));
    EXPECT_EQ(CountSteps(program, kind == 0 ? "depthwise" : "pool"), 1) << seed;
    EXPECT_EQ(CompareWithReference(program, MakeImagesWithNan(program, seed), 1e-5), "") << seed;
  }
}

TEST(Convolution, SkipsPaddingOnlyIfItContributesNothing) {
  const auto count_concat_steps = [](int64_t image_size, int64_t pad_size, double pad_value,
                                     double weight) {
    Program program;
    const WindowAxis window{.pad_begin = pad_size};
    const Expr windows =
        UnfoldImage(AddInput(program, {image_size, image_size, 1, 2}), {window, window}, pad_value);
    std::vector<double> cells = MakeRandomArray({16, 2, 3, 3}, 0).ToDoubles();
    cells[0] = weight;
    const Expr weights =
        Constant(program.graph, Array::FromValues(CellType::kFloat, {16, 2, 3, 3}, cells));
    AddOutput(program, Contract(CellType::kFloat, windows, weights, {4, 5, 6}));
    EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2), 1e-5), "");
    return CountSteps(program, "concat");
  };
  EXPECT_EQ(count_concat_steps(4, 1, 0, 1), 0);
  EXPECT_EQ(count_concat_steps(2, 2, 0, 1), 0);
  EXPECT_GT(count_concat_steps(4, 3, 0, 1), 0);
  EXPECT_GT(count_concat_steps(4, 1, 2, 1), 0);
  EXPECT_GT(count_concat_steps(4, 1, 0, kInfinity), 0);
}

}  // namespace
}  // namespace oi::networks
