#include "engine/padding/magnitude_analysis.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <variant>

#include "engine/padding/norms.h"
#include "expression/axis_map.h"
#include "expression/builder.h"
#include "expression/patterns.h"

namespace oi {
namespace {

using enum ScalarOp;

constexpr int64_t kMaxScannedTableCells = int64_t{1} << 20;
constexpr int64_t kMaxProjectionWidth = 2048;

// A mask value below this masks a key under even the loosest logit bound.
constexpr double kSaturatingMaskValue = -1e30;

// Partial sums of terms below this magnitude do not overflow a float.
constexpr double kMaxSafeMagnitude = 1e36;

// Returns a factor that covers the rounding error of a sum of `term_count` terms and adjacent
// operations.
double GetRoundingMargin(int64_t term_count) {
  return 1.001 + static_cast<double>(term_count) * 0x1p-22;
}

ValueRange MakeSymmetricRange(double magnitude) {
  return magnitude < kMaxSafeMagnitude ? ValueRange{-magnitude, magnitude, false, false}
                                       : ValueRange{};
}

double GetRangeMagnitude(const ValueRange& range) {
  return range.IsFinite() ? std::max(-range.low, range.high) : kInfinity;
}

// Whether `mean` is the mean of the squares of `x` along `axis`.
bool IsMeanSquare(const Graph& graph, const Operand& mean, const Operand& x, int axis) {
  const Node& node = graph[mean.node];
  const auto* reduce = node.As<ReduceOp>();
  if (reduce == nullptr || reduce->aggregator != Aggregator::kAvg || node.reduced.size() != 1 ||
      HasAxis(mean, axis)) {
    return false;
  }
  const Operand square = ComposeOperands(graph, mean, axis)[0];
  return graph[square.node].Is(kMul) && ComposeOperands(graph, square) == std::vector{x, x};
}

// Whether `deviation` is sqrt(mean(x * x) + epsilon), with an epsilon that dominates underflow.
bool IsStandardDeviation(const Graph& graph, const Operand& deviation, const Operand& x, int axis) {
  if (!graph[deviation.node].Is(kSqrt)) return false;
  const Operand sum = ComposeOperands(graph, deviation)[0];
  if (!graph[sum.node].Is(kAdd)) return false;
  const std::vector<Operand> terms = ComposeOperands(graph, sum);
  return std::ranges::any_of(std::array{0, 1}, [&](int i) {
    return MatchScalarConstant(graph[terms[1 - i].node]) > 1e-30 &&
           IsMeanSquare(graph, terms[i], x, axis);
  });
}

// Returns the operand that `node` normalises along its last dimension, or null.
const Operand* MatchNormalization(const Graph& graph, const Node& node) {
  const int axis = node.rank() - 1;
  if (node.Is(kDiv) && IsStandardDeviation(graph, node.operands[1], node.operands[0], axis)) {
    return &node.operands[0];
  }
  for (size_t i = 0; node.Is(kMul) && i < 2; ++i) {
    if (!graph[node.operands[1 - i].node].Is(kDiv)) continue;
    const std::vector<Operand> inverse = ComposeOperands(graph, node.operands[1 - i]);
    if (MatchScalarConstant(graph[inverse[0].node]) == 1 &&
        IsStandardDeviation(graph, inverse[1], node.operands[i], axis)) {
      return &node.operands[i];
    }
  }
  return nullptr;
}

// If `node` is a softmax over an axis of size 1, which has no reductions, returns its input:
// e / e, where e = exp(x - max(-infinity, x)) or exp(x - x).
NodeId MatchSoftmaxInput(const Graph& graph, const Node& node) {
  if (!node.Is(kDiv) || node.operands[0] != node.operands[1]) return kNoNode;
  const Node& exponential = graph[node.operands[0].node];
  if (!exponential.Is(kExp) || !graph[exponential.operands[0].node].Is(kSub)) return kNoNode;
  const std::vector<Operand>& terms = graph[exponential.operands[0].node].operands;
  const bool is_own_maximum =
      terms[0] == terms[1] ||
      (graph[terms[1].node].Is(kMax) && ComposeOperands(graph, terms[1])[1] == terms[0] &&
       MatchScalarConstant(graph[graph[terms[1].node].operands[0].node]) == -kInfinity);
  return is_own_maximum ? terms[0].node : kNoNode;
}

}  // namespace

MagnitudeAnalysis::MagnitudeAnalysis(const Graph& graph, const MaskedLayers& layers,
                                     SimdTarget simd)
    : graph_(graph), layers_(layers), simd_(simd), bounds_(graph.size()) {
  std::vector<bool> is_required(graph.size());
  for (const auto& [id, weighted] : layers.weighted) is_required[weighted.tokens.node] = true;
  for (const auto& [id, layer] : layers.attention) {
    if (!layer.padding_mask) continue;
    is_required[id] = true;
    const LogitPattern& logits = layer.pattern.logits;
    const LogitPattern::Mask& padding_mask = logits.masks[*layer.padding_mask];
    if (std::min<double>(padding_mask.fill, graph[padding_mask.operand.node].range.low) >
        kSaturatingMaskValue) {
      MarkProjection(logits.query.node);
      MarkProjection(logits.key.node);
    }
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!is_required[id]) continue;
    for (const NodeId source : GetBoundSources(id)) is_required[source] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_required[id]) continue;
    Bound& bound = bounds_[id] = ComputeBound(id);
    bound.range = RoundRange(bound.range, graph[id].cell);
    const int64_t width = graph[id].shape.empty() ? 1 : graph[id].shape.back();
    // If the norm is NaN, fmin selects the bound derived from the range.
    bound.row_norm =
        std::fmin(bound.row_norm * GetRoundingMargin(0), GetMaxMagnitude(id) * std::sqrt(width));
  }
}

double MagnitudeAnalysis::GetMaxMagnitude(NodeId id) const {
  return GetRangeMagnitude(bounds_[id].range);
}

double MagnitudeAnalysis::ComputeMaxLogit(const AttentionLayer& layer) const {
  const LogitPattern& logits = layer.pattern.logits;
  const int head_axis = layer.key_axis + 1;
  const double query = GetNormBound(logits.query, head_axis, logits.head_size);
  const double key = GetNormBound(logits.key, head_axis, logits.head_size);
  // Part of the scale may be applied before the dot product, so leave headroom for it.
  if (!(std::max({query, key, query * key}) < 1e24)) return kInfinity;
  double magnitude = query * key * std::abs(logits.scale) * GetRoundingMargin(logits.head_size);
  for (size_t i = 0; i < logits.masks.size(); ++i) {
    if (i == layer.padding_mask) continue;
    if (logits.masks[i].kind != MaskKind::kAdd) return kInfinity;
    magnitude += GetMaxMagnitude(logits.masks[i].operand.node);
  }
  return magnitude < kMaxSafeMagnitude ? magnitude : kInfinity;
}

// Returns the nodes from whose bounds the bound of `id` is derived.
std::vector<NodeId> MagnitudeAnalysis::GetBoundSources(NodeId id) const {
  const Node& node = graph_[id];
  std::vector<NodeId> sources;
  if (const auto found = layers_.attention.find(id); found != layers_.attention.end()) {
    const LogitPattern& logits = found->second.pattern.logits;
    sources = {logits.query.node, logits.key.node, found->second.pattern.value.node};
    for (size_t i = 0; i < logits.masks.size(); ++i) {
      if (i != found->second.padding_mask) sources.push_back(logits.masks[i].operand.node);
    }
  } else if (GetRangeMagnitude(node.range) > kAssumedMagnitude && !IsAssumed(node)) {
    for (const Operand& operand : node.operands) sources.push_back(operand.node);
    if (node.As<GatherOp>() != nullptr) sources.resize(1);
  }
  return sources;
}

// Marks the operands of the contraction that produces `id`, skipping views, biases and scales.
void MagnitudeAnalysis::MarkProjection(NodeId id) {
  while (graph_[id].As<StridedViewOp>() != nullptr || graph_[id].Is(kAdd) || graph_[id].Is(kMul)) {
    const std::vector<Operand>& operands = graph_[id].operands;
    id = graph_[operands[0].node].stage == Stage::kConstant ? operands.back().node
                                                            : operands[0].node;
  }
  if (graph_[id].As<ContractOp>() == nullptr) return;
  for (const Operand& operand : graph_[id].operands) projections_.insert(operand.node);
}

bool MagnitudeAnalysis::IsAssumed(const Node& node) const {
  if (node.As<InputOp>() != nullptr) return true;
  return node.As<GatherOp>() != nullptr &&
         graph_[node.operands[0].node].size() > kMaxScannedTableCells;
}

// Returns a bound on the L2 norm of `size` cells of `operand` along `axis`.
double MagnitudeAnalysis::GetNormBound(const Operand& operand, int axis, int64_t size) const {
  return !operand.axes.empty() && operand.axes.back() == axis &&
                 graph_[operand.node].shape.back() == size
             ? bounds_[operand.node].row_norm
             : GetMaxMagnitude(operand.node) * std::sqrt(size);
}

// Derives the bound of node `id` from the bounds of its operands.
struct MagnitudeAnalysis::BoundVisitor {
  Bound operator()(const ElementwiseOp&) const { return analysis.ComputeElementwiseBound(node); }
  Bound operator()(const ContractOp&) const { return analysis.ComputeContractionBound(node); }
  Bound operator()(const StridedViewOp&) const { return analysis.ComputeViewBound(node); }
  Bound operator()(const ReduceOp& op) const {
    const int64_t term_count = CountCells(node.reduced);
    const double magnitude =
        analysis.GetMaxMagnitude(node.operands[0].node) * GetRoundingMargin(term_count);
    const double sum = magnitude * static_cast<double>(term_count);
    if (op.aggregator == Aggregator::kProd || !(sum < kMaxSafeMagnitude)) return {};
    return {MakeSymmetricRange(op.aggregator == Aggregator::kSum ? sum : magnitude)};
  }
  Bound operator()(const GatherOp&) const { return ComputeCopyBound(); }
  Bound operator()(const ConcatOp&) const { return ComputeCopyBound(); }
  Bound operator()(const InputOp&) const { return {node.range}; }
  Bound operator()(const ConstantOp&) const { return {node.range}; }
  Bound operator()(const SortRankOp&) const { return {node.range}; }
  Bound operator()(const ForestOp&) const { return {node.range}; }

  // For a node whose cells are copies of the cells of its sources, or 0.
  Bound ComputeCopyBound() const {
    double magnitude = 0;
    for (const NodeId source : analysis.GetBoundSources(id)) {
      magnitude = std::max(magnitude, analysis.GetMaxMagnitude(source));
    }
    return {MakeSymmetricRange(magnitude)};
  }

  const MagnitudeAnalysis& analysis;
  NodeId id;
  const Node& node;
};

MagnitudeAnalysis::Bound MagnitudeAnalysis::ComputeBound(NodeId id) {
  const Node& node = graph_[id];
  if (const auto found = layers_.attention.find(id); found != layers_.attention.end()) {
    if (ComputeMaxLogit(found->second) == kInfinity) return {};
    return {MakeSymmetricRange(GetMaxMagnitude(found->second.pattern.value.node) *
                               GetRoundingMargin(2 * node.reduced[0]))};
  }
  if (const auto* constant = node.As<ConstantOp>()) {
    const double norm = ComputeFrobeniusNorm(constant->value, simd_) * GetRoundingMargin(0);
    const bool use_gram_norm = projections_.contains(id) && node.rank() == 2 &&
                               std::ranges::max(node.shape) <= kMaxProjectionWidth;
    return {node.range.IsFinite() ? node.range : MakeSymmetricRange(norm), norm,
            use_gram_norm ? ComputeGramNorm(constant->value, simd_) : norm};
  }
  if (GetRangeMagnitude(node.range) <= kAssumedMagnitude) return {node.range};
  if (IsAssumed(node)) {
    assumed_nodes_.push_back(id);
    return {MakeSymmetricRange(kAssumedMagnitude)};
  }
  return std::visit(BoundVisitor{*this, id, node}, node.op);
}

MagnitudeAnalysis::Bound MagnitudeAnalysis::ComputeElementwiseBound(const Node& node) const {
  const int axis = node.rank() - 1;
  const int64_t width = node.shape.empty() ? 1 : node.shape.back();
  if (const Operand* x = MatchNormalization(graph_, node)) {
    if (!(GetMaxMagnitude(x->node) * GetMaxMagnitude(x->node) * static_cast<double>(width) <
          kMaxSafeMagnitude))
      return {};
    const double row_norm = std::sqrt(width) * GetRoundingMargin(width);
    return {MakeSymmetricRange(row_norm), row_norm};
  }
  if ((node.Is(kSin) || node.Is(kCos)) && GetMaxMagnitude(node.operands[0].node) < kInfinity) {
    return {MakeSymmetricRange(1)};
  }
  if (node.Is(kLog) && bounds_[node.operands[0].node].range.IsWithin(1e-30, kMaxSafeMagnitude)) {
    return {MakeSymmetricRange(std::log(kMaxSafeMagnitude) * GetRoundingMargin(0))};
  }
  if (const NodeId x = MatchSoftmaxInput(graph_, node); x != kNoNode) {
    return {MakeSymmetricRange(GetMaxMagnitude(x) < kInfinity ? GetRoundingMargin(0) : kInfinity)};
  }
  std::vector<ValueRange> ranges;
  for (const Operand& operand : node.operands) ranges.push_back(bounds_[operand.node].range);
  Bound bound{InferRange(node.As<ElementwiseOp>()->op, ranges)};
  const Operand& a = node.operands.front();
  const Operand& b = node.operands.back();
  if (node.Is(kAdd) || node.Is(kSub)) {
    bound.row_norm = GetNormBound(a, axis, width) + GetNormBound(b, axis, width);
  } else if (node.Is(kMul)) {
    bound.row_norm = std::fmin(GetNormBound(a, axis, width) * GetMaxMagnitude(b.node),
                               GetNormBound(b, axis, width) * GetMaxMagnitude(a.node));
  }
  return bound;
}

// The Cauchy-Schwarz inequality bounds each cell. If one operand is a weight matrix, the same bound
// applies to the L2 norm of a result row.
MagnitudeAnalysis::Bound MagnitudeAnalysis::ComputeContractionBound(const Node& node) const {
  const int64_t term_count = CountCells(node.reduced);
  const size_t b_index = graph_[node.operands[0].node].stage == Stage::kConstant ? 0 : 1;
  const Operand& a = node.operands[1 - b_index];
  const Operand& b = node.operands[b_index];
  const double row_norm = GetNormBound(a, node.rank(), term_count) * GetRoundingMargin(term_count);
  const auto* weights = graph_[b.node].As<ConstantOp>();
  if (weights == nullptr || b.axes.size() != 2 || node.reduced.size() != 1 ||
      !HasAxis(b, node.rank() - 1) || HasAxis(a, node.rank() - 1)) {
    return {MakeSymmetricRange(row_norm * GetNormBound(b, node.rank(), term_count))};
  }
  const double norm = bounds_[b.node].spectral_norm;
  return {MakeSymmetricRange(row_norm * norm), row_norm * norm};
}

// The norm of a row that is contained in one source row is at most the norm of that row.
MagnitudeAnalysis::Bound MagnitudeAnalysis::ComputeViewBound(const Node& node) const {
  const NodeId source = node.operands[0].node;
  const StridedViewOp& op = *node.As<StridedViewOp>();
  const auto indexes = DelinearizeIndexes(op, node.shape, graph_[source].shape);
  const bool within_row =
      indexes && !node.shape.empty() && op.strides.back() == 1 && indexes->back().steps.back() == 1;
  return {bounds_[source].range, within_row ? bounds_[source].row_norm : kInfinity};
}

}  // namespace oi
