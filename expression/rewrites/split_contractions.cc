// Splits a contraction over concatenated features into a sum of contractions, if some features
// depend only on the query or are the same in every row. Their partial sum is then computed once.
//
//   Before                              After
//   f(concat(query, document)) . w + b  (f(document) . w2 + f(query) . w1) + b
//   concat(a, b, a - b) . w             a . (w1 + w3) + b . (w2 - w3), if a and b are embeddings
//
// The first form only reorders the terms of the sum. The bias stays outside, since a partial sum
// may be large and absorb it before another partial sum cancels that one. The second form changes
// the terms, and requires CanDistribute.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

using enum ScalarOp;

// The maximum number of elementwise ops (BatchNorm, a clamp) between the concatenation and the
// contraction.
constexpr int kMaxSplitDepth = 5;

// A run is a sequence of adjacent parts with the same variation (see HaveSameVariation). More runs
// make the contractions too narrow to be fast; more parts are too slow to scan for each user.
constexpr size_t kMaxRuns = 16;
constexpr size_t kMaxParts = 4096;

// Larger or shared weights are sliced, but never copied.
constexpr int64_t kMaxCopiedWeightCells = 1 << 18;

// The cost of adding one cell of an additional partial sum, in multiplications.
constexpr int64_t kAddCostPerCell = 6;

// The limits under which a difference is distributed; see CanDistribute.
constexpr int64_t kMaxScannedTableCells = 1 << 20;
constexpr double kMaxDistributedMagnitude = 32;
constexpr double kMaxDistributedWeightRatio = 4;

bool IsConcatAlong(const Expr& x, int axis) {
  return x.node().As<ConcatOp>() != nullptr && GetConcatAxis(x) == axis;
}

// Returns the concatenation along `axis` of which `x` is an elementwise function.
std::optional<Expr> FindUpstreamConcat(const Expr& x, int axis, int depth = 0) {
  if (IsConcatAlong(x, axis)) return x;
  if (depth == kMaxSplitDepth || x.node().As<ElementwiseOp>() == nullptr) return std::nullopt;
  for (const Expr& operand : GetAlignedOperands(x)) {
    if (auto found = FindUpstreamConcat(operand, axis, depth + 1)) return found;
  }
  return std::nullopt;
}

// Returns the slice of `x` that corresponds to `part`, which begins at index `start` of `concat`.
Expr RestrictToPart(const Expr& x, const Expr& concat, const Expr& part, int64_t start,
                    int depth = 0) {
  const int axis = GetConcatAxis(concat);
  if (x == concat) return part;
  if (IsConcatAlong(x, axis) || FindUpstreamConcat(x, axis, depth) != concat) {
    return Slice(x, axis, start, part.size(axis));
  }
  std::vector<Expr> operands = GetAlignedOperands(x);
  for (Expr& operand : operands) operand = RestrictToPart(operand, concat, part, start, depth + 1);
  return Apply(x.node().As<ElementwiseOp>()->op, x.cell(), std::move(operands));
}

// Returns the largest magnitude in the constant table that `x` gathers from, or else infinity.
double ComputeEmbeddingMagnitude(const Expr& x) {
  if (x.node().As<GatherOp>() == nullptr) return kInfinity;
  const auto* table = x.graph()[x.node().operands[0].node].As<ConstantOp>();
  if (table == nullptr || table->value.size() > kMaxScannedTableCells) return kInfinity;
  x.graph().budget().Consume(table->value.size());
  double magnitude = 0;
  for (const double cell : table->value.ToDoubles()) {
    if (std::isnan(cell)) return kInfinity;
    magnitude = std::max(magnitude, std::fabs(cell));
  }
  return magnitude;
}

// A subset of the features, and the corresponding weights.
struct PartialContraction {
  Expr features;
  Expr weights;
};

class ContractionSplitter {
 public:
  ContractionSplitter(const Expr& contraction, const Expr& features, const Expr& weights)
      : contraction_(contraction),
        original_{features, weights},
        reduced_(MakeAxisRange(contraction.rank(), features.rank())) {}

  // Merging non-adjacent runs and distributing a difference both copy weights, so they require
  // `may_copy`.
  std::optional<Expr> SplitAlongConcat(const Expr& concat, bool may_copy) {
    axis_ = GetConcatAxis(concat);
    std::vector<Expr> parts = GetConcatParts(concat);
    std::vector<Expr> runs = ConcatRuns(parts);
    if (runs.size() < 2 || runs.size() > kMaxRuns) return std::nullopt;
    // Splitting by part exposes differences of parts; splitting by run creates fewer nodes.
    const bool split_by_part =
        may_copy && concat == original_.features && parts.size() <= kMaxRuns &&
        std::ranges::any_of(parts, [](const Expr& x) { return x.node().Is(kSub); });
    std::vector<PartialContraction> partials;
    int64_t start = 0;
    for (const Expr& part : split_by_part ? parts : runs) {
      partials.push_back({RestrictToPart(original_.features, concat, part, start),
                          Slice(original_.weights, axis_, start, part.size(axis_))});
      start += part.size(axis_);
    }
    if (may_copy) partials = GroupByVariation(DistributeDifferences(std::move(partials)));

    int64_t cost = kAddCostPerCell * contraction_.size() * (std::ssize(partials) - 1);
    for (const PartialContraction& partial : partials) cost += EstimateCost(partial);
    if (cost >= EstimateCost(original_) - EstimateCost(original_) / 16) return std::nullopt;
    std::ranges::stable_sort(
        partials, {}, [&](const PartialContraction& partial) { return EstimateCost(partial); });
    return BuildSum(partials);
  }

 private:
  // Returns the number of multiplications for each document.
  int64_t EstimateCost(const PartialContraction& partial) const {
    int64_t cost =
        std::max(partial.features.stage(), partial.weights.stage()) == Stage::kDocument ? 1 : 0;
    for (int axis = 0; axis < partial.features.rank(); ++axis) {
      const bool is_loop_axis =
          axis == axis_ || partial.features.VariesAlong(axis) || partial.weights.VariesAlong(axis);
      if (is_loop_axis) cost *= partial.features.size(axis);
    }
    return cost;
  }

  // Whether `a` and `b` both or neither depend on the document, and vary along the same axes other
  // than `axis_`.
  bool HaveSameVariation(const Expr& a, const Expr& b) const {
    return (a.stage() == Stage::kDocument) == (b.stage() == Stage::kDocument) &&
           std::ranges::all_of(MakeAxisRange(0, a.rank()), [&](int axis) {
             return axis == axis_ || a.VariesAlong(axis) == b.VariesAlong(axis);
           });
  }

  std::vector<Expr> ConcatRuns(const std::vector<Expr>& parts) const {
    std::vector<Expr> runs;
    for (auto first = parts.begin(), end = first; first != parts.end(); first = end) {
      end = std::find_if(first, parts.end(),
                         [&](const Expr& x) { return !HaveSameVariation(*first, x); });
      runs.push_back(Concat({first, end}, axis_));
    }
    return runs;
  }

  // Returns the L1 norm of the weights of each output cell.
  std::vector<double> ComputeWeightNorms(const PartialContraction& partial) const {
    Shape shape = RemoveBroadcast(original_.weights).shape();
    for (const int axis : reduced_) shape[axis] = partial.weights.size(axis);
    const Expr weights = Broadcast(RemoveBroadcast(partial.weights), shape);
    const Expr magnitudes = Apply(kAbs, CellType::kDouble, {weights});
    return EvaluateConstant(Reduce(Aggregator::kSum, CellType::kDouble, magnitudes, reduced_))
        .ToDoubles();
  }

  // Where a equals b, `(a - b) . w3` is exactly 0, but `a . w3 - b . w3` has the rounding errors of
  // its terms. For each output cell, those terms must therefore be comparable to the terms that the
  // sum already has, and their magnitudes must add up to at most kMaxDistributedMagnitude.
  bool CanDistribute(const PartialContraction& a, const PartialContraction& b,
                     const PartialContraction& difference) const {
    const double magnitude =
        std::max(ComputeEmbeddingMagnitude(a.features), ComputeEmbeddingMagnitude(b.features));
    if (magnitude == kInfinity) return false;
    const auto is_small = [&](const auto& norms) {
      const auto& [a_norm, b_norm, difference_norm] = norms;
      return difference_norm <= kMaxDistributedWeightRatio * std::min(a_norm, b_norm) &&
             difference_norm * magnitude <= kMaxDistributedMagnitude;
    };
    return std::ranges::all_of(std::views::zip(ComputeWeightNorms(a), ComputeWeightNorms(b),
                                               ComputeWeightNorms(difference)),
                               is_small);
  }

  std::vector<PartialContraction> DistributeDifferences(
      std::vector<PartialContraction> partials) const {
    for (size_t i = partials.size(); i-- > 0;) {
      if (!partials[i].features.node().Is(kSub)) continue;
      const std::vector<Expr> operands = GetAlignedOperands(partials[i].features);
      const auto a = std::ranges::find(partials, operands[0], &PartialContraction::features);
      const auto b = std::ranges::find(partials, operands[1], &PartialContraction::features);
      const bool are_parts = a != partials.end() && b != partials.end();
      if (!are_parts || !CanDistribute(*a, *b, partials[i])) continue;
      a->weights = Apply(kAdd, contraction_.cell(), {a->weights, partials[i].weights});
      b->weights = Apply(kSub, contraction_.cell(), {b->weights, partials[i].weights});
      partials.erase(partials.begin() + static_cast<ptrdiff_t>(i));
    }
    return partials;
  }

  // Merges the partial contractions whose features have the same variation.
  std::vector<PartialContraction> GroupByVariation(std::vector<PartialContraction> partials) const {
    std::vector<PartialContraction> groups;
    while (!partials.empty()) {
      const Expr first = partials[0].features;
      std::vector<Expr> features;
      std::vector<Expr> weights;
      std::erase_if(partials, [&](const PartialContraction& partial) {
        if (!HaveSameVariation(partial.features, first)) return false;
        features.push_back(partial.features);
        weights.push_back(partial.weights);
        return true;
      });
      groups.push_back({Concat(features, axis_), Concat(weights, axis_)});
    }
    return groups;
  }

  // `partials` is sorted by cost, so the query's partial sums are added to each other first, and
  // each further contraction has one addend.
  Expr BuildSum(const std::vector<PartialContraction>& partials) const {
    const CellType cell = contraction_.cell();
    std::optional<Expr> sum;
    for (const auto& [features, weights] : partials) {
      InheritName(original_.weights, weights);
      const Expr partial_sum = Squeeze(Contract(cell, features, weights, reduced_), reduced_);
      sum = sum ? Apply(kAdd, cell, {partial_sum, *sum}) : partial_sum;
    }
    return *sum;
  }

  Expr contraction_;
  PartialContraction original_;
  Axes reduced_;
  int axis_ = 0;
};

std::optional<Expr> SplitContraction(const Expr& x, const Rewriter& rewriter) {
  if (x.stage() != Stage::kDocument) return std::nullopt;
  const std::vector<Expr> operands = GetAlignedOperands(x);
  for (int side = 0; side < 2; ++side) {
    const Expr& weights = operands[1 - side];
    const bool may_copy = weights.stage() == Stage::kConstant &&
                          weights.node().size() <= kMaxCopiedWeightCells &&
                          !rewriter.IsShared(weights);
    for (int axis = x.rank(); axis < operands[side].rank(); ++axis) {
      const std::optional<Expr> concat = FindUpstreamConcat(operands[side], axis);
      if (!concat || concat->node().operands.size() > kMaxParts) continue;
      if (auto sum =
              ContractionSplitter(x, operands[side], weights).SplitAlongConcat(*concat, may_copy))
        return sum;
    }
  }
  return std::nullopt;
}

}  // namespace

void SplitContractions(Program& program) {
  Rewriter rewriter(program);
  rewriter.ApplyRule<ContractOp>([&](const Expr& x) { return SplitContraction(x, rewriter); });
}

}  // namespace oi::rewrites
