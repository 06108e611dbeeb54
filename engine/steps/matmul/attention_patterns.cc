#include "engine/steps/matmul/attention_patterns.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "expression/axis_map.h"
#include "expression/patterns.h"

namespace oi {
namespace {

using enum ScalarOp;

// The maximum number of scales and masks between the dot product and its softmax.
constexpr int kMaxChainLength = 6;

// Multiplying by a power of two commutes with rounding.
bool IsPowerOfTwoScale(double scale) {
  int exponent = 0;
  return std::abs(std::frexp(scale, &exponent)) == 0.5;
}

class LogitMatcher {
 public:
  LogitMatcher(const Graph& graph, const ExtentMap& extents, NodeId id, const Node& root)
      : graph_(graph),
        extents_(extents),
        key_extent_(extents.Find(id, root.rank())),
        stage_(root.stage),
        key_axis_(root.rank()),
        head_axis_(root.rank() + 1),
        keeps_rounding_(root.As<ReduceOp>() != nullptr) {}

  std::optional<LogitPattern> MatchLogits(const Operand& x,
                                          int remaining_depth = kMaxChainLength) const {
    const Node& node = graph_[x.node];
    if (node.cell != CellType::kFloat || node.stage != stage_ || remaining_depth < 0)
      return std::nullopt;
    std::optional<LogitPattern> logits;
    if (node.As<ContractOp>() != nullptr) {
      logits = MatchDotProduct(x);
    } else if (node.As<ElementwiseOp>() != nullptr) {
      const std::vector<Operand> operands = ComposeOperands(graph_, x);
      for (size_t i = operands.size() == 3 ? 1 : 0; i < operands.size() && !logits; ++i) {
        if (operands[i].axes.size() == x.axes.size())
          logits = MatchLogits(operands[i], remaining_depth - 1);
        if (logits && !MatchScaleOrMask(*logits, node, operands, i)) logits.reset();
      }
    }
    if (logits) logits->intermediates.push_back(x.node);
    return logits;
  }

  // Matches a float softmax over the key axis, whose input is a LogitPattern.
  std::optional<AttentionPattern> MatchSoftmaxOfLogits(const Operand& weights) const {
    const std::optional<SoftmaxPattern> softmax = MatchSoftmax(graph_, weights);
    if (!softmax || softmax->reduced_axes != Axes{key_axis_} || !IsFloat(weights) ||
        !IsFloat(softmax->exp) || !IsFloat(softmax->shifted)) {
      return std::nullopt;
    }
    for (const NodeId reduction : {softmax->max.node, softmax->sum.node}) {
      if (extents_.Find(reduction, graph_[reduction].rank()) != key_extent_) return std::nullopt;
    }
    std::optional<LogitPattern> logits = MatchLogits(softmax->input);
    if (!logits) return std::nullopt;
    return {{.logits = *std::move(logits),
             .softmax_nodes = {softmax->max.node, softmax->shifted.node, softmax->exp.node,
                               softmax->sum.node, weights.node}}};
  }

  // Matches softmax, or if(isNan(softmax), 0, softmax).
  std::optional<AttentionPattern> MatchWeights(const Operand& weights) const {
    if (std::optional<AttentionPattern> attention = MatchSoftmaxOfLogits(weights)) return attention;
    if (!IsFloatOp(weights, kSelect)) return std::nullopt;
    const std::vector<Operand> select = ComposeOperands(graph_, weights);
    if (!IsFloatOp(select[0], kIsNan) || ComposeOperands(graph_, select[0])[0] != select[2] ||
        MatchScalarConstant(graph_[select[1].node]) != 0) {
      return std::nullopt;
    }
    std::optional<AttentionPattern> attention = MatchSoftmaxOfLogits(select[2]);
    if (!attention) return std::nullopt;
    attention->softmax_nodes.insert(attention->softmax_nodes.end(), {select[0].node, weights.node});
    attention->zero_nan = true;
    return attention;
  }

  // Whether the cells of `x` are stored as floats.
  bool IsFloat(const Operand& x) const { return graph_[x.node].cell != CellType::kDouble; }

 private:
  bool IsFloatOp(const Operand& x, ScalarOp op) const {
    return graph_[x.node].Is(op) && IsFloat(x);
  }

  // Returns the constant by which `node` scales its operand `scaled_index`, if its magnitude is in
  // (2^-10, 2^10). Such scales can be applied in any order.
  std::optional<double> MatchScale(const Node& node, size_t scaled_index) const {
    if (!node.Is(kMul) && !(node.Is(kDiv) && scaled_index == 0)) return std::nullopt;
    const std::optional<double> number =
        MatchScalarConstant(graph_[node.operands[1 - scaled_index].node]);
    if (!number || !(std::abs(*number) > 0x1p-10 && std::abs(*number) < 0x1p10))
      return std::nullopt;
    return node.Is(kMul) ? *number : 1 / *number;
  }

  // Moves a constant scale from the dot product operand `x` into `logits.scale`.
  Operand PeelScale(const Operand& x, LogitPattern& logits) const {
    for (const size_t scaled_index : {0, 1}) {
      const std::optional<double> scale = MatchScale(graph_[x.node], scaled_index);
      if (scale && (!keeps_rounding_ || IsPowerOfTwoScale(*scale)) && IsFloat(x) &&
          IsFloat(graph_[x.node].operands[scaled_index])) {
        logits.scale *= *scale;
        logits.intermediates.push_back(x.node);
        return ComposeOperands(graph_, x)[scaled_index];
      }
    }
    return x;
  }

  std::optional<LogitPattern> MatchDotProduct(const Operand& x) const {
    const Node& node = graph_[x.node];
    if (node.reduced.size() != 1 || extents_.HasReductionExtent(graph_, x.node))
      return std::nullopt;
    std::vector<Operand> operands = ComposeOperands(graph_, x, head_axis_);
    if (HasAxis(operands[0], key_axis_)) std::swap(operands[0], operands[1]);
    if (HasAxis(operands[0], key_axis_) || !HasAxis(operands[1], key_axis_) ||
        !IsFloat(operands[0]) || !IsFloat(operands[1])) {
      return std::nullopt;
    }
    LogitPattern logits{.head_size = node.reduced[0]};
    logits.query = PeelScale(operands[0], logits);
    logits.key = PeelScale(operands[1], logits);
    return logits;
  }

  // Matches 0, and the sum of a constant bias and a key mask, which become two masks so that the
  // sum is not stored.
  bool MatchAddend(LogitPattern& logits, const Operand& addend) const {
    if (MatchScalarConstant(graph_[addend.node]) == 0) return true;
    if (!IsFloatOp(addend, kAdd) || logits.masks.size() + 2 > LogitPattern::kMaxMaskCount) {
      return false;
    }
    std::vector<Operand> terms = ComposeOperands(graph_, addend);
    if (terms[0].axes.size() == 1) std::swap(terms[0], terms[1]);
    if (graph_[terms[0].node].stage != Stage::kConstant || terms[0].axes.size() < 3 ||
        !HasAxis(terms[0], key_axis_) || terms[1].axes != Axes{key_axis_} || !IsFloat(terms[0]) ||
        !IsFloat(terms[1])) {
      return false;
    }
    for (const Operand& term : terms) logits.masks.push_back({MaskKind::kAdd, 0, term});
    return true;
  }

  // Adds `node` to `logits` as a scale or a mask. The logits are its operand `logits_index`.
  bool MatchScaleOrMask(LogitPattern& logits, const Node& node,
                        const std::vector<Operand>& operands, size_t logits_index) const {
    if (const std::optional<double> scale = MatchScale(node, logits_index)) {
      if (keeps_rounding_ && !IsPowerOfTwoScale(*scale)) {
        const Operand& constant = operands[1 - logits_index];
        if (!IsFloat(constant) || logits.divisor != 1) return false;
        if (node.Is(kDiv)) {
          logits.divisor = *MatchScalarConstant(graph_[constant.node]);
          return logits.masks.empty();
        }
        if (!IsPowerOfTwoScale(logits.scale)) return false;
      }
      logits.scale *= *scale;
      return logits.masks.empty();
    }
    if (node.Is(kAdd) && !keeps_rounding_ && MatchAddend(logits, operands[1 - logits_index])) {
      return true;
    }
    if (node.Is(kSelect)) {
      const std::optional<double> fill =
          MatchScalarConstant(graph_[operands[3 - logits_index].node]);
      if (!fill) return false;
      logits.masks.push_back({logits_index == 1 ? MaskKind::kKeep : MaskKind::kDrop,
                              static_cast<float>(*fill), operands[0]});
    } else if (node.Is(kAdd) || node.Is(kMul)) {
      logits.masks.push_back(
          {node.Is(kAdd) ? MaskKind::kAdd : MaskKind::kMultiply, 0, operands[1 - logits_index]});
    } else {
      return false;
    }
    const Operand& mask = logits.masks.back().operand;
    return logits.masks.size() <= LogitPattern::kMaxMaskCount && IsFloat(mask) &&
           HasAxis(mask, key_axis_);
  }

  const Graph& graph_;
  const ExtentMap& extents_;
  std::optional<NodeExtent> key_extent_;
  Stage stage_;
  int key_axis_;
  int head_axis_;
  // Whether the scales must round as their nodes do. The maximum logit is an exact result that a
  // comparison may read, whereas a softmax approximates its exponentials in any case.
  bool keeps_rounding_;
};

bool ReducesOneAxis(const Node& node) {
  return node.reduced.size() == 1 && node.rank() > 0 && node.cell == CellType::kFloat &&
         node.stage != Stage::kConstant;
}

}  // namespace

std::optional<AttentionPattern> MatchAttention(const Graph& graph, const ExtentMap& extents,
                                               NodeId id) {
  const Node& node = graph[id];
  if (node.As<ContractOp>() == nullptr || !ReducesOneAxis(node)) return std::nullopt;
  const LogitMatcher matcher(graph, extents, id, node);
  const size_t value_index = HasAxis(node.operands[0], node.rank() - 1) ? 0 : 1;
  const Operand& weights = node.operands[1 - value_index];
  if (HasAxis(weights, node.rank() - 1) || !matcher.IsFloat(node.operands[value_index])) {
    return std::nullopt;
  }
  std::optional<AttentionPattern> attention = matcher.MatchWeights(weights);
  if (!attention) return std::nullopt;
  attention->value = node.operands[value_index];
  attention->logits.intermediates.append_range(attention->softmax_nodes);
  return attention;
}

std::optional<LogitPattern> MatchMaxSim(const Graph& graph, const ExtentMap& extents, NodeId id) {
  const Node& node = graph[id];
  const auto* reduce = node.As<ReduceOp>();
  if (reduce == nullptr || RemoveNanPropagation(reduce->aggregator) != Aggregator::kMax ||
      !ReducesOneAxis(node)) {
    return std::nullopt;
  }
  std::optional<LogitPattern> logits =
      LogitMatcher(graph, extents, id, node).MatchLogits(node.operands[0]);
  const int last_axis = node.rank() - 1;
  const auto has_last_axis = [&](const LogitPattern::Mask& mask) {
    return HasAxis(mask.operand, last_axis);
  };
  if (!logits || HasAxis(logits->key, last_axis) ||
      std::ranges::any_of(logits->masks, has_last_axis)) {
    return std::nullopt;
  }
  return logits;
}

}  // namespace oi
