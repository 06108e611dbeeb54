// Pooling: reductions over sliding windows, or globally over all spatial axes.
#include <algorithm>

#include "operations/lowering.h"
#include "operations/neural/windows.h"
#include "operations/operator_expansion.h"

namespace oi::ops {
namespace {

Axes GetSpatialAxes(const Value& x) { return GetLastAxes(GetSpatialShape(x).size()); }

// Maps each flat row-major index of `x` to its index with column-major spatial axes.
Value MakeColumnMajorIndexes(const Value& x) {
  Axes permutation = GetAllAxes(x);
  std::reverse(permutation.begin() + 2, permutation.end());
  const Value flat_indexes =
      Reshape(Iota(x.context(), x.size()), Transpose(x, permutation).shape());
  return Reshape(Transpose(flat_indexes, permutation), {x.size()});
}

DatumList MaxPool(Node& node) {
  const Value& x = node.Input(0);
  const Windows windows = ReadPoolingWindows(node, x);
  const bool is_column_major = node.StrictFlag("storage_order");
  const Axes kernel = GetSpatialAxes(x);
  const Value max_values = ComputeMaxPool(x, windows);
  if (!node.HasOutput(1)) return {max_values};

  const Value patches = UnfoldForMax(x, windows);
  const Value patch_maxima = Unsqueeze(max_values, kernel);
  const Value is_maximum = patches == patch_maxima || (IsNan(patches) && IsNan(patch_maxima));
  const auto last = static_cast<double>(x.storage().size() - 1);
  const Value flat_indexes =
      Unfold(Reshape(Iota(x.context(), x.size()), x.shape()), windows, last, last);
  const Value first = Squeeze(Min(Where(is_maximum, flat_indexes, last), kernel), kernel);
  return {max_values, is_column_major ? Take(MakeColumnMajorIndexes(x), first, 0) : first};
}

Value MaxUnpool(Node& node) {
  const Value& x = node.Input(0);
  const Value& indices = node.Input(1).ExpectShape(x.shape(), "the indices");
  Windows windows = ReadWindows(node, node.Ints("kernel_shape"));
  x.ExpectRank(static_cast<int>(windows.size()) + 2, "the input");
  SizeList shape = {x.size(0), x.size(1)};
  for (Window& window : windows) {
    window.count = x.size(std::ssize(shape));
    shape.push_back(window.covered_size() - window.pad_begin - window.pad_end);
  }
  if (node.HasInput(2) && !AreIdentical(node.Input(2).ToSizes(), shape)) {
    ThrowUnsupported(
        "runtimes disagree on the meaning of the indices when output_shape is not {}; use "
        "ScatterElements instead",
        ToString(shape));
  }
  indices.Require(0, kInfinity, "an index is out of range");
  return Reshape(
      ExpandOperator("ScatterElements", {Broadcast(x.MakeScalar(0), {CountElements(shape)}),
                                         Reshape(indices, {x.size()}), Reshape(x, {x.size()})}),
      shape);
}

Value ComputeLpNorm(Node& node, const Value& x, const Axes& axes) {
  const double p = node.version() == 1 ? node.Float("p", 2) : static_cast<double>(node.Int("p", 2));
  if (!(p > 0)) ThrowInvalidInput("attribute \"p\" must be positive, got {:g}", p);
  return p == 2 ? Sqrt(Sum(Square(x), axes)) : Pow(Sum(Pow(Abs(x), p), axes), 1 / p);
}

Value LpPool(Node& node) {
  const Value& x = node.Input(0);
  const Axes kernel = GetSpatialAxes(x);
  return Squeeze(ComputeLpNorm(node, Unfold(x, ReadPoolingWindows(node, x), 0, 0), kernel), kernel);
}

Value Lrn(Node& node) {
  const Value& x = node.Input(0);
  if (node.Int("size") < 1)
    ThrowInvalidInput("attribute \"size\" must be positive, got {}", node.Int("size"));
  Window window{.kernel = ReadSizes(node, "size", 1, 1)[0], .count = x.size(1)};
  SplitPadding(window, window.kernel - 1, /*extra_at_end=*/true);
  const Value neighbours = Unfold(MoveAxis(Square(x), 1, -1), {window}, 0, 0);
  const Value mean = MoveAxis(Squeeze(Mean(neighbours, -1), -1), -1, 1);
  return x /
         Pow(mean * node.Float("alpha", 1e-4) + node.Float("bias", 1), node.Float("beta", 0.75));
}

constexpr Operator kPoolingOperators[] = {
    {"AveragePool", 1, [](Node& node) { return ComputeAveragePool(node, node.Input(0)); }},
    {"GlobalAveragePool", 1,
     [](Node& node) { return Mean(ExpectFloating(node.Input(0)), GetSpatialAxes(node.Input(0))); }},
    {"GlobalLpPool", 1,
     [](Node& node) { return ComputeLpNorm(node, node.Input(0), GetSpatialAxes(node.Input(0))); }},
    {"GlobalMaxPool", 1,
     [](Node& node) { return PropagatingMax(node.Input(0), GetSpatialAxes(node.Input(0))); }},
    {"LRN", 1, Lrn},
    {"LpPool", 1, LpPool},
    {"MaxPool", 1, MaxPool},
    {"MaxUnpool", 9, MaxUnpool},
};

}  // namespace

OperatorList GetPoolingOperators() { return kPoolingOperators; }

}  // namespace oi::ops
