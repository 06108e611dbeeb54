#include "config/application/mapped_axes.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <string>

#include "expression/patterns.h"

namespace oi {
namespace {

// A model that fills masked cells with a value of this magnitude, such as ColBERT's -9999, means to
// exclude them from a maximum or a minimum.
constexpr double kMinMaskFillMagnitude = 1000;

// Follows the axis through the nodes. For each node that varies along it, also computes the value
// at a padding position, where the inputs are 0.
class AxisTracer {
 public:
  AxisTracer(const Program& program, const MappedAxis& axis, const std::set<NodeId>& all_true_masks)
      : program_(program),
        graph_(program.graph),
        dimensions_(graph_.size()),
        padding_values_(graph_.size()) {
    for (const NodeId mask : all_true_masks) padding_values_[mask] = 1;
    for (const MappedAxis::Use& use : axis.uses) {
      const Program::Input& input = program.inputs[use.input];
      const Shape& shape = input.port.shape;
      size_ = static_cast<double>(shape[use.axis]);
      const auto is_dimension = [](int64_t size) { return size > 1; };
      dimensions_[input.node] = {
          static_cast<int>(std::count_if(shape.begin(), shape.begin() + use.axis, is_dimension))};
      padding_values_[input.node] = 0;
    }
  }

  // Returns false unless the program only maps and reduces along the axis.
  bool Trace() {
    if (size_ <= 1) return false;
    for (const NodeId id : graph_.FindReachable(GetOutputNodes())) {
      if (!TraceNode(id)) return false;
    }
    return std::ranges::all_of(GetOutputNodes(),
                               [&](NodeId id) { return id == kNoNode || dimensions_[id].empty(); });
  }

  const std::set<NodeId>& nodes() const { return nodes_; }
  bool ignores_padding() const { return ignores_padding_; }
  // Whether a scalar constant may have been folded from the size, as for a mean of integers.
  bool has_size_constant() const { return has_size_constant_; }

 private:
  std::vector<NodeId> GetOutputNodes() const {
    std::vector<NodeId> nodes;
    for (const Program::Output& output : program_.outputs) nodes.push_back(output.node);
    return nodes;
  }

  bool TraceNode(NodeId id) {
    const Node& node = graph_[id];
    if (const std::optional<double> number = MatchScalarConstant(node)) {
      padding_values_[id] = number;
      has_size_constant_ |= *number == size_ || std::fabs(*number * size_ - 1) < 1e-6;
    }
    std::set<int> loops;
    for (const Operand& operand : node.operands) {
      for (const int dimension : dimensions_[operand.node]) loops.insert(operand.axes[dimension]);
    }
    const auto* elementwise = node.As<ElementwiseOp>();
    if (elementwise != nullptr) padding_values_[id] = EvaluateAtPadding(node, elementwise->op);
    if (loops.empty()) return true;
    if (elementwise == nullptr && node.As<ReduceOp>() == nullptr &&
        node.As<ContractOp>() == nullptr)
      return false;
    // Weights or other inputs along the axis have a fixed size.
    for (const Operand& operand : node.operands) {
      for (int dimension = 0; dimension < std::ssize(operand.axes); ++dimension) {
        if (loops.contains(operand.axes[dimension]) &&
            !std::ranges::contains(dimensions_[operand.node], dimension)) {
          return false;
        }
      }
    }
    nodes_.insert(id);
    for (const int loop : loops) {
      if (loop < node.rank()) dimensions_[id].push_back(loop);
    }
    // With two such loops, as in self-attention, a position may be padding on only one of them.
    ignores_padding_ &= loops.size() == 1;
    if (elementwise == nullptr) TraceReduction(id, *loops.rbegin() >= node.rank());
    return true;
  }

  std::optional<double> EvaluateAtPadding(const Node& node, ScalarOp op) const {
    std::array<double, 3> values{};
    std::array<const double*, 3> operands{};
    bool is_known = true;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const std::optional<double> value = padding_values_[node.operands[i].node];
      if (op == ScalarOp::kMul && value == 0) return 0;
      if (op == ScalarOp::kSelect && i == 0 && value)
        return padding_values_[node.operands[*value != 0 ? 1 : 2].node];
      is_known &= value.has_value();
      values[i] = value.value_or(0);
      operands[i] = &values[i];
    }
    double result = 0;
    GetScalarOpInfo(op).apply(operands.data(), {&result, 1});
    return is_known ? std::optional(result) : std::nullopt;
  }

  void TraceReduction(NodeId id, bool reduces_axis) {
    const Node& node = graph_[id];
    const auto* reduce = node.As<ReduceOp>();
    const Aggregator aggregator =
        reduce == nullptr ? Aggregator::kSum : RemoveNanPropagation(reduce->aggregator);
    const std::optional<double> value = reduce == nullptr ? EvaluateAtPadding(node, ScalarOp::kMul)
                                                          : padding_values_[node.operands[0].node];
    if (!reduces_axis) {
      if (value == 0 || IsMinOrMax(aggregator)) padding_values_[id] = value;
      return;
    }
    ignores_padding_ &=
        value && ((aggregator == Aggregator::kSum && *value == 0) ||
                  (aggregator == Aggregator::kMax && *value <= -kMinMaskFillMagnitude) ||
                  (aggregator == Aggregator::kMin && *value >= kMinMaskFillMagnitude));
  }

  const Program& program_;
  const Graph& graph_;
  double size_ = 0;
  std::vector<Axes> dimensions_;  // For each node, the dimensions that follow the axis.
  std::vector<std::optional<double>> padding_values_;  // Empty if it is unknown or not uniform.
  std::set<NodeId> nodes_;
  bool ignores_padding_ = true;
  bool has_size_constant_ = false;
};

// Constant folding hides how a program uses a size, so this examines the ONNX nodes. It holds if
// every operator works alike for all sizes, and the result of a Shape only ever reshapes a tensor,
// or expands one to be combined with the tensor whose shape it is.
bool IsIndependentOfSizes(const Program& program) {
  static const RE2 kElementwise(
      "Abs|Add|And|Cast|CastLike|Clip|Div|Elu|Equal|Erf|Exp|Gelu|Greater|GreaterOrEqual|Identity|"
      "IsNaN|LeakyRelu|Less|LessOrEqual|Log|Max|Min|Mul|Neg|Not|Or|Pow|Reciprocal|Relu|Sigmoid|"
      "Sign|Softplus|Sqrt|Sub|Tanh|Where");
  static const RE2 kOtherOperators(
      "Constant|Dropout|Einsum|Expand|Gemm|LayerNormalization|LogSoftmax|LpNormalization|MatMul|"
      "Reduce\\w+|Reshape|Softmax|Squeeze|Transpose|Unsqueeze");
  struct SizeUse {
    std::string source;  // The tensor whose shape the value depends on.
    bool is_expanded;    // Whether only the value's shape depends on it, and not its cells.
  };
  std::multimap<std::string, const Origin*> consumers;
  std::vector<std::pair<std::string, SizeUse>> worklist;
  std::set<const Origin*> size_nodes;
  for (const Origin& origin : program.origins) {
    for (const std::string& input : origin.inputs) consumers.emplace(input, &origin);
    if (origin.op != "Shape" || origin.inputs.empty() || origin.outputs.empty()) continue;
    size_nodes.insert(&origin);
    worklist.push_back({origin.outputs[0], {origin.inputs[0], false}});
  }
  for (std::set<std::string> visited; !worklist.empty();) {
    const auto [value, use] = worklist.back();
    worklist.pop_back();
    if (!visited.insert(std::format("{}{}/{}", use.is_expanded, use.source, value)).second)
      continue;
    for (const Program::Output& output : program.outputs) {
      if (output.port.name == value) return false;
    }
    for (auto [entry, end] = consumers.equal_range(value); entry != end; ++entry) {
      const Origin& user = *entry->second;
      const bool is_target_shape = !use.is_expanded && user.inputs[0] != value;
      if (is_target_shape && user.op == "Reshape") continue;
      if (use.is_expanded && RE2::FullMatch(user.op, kElementwise) &&
          std::ranges::contains(user.inputs, use.source)) {
        continue;
      }
      if (!use.is_expanded) size_nodes.insert(&user);
      const bool is_expanded = use.is_expanded || (is_target_shape && user.op == "Expand");
      for (const std::string& output : user.outputs)
        worklist.push_back({output, {use.source, is_expanded}});
    }
  }
  return !program.origins.empty() &&
         std::ranges::all_of(program.origins, [&](const Origin& origin) {
           return size_nodes.contains(&origin) || RE2::FullMatch(origin.op, kElementwise) ||
                  RE2::FullMatch(origin.op, kOtherOperators);
         });
}

}  // namespace

std::optional<std::set<NodeId>> FindMappedNodes(const Program& program, const MappedAxis& axis,
                                                const std::set<NodeId>& all_true_masks) {
  AxisTracer tracer(program, axis, all_true_masks);
  if (!tracer.Trace()) return std::nullopt;
  // A size that the model computes with is exact only for the padded input.
  const bool is_exact =
      (axis.is_symbolic && !tracer.has_size_constant() && IsIndependentOfSizes(program)) ||
      (axis.has_exact_size && tracer.ignores_padding());
  return is_exact ? std::optional(tracer.nodes()) : std::nullopt;
}

}  // namespace oi
