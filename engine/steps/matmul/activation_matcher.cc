// Exporters order and group the factors of an activation in many ways. The matcher therefore
// expands the nodes to a polynomial in the input x and one function f of x, and compares its
// coefficients.
#include "engine/steps/matmul/activation_matcher.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include "engine/steps/matmul/epilogue.h"
#include "expression/patterns.h"

namespace oi {
namespace {

// The longest known form, the tanh approximation of GELU, has 10 nodes.
constexpr size_t kMaxActivationNodes = 12;

// The coefficient of x^i f^j is at [j][i].
using ActivationPolynomial = std::array<std::array<double, 4>, 2>;

// Returns nullopt if the product has a term of too high a degree.
std::optional<ActivationPolynomial> MultiplyPolynomials(const ActivationPolynomial& a,
                                                        const ActivationPolynomial& b) {
  ActivationPolynomial product{};
  for (size_t a_term = 0; a_term < 8; ++a_term) {
    for (size_t b_term = 0; b_term < 8; ++b_term) {
      const double coefficient = a[a_term / 4][a_term % 4] * b[b_term / 4][b_term % 4];
      if (coefficient == 0) continue;
      const size_t f_degree = a_term / 4 + b_term / 4;
      const size_t x_degree = a_term % 4 + b_term % 4;
      if (f_degree > 1 || x_degree > 3) return std::nullopt;
      product[f_degree][x_degree] += coefficient;
    }
  }
  return product;
}

class ActivationExpander {
 public:
  ActivationExpander(const Graph& graph, NodeId input) : graph_(graph) {
    values_[input] = {{{0, 1}}};
  }

  // Expands the node `id`, whose other operands must be scalar constants. Returns whether it can.
  bool AddNode(NodeId id) {
    std::vector<ActivationPolynomial> operands;
    for (const Operand& operand : graph_[id].operands) {
      const std::optional<double> scalar = MatchScalarConstant(graph_[operand.node]);
      if (values_.contains(operand.node) && std::ranges::is_sorted(operand.axes)) {
        operands.push_back(values_[operand.node]);
      } else if (scalar && *scalar >= 0x1p-8 && *scalar <= 0x1p8) {
        // With positive, moderate constants, no terms cancel, and the expansion changes no
        // overflow.
        operands.push_back({{{*scalar}}});
      } else {
        return false;
      }
    }
    const std::optional<ActivationPolynomial> value = Expand(graph_[id], operands);
    if (value) values_[id] = *value;
    return value.has_value();
  }

  std::optional<Activation> Classify(NodeId id) const {
    const double linear = argument_[0][1];
    const double cubic = argument_[0][3];
    if (argument_ != ActivationPolynomial{{{0, linear, 0, cubic}}}) return std::nullopt;
    const ActivationPolynomial& value = values_.at(id);
    const bool is_mean_of_one_and_f = value == ActivationPolynomial{{{0, 0.5}, {0, 0.5}}};
    if (function_ == ScalarOp::kErf && is_mean_of_one_and_f && cubic == 0 &&
        std::abs(linear * std::numbers::sqrt2 - 1) <= 0x1p-23) {
      return Activation{.kind = Activation::Kind::kGelu};
    }
    // (1 + tanh(u)) / 2 = sigmoid(2 u)
    const bool is_tanh = function_ == ScalarOp::kTanh && is_mean_of_one_and_f;
    const bool is_sigmoid =
        function_ == ScalarOp::kSigmoid && value == ActivationPolynomial{{{}, {0, 1}}};
    if ((!is_tanh && !is_sigmoid) || linear < Activation::kMinLinear || linear > 16 || cubic > 16)
      return std::nullopt;
    const double factor = is_tanh ? 2 : 1;
    return Activation{.kind = Activation::Kind::kSigmoidGate,
                      .linear = static_cast<float>(factor * linear),
                      .cubic = static_cast<float>(factor * cubic)};
  }

 private:
  std::optional<ActivationPolynomial> Expand(const Node& node,
                                             std::vector<ActivationPolynomial>& operands) {
    ActivationPolynomial& first = operands.front();
    const ActivationPolynomial& last = operands.back();
    const double scalar = last[0][0];
    const bool has_scalar = last == ActivationPolynomial{{{scalar}}};
    if (node.Is(ScalarOp::kAdd)) {
      for (size_t term = 0; term < 8; ++term) first[term / 4][term % 4] += last[term / 4][term % 4];
      return first;
    }
    if (node.Is(ScalarOp::kMul)) return MultiplyPolynomials(first, last);
    if (node.Is(ScalarOp::kDiv) && has_scalar) return MultiplyPolynomials(first, {{{1 / scalar}}});
    if (node.Is(ScalarOp::kPow) && has_scalar && scalar == 3) {
      const std::optional<ActivationPolynomial> square = MultiplyPolynomials(first, first);
      return square ? MultiplyPolynomials(*square, first) : std::nullopt;
    }
    for (const ScalarOp op : {ScalarOp::kErf, ScalarOp::kTanh, ScalarOp::kSigmoid}) {
      if (!node.Is(op) || function_) continue;
      function_ = op;
      argument_ = first;
      return ActivationPolynomial{{{}, {1}}};
    }
    return std::nullopt;
  }

  const Graph& graph_;
  std::map<NodeId, ActivationPolynomial> values_;
  std::optional<ScalarOp> function_;
  ActivationPolynomial argument_{};
};

std::optional<ActivationMatch> MatchSmoothActivation(const PlanningContext& context, NodeId input) {
  const Graph& graph = context.graph();
  ActivationExpander expander(graph, input);
  std::vector<NodeId> nodes;
  std::set<NodeId> pending;
  for (NodeId id = input; nodes.size() < kMaxActivationNodes && !context.uses.IsRoot(id);) {
    pending.insert_range(context.uses.users(id));
    if (pending.empty()) break;
    id = pending.extract(pending.begin()).value();
    const Node& node = graph[id];
    if (context.selection.IsSelected(id) || node.cell != CellType::kFloat ||
        node.shape != graph[input].shape || !expander.AddNode(id)) {
      break;
    }
    nodes.push_back(id);
    if (!pending.empty()) continue;
    if (const std::optional<Activation> activation = expander.Classify(id))
      return ActivationMatch{*activation, nodes};
  }
  return std::nullopt;
}

// Matches min(max(x, low), high), which propagates NaN.
std::optional<ActivationMatch> MatchClamp(const PlanningContext& context, NodeId input) {
  ActivationMatch match{{.kind = Activation::Kind::kClamp}};
  for (const ScalarOp op : {ScalarOp::kMax, ScalarOp::kMin}) {
    input = FindFusibleUser(context, input, CellType::kFloat);
    if (input == kNoNode) return std::nullopt;
    const Node& node = context.graph()[input];
    const bool is_relu = op == ScalarOp::kMax && node.Is(ScalarOp::kRelu);
    if (!is_relu && !node.Is(op)) return std::nullopt;
    const std::optional<double> bound =
        is_relu ? 0 : MatchScalarConstant(context.graph()[node.operands[1].node]);
    if (!bound || static_cast<float>(*bound) != *bound) return std::nullopt;
    (op == ScalarOp::kMax ? match.activation.low : match.activation.high) =
        static_cast<float>(*bound);
    match.nodes.push_back(input);
  }
  return match;
}

}  // namespace

std::optional<ActivationMatch> MatchActivation(const PlanningContext& context, NodeId input) {
  std::optional<ActivationMatch> match = MatchClamp(context, input);
  if (!match) match = MatchSmoothActivation(context, input);
  if (match)
    match->activation.kernel = SelectActivationKernel(context.simd, match->activation.kind);
  return match;
}

}  // namespace oi
