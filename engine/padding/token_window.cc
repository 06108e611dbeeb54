#include "engine/padding/token_window.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "engine/padding/size_masks.h"
#include "expression/builder.h"

namespace oi {
namespace {

using enum ScalarOp;

// In float, exp(x) is 0 for x < -104. The remainder is a margin for rounding.
constexpr double kExpUnderflowThreshold = 128;

Expr ApplyToFloats(ScalarOp op, std::vector<Expr> operands) {
  return Apply(op, CellType::kFloat, std::move(operands));
}
Expr ApplyToFloats(ScalarOp op, const Expr& a, double b) {
  return ApplyToFloats(op, {a, Number(a.graph(), b)});
}

// What the layers that share a padding mask require of it.
struct MaskRequirement {
  double threshold = 0;  // The softmax weight of a key underflows to 0 below `-threshold`.
  std::vector<BandSegment> segments;  // Empty unless the mask is banded.
  bool propagates_nan = false;        // Whether a query without keys has NaN weights.
};

class TokenWindowBuilder {
 public:
  TokenWindowBuilder(const MaskedLayers& layers, ProgramCopier& copier)
      : copier_(copier),
        graph_(copier.graph()),
        layers_(layers),
        positions_(Iota(graph_, layers.token_count)),
        is_required_(Broadcast(Number(graph_, 0), {layers.token_count})),
        requires_all_(Number(graph_, 0)) {}

  void RequireWhere(const Expr& condition) {
    is_required_ = ApplyToFloats(kOr, {is_required_, condition});
  }
  void RequireToken(const Expr& index) { RequireWhere(ApplyToFloats(kEqual, {positions_, index})); }

  // `mask` is additive. It has one row per segment if it is banded, and per query if it is
  // pairwise. All tokens are required if its maximum violates kMaskTolerance, or a cell is NaN.
  void RequireUnmasked(const Expr& mask, const MaskRequirement& requirement) {
    constexpr double kTolerance = MagnitudeAnalysis::kMaskTolerance;
    const bool is_pairwise = mask.rank() == 2 && requirement.segments.empty();
    const auto reduce_rows = [&](Aggregator aggregator, const Expr& x) {
      if (is_pairwise) return ReduceTokens(aggregator, x);
      return x.rank() == 1 ? x : Squeeze(Reduce(aggregator, CellType::kFloat, x, {0}), {0});
    };
    const auto find_maximum = [&](const Expr& x) { return ReduceTokens(Aggregator::kMax, x); };
    const Expr without_nan =
        ApplyToFloats(kSelect, {ApplyToFloats(kIsNan, {mask}), Number(graph_, kInfinity), mask});
    Expr maxima = reduce_rows(Aggregator::kMax, without_nan);
    RequireAllIf(ApplyToFloats(kGreater, find_maximum(maxima), kTolerance));

    // A query that may attend to itself gives masked keys no weight. Others may average them.
    if (mask.rank() == 2) {
      const int64_t segment =
          std::ranges::upper_bound(requirement.segments, 0, {}, &BandSegment::first_diagonal) -
          requirement.segments.begin() - 1;
      const AffineIndex row = is_pairwise ? AffineIndex{0, {1}} : AffineIndex{segment, {0}};
      const Expr diagonal = MakeAffineView(mask, {layers_.token_count}, {row, {0, {1}}});
      const Expr is_masked = ApplyToFloats(kLess, diagonal, -kTolerance);
      is_masked_for_itself_.push_back(is_masked);
      if (is_pairwise) {
        maxima = reduce_rows(Aggregator::kMax,
                             ApplyToFloats(kSelect, {Unsqueeze(is_masked, {1}),
                                                     Number(graph_, -kInfinity), without_nan}));
      }
      if (requirement.propagates_nan) {
        // A query whose keys are all -infinity is NaN, which no later mask removes. If the band is
        // causal, an unmasked first token excludes that.
        const Expr minimum = ReduceTokens(Aggregator::kMin, reduce_rows(Aggregator::kMin, mask));
        const Expr may_lack_keys =
            segment == 0 ? Reshape(Slice(is_masked, 0, 0, 1), {}) : Number(graph_, 1);
        RequireAllIf(
            ApplyToFloats(kAnd, {ApplyToFloats(kEqual, minimum, -kInfinity), may_lack_keys}));
      }
    }
    RequireWhere(ApplyToFloats(kGreaterEqual, maxima, -requirement.threshold));
    RequireAllIf(ApplyToFloats(kLess, find_maximum(maxima), -kTolerance));
  }

  // `id` is a node of the source graph.
  void RequireAllIfOutOfBounds(NodeId id, double max_magnitude) {
    Expr x(graph_, copier_.GetCopy(id));
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (const std::optional<NodeExtent> extent = layers_.valid_extents.Find(id, axis)) {
        x = ApplySizeMask(x, axis, copier_.RemapExtent(*extent), 0);
      }
    }
    const Expr squares =
        Reshape(Contract(DecayCellType(x.cell()), x, x, MakeAxisRange(0, x.rank())), {});
    RequireAllIf(
        ApplyToFloats(kNot, {ApplyToFloats(kLess, squares, max_magnitude * max_magnitude / 2)}));
  }

  TokenWindow Build(bool starts_at_zero) {
    for (const Expr& is_masked : is_masked_for_itself_) {
      RequireAllIf(ReduceTokens(Aggregator::kMax, ApplyToFloats(kAnd, {is_required_, is_masked})));
    }
    RequireWhere(requires_all_);
    const auto reduce_required = [&](Aggregator aggregator, const Expr& values, double fallback) {
      return ReduceTokens(aggregator,
                          ApplyToFloats(kSelect, {is_required_, values, Number(graph_, fallback)}));
    };
    // Some token is always required: the maximum of a mask is either unmasked or out of tolerance.
    const Expr ends = ApplyToFloats(kAdd, positions_, 1);
    const Expr end = reduce_required(Aggregator::kMax, ends, 1);
    const Expr begin = starts_at_zero
                           ? Number(graph_, 0)
                           : reduce_required(Aggregator::kMin, positions_,
                                             static_cast<double>(layers_.token_count - 1));
    const Expr count = ApplyToFloats(kSub, {end, begin});
    return {begin, count, ApplyToFloats(kLess, {count, ReduceTokens(Aggregator::kMax, ends)})};
  }

 private:
  void RequireAllIf(const Expr& condition) {
    requires_all_ = ApplyToFloats(kOr, {requires_all_, condition});
  }

  // Reduces the first axis.
  Expr ReduceTokens(Aggregator aggregator, Expr x) const {
    if (layers_.size) {
      x = ApplySizeMask(x, 0, copier_.RemapExtent(*layers_.size), GetReductionIdentity(aggregator));
    }
    return Squeeze(Reduce(aggregator, CellType::kFloat, x, {0}), {0});
  }

  ProgramCopier& copier_;
  Graph& graph_;
  const MaskedLayers& layers_;
  Expr positions_;
  Expr is_required_;                        // One cell per token.
  Expr requires_all_;                       // A scalar.
  std::vector<Expr> is_masked_for_itself_;  // One per mask that depends on the query.
};

// Returns the padding mask in additive form. Replacing a logit by `fill` masks it as adding does.
Expr BuildAdditiveMask(const AttentionLayer& layer, ProgramCopier& copier) {
  const LogitPattern::Mask& mask = layer.pattern.logits.masks[*layer.padding_mask];
  Graph& graph = copier.graph();
  Expr cells(graph, copier.GetCopy(layer.band ? layer.band->table : mask.operand.node));
  if (layer.is_pairwise && mask.operand.axes[0] == layer.key_axis) cells = Transpose(cells, {1, 0});
  if (mask.kind == MaskKind::kAdd) return Materialize(cells);
  const bool is_keep_mask = mask.kind == MaskKind::kKeep;
  return Materialize(ApplyToFloats(kSelect, {cells, Number(graph, is_keep_mask ? 0 : mask.fill),
                                             Number(graph, is_keep_mask ? mask.fill : 0)}));
}

}  // namespace

Expr BuildTokenIndex(const Node& reader, const TokenRead& read, int64_t token_count,
                     ProgramCopier& copier) {
  Graph& graph = copier.graph();
  if (read.index == kNoNode) return Number(graph, static_cast<double>(read.constant_index));
  Expr index(graph, copier.GetCopy(read.index));
  if (!reader.As<GatherOp>()->from_end) return index;
  return ApplyToFloats(kSelect,
                       {ApplyToFloats(kLess, index, 0),
                        ApplyToFloats(kAdd, index, static_cast<double>(token_count)), index});
}

TokenWindow BuildTokenWindow(const Graph& graph, const MaskedLayers& layers, const TokenAxes& axes,
                             const MagnitudeAnalysis& magnitudes, ProgramCopier& copier) {
  // Layers usually share one mask. The key is its node, and the first diagonal of each segment.
  std::map<std::pair<NodeId, std::vector<int64_t>>, MaskRequirement> requirements;
  for (const auto& [id, layer] : layers.attention) {
    if (!layer.padding_mask) continue;
    const std::vector<BandSegment> segments = layer.band.value_or(BandedMask()).segments;
    std::vector<int64_t> starts;
    for (const BandSegment& segment : segments) starts.push_back(segment.first_diagonal);
    MaskRequirement& requirement = requirements[{BuildAdditiveMask(layer, copier).id(), starts}];
    const double logit_spread =
        2 * (magnitudes.ComputeMaxLogit(layer) + MagnitudeAnalysis::kMaskTolerance);
    requirement.threshold =
        std::max(requirement.threshold, 1.001 * logit_spread + kExpUnderflowThreshold);
    requirement.segments = segments;
    requirement.propagates_nan |= !layer.pattern.zero_nan;
  }

  TokenWindowBuilder window(layers, copier);
  for (const auto& [key, requirement] : requirements) {
    window.RequireUnmasked({copier.graph(), key.first}, requirement);
  }
  for (const NodeId id : axes.weighted_nodes()) {
    window.RequireWhere({copier.graph(), copier.GetCopy(layers.weighted.at(id).weights)});
  }
  bool starts_at_zero = false;
  for (const auto& [id, read] : axes.token_reads()) {
    const Expr index = BuildTokenIndex(graph[id], read, layers.token_count, copier);
    starts_at_zero |= index.MatchScalarConstant() == 0;
    window.RequireToken(index);
  }
  for (const NodeId id : magnitudes.assumed_nodes()) {
    window.RequireAllIfOutOfBounds(id, MagnitudeAnalysis::kAssumedMagnitude);
  }
  return window.Build(starts_at_zero);
}

}  // namespace oi
