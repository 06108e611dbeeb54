// Grouped-query attention repeats each key and value head for a group of query heads. With the head
// axis split into groups throughout the attention, the repetition is a broadcast and needs no copy.
//
//   Before: softmax(q[h] . repeat(k)[h]) . repeat(v)[h]
//   After:  softmax(q[g, i] . k[g]) . v[g]
#include <algorithm>
#include <utility>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

// Bound the walk from an operand of a contraction, which visits a shared node once per use.
constexpr int kMaxProducerDepth = 16;
constexpr int kMaxProducerVisits = 256;

struct AxisSplit {
  int axis = 0;
  int64_t outer_size = 0;
  int64_t inner_size = 0;

  bool operator==(const AxisSplit&) const = default;
};

// If `x` is a view that merges two dimensions of its source into `axis`, returns the inner one.
std::optional<int> FindMergedDimension(const Expr& x, int axis) {
  const auto* view = x.node().As<StridedViewOp>();
  if (view == nullptr || !x.VariesAlong(axis)) return std::nullopt;
  const Shape& source = x.graph()[x.node().operands[0].node].shape;
  const Strides layout = ComputeRowMajorStrides(source);
  for (int inner = 1; inner < std::ssize(source); ++inner) {
    if (layout[inner] == view->strides[x.dimensions()[axis]] &&
        source[inner - 1] * source[inner] == x.size(axis)) {
      return inner;
    }
  }
  return std::nullopt;
}

AxisSplit GetSourceSplit(const Expr& x, int axis, int inner) {
  const Shape& source = x.graph()[x.node().operands[0].node].shape;
  return {axis, source[inner - 1], source[inner]};
}

Shape GetSplitShape(const Expr& x, const AxisSplit& split) {
  Shape shape = x.shape();
  shape[split.axis] = split.inner_size;
  shape.insert(shape.begin() + split.axis, split.outer_size);
  return shape;
}

Expr ReshapeToSplit(const Expr& x, const AxisSplit& split) {
  Shape shape = GetSplitShape(x, split);
  if (x.VariesAlong(split.axis)) return Reshape(x, shape);
  Axes dimensions = x.dimensions();
  dimensions.insert(dimensions.begin() + split.axis, Expr::kBroadcast);
  return {x.graph(), x.id(), std::move(shape), std::move(dimensions)};
}

// Splits a constant bias for each head before it is masked, so that the result is not a view of the
// stored mask.
Expr SplitMask(const Expr& x, const AxisSplit& split) {
  const auto* elementwise = x.node().As<ElementwiseOp>();
  if (elementwise == nullptr || !x.VariesAlong(split.axis)) return ReshapeToSplit(x, split);
  std::vector<Expr> operands = GetAlignedOperands(x);
  for (Expr& operand : operands) {
    if (operand.VariesAlong(split.axis) && operand.stage() != Stage::kConstant) {
      return ReshapeToSplit(x, split);
    }
    operand = ReshapeToSplit(operand, split);
  }
  return Apply(elementwise->op, x.cell(), std::move(operands));
}

// Splits an axis in the elementwise nodes and reductions between a value and the views that merged
// that axis.
class ProducerSplitter {
 public:
  explicit ProducerSplitter(const AxisSplit& split) : split_(split) {}

  // Returns nullopt if no such view is found.
  std::optional<Expr> TrySplit(const Expr& x, int depth = 0) {
    if (!x.VariesAlong(split_.axis) || depth > kMaxProducerDepth ||
        ++visit_count_ > kMaxProducerVisits) {
      return std::nullopt;
    }
    if (const std::optional<int> inner = FindMergedDimension(x, split_.axis)) {
      if (GetSourceSplit(x, split_.axis, *inner) != split_) return std::nullopt;
      return ReshapeToSplit(x, split_);
    }
    const auto* elementwise = x.node().As<ElementwiseOp>();
    const auto* reduce = x.node().As<ReduceOp>();
    if (elementwise == nullptr && reduce == nullptr) return std::nullopt;
    std::vector<Expr> operands = GetAlignedOperands(x);
    std::vector<std::optional<Expr>> results;
    // Nested reductions would otherwise accumulate broadcast axes.
    for (const Expr& operand : operands) {
      results.push_back(TrySplit(RemoveBroadcast(operand), depth + 1));
    }
    if (std::ranges::none_of(results, [](const auto& result) { return result.has_value(); })) {
      return std::nullopt;
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i] = results[i] ? Broadcast(*results[i], GetSplitShape(operands[i], split_))
                               : SplitMask(operands[i], split_);
    }
    x.graph().origin_tracker().set_current(x.node().origin);
    if (elementwise != nullptr) return Apply(elementwise->op, x.cell(), std::move(operands));
    const Axes reduced = MakeAxisRange(x.rank() + 1, operands[0].rank());
    return Squeeze(Reduce(reduce->aggregator, x.cell(), operands[0], reduced), reduced);
  }

 private:
  AxisSplit split_;
  int visit_count_ = 0;
};

// Matches heads that are repeated along `axis`, and then possibly scaled or masked.
std::optional<AxisSplit> MatchRepeatedHeads(Expr x, int axis) {
  for (int depth = 0; depth < kMaxProducerDepth && x.node().As<ElementwiseOp>() != nullptr;
       ++depth) {
    std::vector<Expr> operands = GetAlignedOperands(x);
    std::erase_if(operands, [&](const Expr& operand) { return !operand.VariesAlong(axis); });
    if (operands.size() != 1) return std::nullopt;
    x = operands[0];
  }
  const std::optional<int> inner = FindMergedDimension(x, axis);
  if (!inner) return std::nullopt;
  const auto* repeat = x.graph()[x.node().operands[0].node].As<StridedViewOp>();
  if (repeat == nullptr || (repeat->strides[*inner] != 0 && repeat->strides[*inner - 1] != 0)) {
    return std::nullopt;
  }
  return GetSourceSplit(x, axis, *inner);
}

std::optional<Expr> SplitGroupedContraction(const Expr& x) {
  std::vector<Expr> operands = GetAlignedOperands(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!operands[0].VariesAlong(axis) || !operands[1].VariesAlong(axis)) continue;
    std::optional<AxisSplit> split = MatchRepeatedHeads(operands[1], axis);
    if (!split) split = MatchRepeatedHeads(operands[0], axis);
    if (!split) continue;
    for (Expr& operand : operands) {
      const std::optional<Expr> result = ProducerSplitter(*split).TrySplit(operand);
      operand = result ? *result : ReshapeToSplit(operand, *split);
    }
    x.graph().origin_tracker().set_current(x.node().origin);
    return Reshape(Contract(x.cell(), operands[0], operands[1],
                            MakeAxisRange(x.rank() + 1, operands[0].rank())),
                   x.shape());
  }
  return std::nullopt;
}

std::optional<Expr> SimplifyGroupReshape(const Expr& x) {
  const Expr source(x.graph(), x.node().operands[0].node);
  if (source.size() != x.size() ||
      x.node().As<StridedViewOp>()->strides != ComputeRowMajorStrides(x.shape())) {
    return std::nullopt;
  }
  // A transposition of merged heads becomes one of the groups, which are merged afterwards.
  for (int axis = 0; axis < source.rank(); ++axis) {
    const std::optional<int> inner = FindMergedDimension(source, axis);
    if (!inner) continue;
    return Reshape(Materialize(ReshapeToSplit(source, GetSourceSplit(source, axis, *inner))),
                   x.shape());
  }
  // A split cancels an earlier merge, as around the softmax of a GroupQueryAttention.
  if (x.rank() != source.rank() + 1 || source.node().As<ElementwiseOp>() == nullptr) {
    return std::nullopt;
  }
  const auto axis = static_cast<int>(std::ranges::mismatch(source.shape(), x.shape()).in1 -
                                     source.shape().begin());
  if (x.size(axis) * x.size(axis + 1) != source.size(axis)) return std::nullopt;
  const std::optional<Expr> result =
      ProducerSplitter({axis, x.size(axis), x.size(axis + 1)}).TrySplit(source);
  return result.transform([&](const Expr& split) { return Reshape(split, x.shape()); });
}

}  // namespace

void SplitHeadGroups(Program& program) {
  Rewriter(program).ApplyRule<ContractOp, StridedViewOp>([](const Expr& x) -> std::optional<Expr> {
    if (x.stage() == Stage::kConstant) return std::nullopt;
    return x.node().As<ContractOp>() != nullptr ? SplitGroupedContraction(x)
                                                : SimplifyGroupReshape(x);
  });
}

}  // namespace oi::rewrites
