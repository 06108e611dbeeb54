// A ranking expression flattens the operands of a contraction into matrices, and writes a tiling
// with `%`. Splitting the flattened axes removes the copy in the first case, and turns the second
// into a view.
//
//   Before                                  After
//   reshape(transpose(x), [m * n, k]) . w   reshape(transpose(x) . w, ...)
//   x[i % n]                                reshape(repeat(x), ...)
//   reshape(if(flat(m), c, flat(x)))        if(m, c, x)
//
// The last is what a masked assignment lowers to.
#include <algorithm>
#include <cmath>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

// The sizes that each axis is split into.
class AxisSplits {
 public:
  explicit AxisSplits(const Shape& shape) {
    for (const int64_t size : shape) sizes_.push_back({size});
  }

  // Has no effect if `axis` is already split.
  void SplitAxis(int axis, Shape sizes) {
    if (sizes_[axis].size() == 1) sizes_[axis] = std::move(sizes);
  }

  // Returns the number of axes that the first `axis_count` axes are split into.
  int ComputeSplitRank(int axis_count) const {
    int rank = 0;
    for (int axis = 0; axis < axis_count; ++axis) rank += static_cast<int>(sizes_[axis].size());
    return rank;
  }

  // Splits the trailing axes of `x`. The result is always a view.
  Expr ApplyTo(const Expr& x) const {
    Shape shape(x.shape().begin(), x.shape().end() - std::ssize(sizes_));
    for (const Shape& sizes : sizes_) shape.insert(shape.end(), sizes.begin(), sizes.end());
    return Reshape(x, shape);
  }

 private:
  std::vector<Shape> sizes_;
};

// If `flat` only merges adjacent dimensions of a strided copy, records the inverse in `splits` and
// returns the copy. Otherwise returns null.
const Node* MatchFlattenedCopy(const Expr& flat, AxisSplits& splits) {
  const Node& node = flat.node();
  const auto* view = node.As<StridedViewOp>();
  if (view == nullptr || view->strides != ComputeRowMajorStrides(node.shape)) return nullptr;
  const Node& copy = flat.graph()[node.operands[0].node];
  if (copy.As<StridedViewOp>() == nullptr || copy.size() != node.size()) return nullptr;

  std::vector<Shape> merged(node.rank());
  auto next = copy.shape.begin();
  for (int dimension = 0; dimension < node.rank(); ++dimension) {
    Shape& sizes = merged[dimension];
    while (CountCells(sizes) < node.shape[dimension]) sizes.push_back(*next++);
    if (CountCells(sizes) != node.shape[dimension]) return nullptr;
  }
  for (int axis = 0; axis < flat.rank(); ++axis) {
    if (flat.VariesAlong(axis)) splits.SplitAxis(axis, merged[flat.dimensions()[axis]]);
  }
  return &copy;
}

std::optional<Expr> UnflattenContraction(const Expr& x, const Rewriter& rewriter) {
  const std::vector<Expr> operands = GetAlignedOperands(x);
  AxisSplits splits(operands[0].shape());
  bool has_window = false;
  for (const Expr& operand : operands) {
    const Node* copy = rewriter.IsShared(operand) ? nullptr : MatchFlattenedCopy(operand, splits);
    has_window |= copy != nullptr && copy->size() > x.graph()[copy->operands[0].node].size();
  }
  // A copy that merges only reduced axes, such as attention heads, is faster than strided access.
  const int rank = splits.ComputeSplitRank(x.rank());
  const int loop_rank = splits.ComputeSplitRank(operands[0].rank());
  if (loop_rank == operands[0].rank() || (rank == x.rank() && !has_window)) return std::nullopt;
  return Reshape(Contract(x.cell(), splits.ApplyTo(operands[0]), splits.ApplyTo(operands[1]),
                          MakeAxisRange(rank, loop_rank)),
                 x.shape());
}

// Returns the length of the longest evenly spaced prefix of the constant vector `index`.
int64_t MeasureFirstRun(const Expr& index) {
  const std::vector<double> indexes = EvaluateConstant({index.graph(), index.id()}).ToDoubles();
  const auto step = [&](size_t i) { return std::trunc(indexes[i]) - std::trunc(indexes[i - 1]); };
  size_t length = 2;
  while (length < indexes.size() && step(length) == step(1)) ++length;
  return static_cast<int64_t>(length);
}

std::optional<Expr> UnflattenGather(const Expr& x) {
  const std::vector<Expr> operands = GetAlignedOperands(x);
  const std::span<const Expr> indexes = std::span(operands).subspan(1);
  const auto is_constant_vector = [](const Expr& index) {
    return index.stage() == Stage::kConstant && index.node().rank() == 1;
  };
  if (!std::ranges::all_of(indexes, is_constant_vector)) return std::nullopt;
  AxisSplits splits(x.shape());
  for (const Expr& index : indexes) {
    const auto axis =
        static_cast<int>(std::ranges::find(index.dimensions(), 0) - index.dimensions().begin());
    const int64_t run_length = MeasureFirstRun(index);
    if (x.size(axis) % run_length != 0) return std::nullopt;
    splits.SplitAxis(axis, {x.size(axis) / run_length, run_length});
  }
  std::vector<Expr> split_indexes;
  for (const Expr& index : indexes) split_indexes.push_back(splits.ApplyTo(index));
  const Expr view =
      Gather(splits.ApplyTo(operands[0]), split_indexes, x.node().As<GatherOp>()->from_end);
  if (view.node().As<GatherOp>() != nullptr) return std::nullopt;
  return Reshape(view, x.shape());
}

std::optional<Expr> UnflattenSelect(const Expr& x, const Rewriter& rewriter) {
  const Node& node = x.node();
  const Expr flat(x.graph(), node.operands[0].node);
  const auto operands = MatchElementwise(flat, ScalarOp::kSelect);
  if (!operands || flat.rank() >= x.rank() || flat.size() != x.size() || rewriter.IsShared(flat) ||
      node.As<StridedViewOp>()->strides != ComputeRowMajorStrides(node.shape)) {
    return std::nullopt;
  }
  std::vector<Expr> reshaped;
  for (const Expr& operand : *operands) {
    if (operand.node().rank() > 0 && operand.node().As<StridedViewOp>() == nullptr) {
      return std::nullopt;
    }
    reshaped.push_back(Reshape(operand, x.shape()));
  }
  return Apply(ScalarOp::kSelect, flat.cell(), std::move(reshaped));
}

}  // namespace

void UnflattenAxes(Program& program) {
  Rewriter rewriter(program);
  rewriter.ApplyRule<ContractOp, GatherOp, StridedViewOp>([&](const Expr& x) {
    if (x.node().As<StridedViewOp>() != nullptr) return UnflattenSelect(x, rewriter);
    return x.node().As<GatherOp>() != nullptr ? UnflattenGather(x)
                                              : UnflattenContraction(x, rewriter);
  });
}

}  // namespace oi::rewrites
