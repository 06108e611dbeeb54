#include "expression/verifier.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"

namespace oi {
namespace {

template <typename... Args>
void Verify(bool condition, std::format_string<const Args&...> format, const Args&... arguments) {
  if (!condition) ThrowError(ErrorCode::kInternal, format, arguments...);
}

bool IsValidIndex(int64_t index, int64_t count) { return index >= 0 && index < count; }

// Checks one node, given that all earlier nodes are valid. Has one overload for each node kind.
class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, NodeId id)
      : graph_(graph), id_(id), node_(graph[id]), loop_shape_(node_.GetLoopShape()) {}

  void Run() const {
    for (const int64_t size : loop_shape_) {
      Verify(size >= 2, "expected loop axes of size 2 or more, got {}", size);
    }
    Stage stage = Stage::kConstant;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      VerifyAxisMap(i);
      stage = std::max(stage, GetSource(i).stage);
    }
    Verify(node_.As<InputOp>() != nullptr || node_.stage == stage,
           "the stage is not the latest stage of the operands");
    const bool can_reduce = node_.As<ReduceOp>() != nullptr || node_.As<ContractOp>() != nullptr;
    Verify(can_reduce != node_.reduced.empty(), "unexpected reduced axis count {}",
           node_.reduced.size());
    std::visit(*this, node_.op);
  }

  void operator()(const InputOp& op) const {
    VerifyOperandCount(0);
    Verify(op.index >= 0, "the input index is negative");
    Verify(node_.stage != Stage::kConstant, "an input has the constant stage");
  }

  void operator()(const ConstantOp& op) const {
    VerifyOperandCount(0);
    Verify(op.value.cell() == node_.cell && op.value.shape() == node_.shape,
           "the value has the type {}{}", ToString(op.value.cell()), ToString(op.value.shape()));
  }

  void operator()(const ElementwiseOp& op) const {
    VerifyOperandCount(GetArity(op.op));
    VerifyIndexedCount(0);
    VerifyAxesAreMapped();
  }

  void operator()(const ReduceOp&) const {
    VerifyOperandCount(1);
    VerifyIndexedCount(0);
    VerifyAxesAreMapped();
  }

  void operator()(const ContractOp&) const {
    VerifyOperandCount(2);
    VerifyIndexedCount(0);
    VerifyAxesAreMapped();
    for (int axis = node_.rank(); axis < std::ssize(loop_shape_); ++axis) {
      Verify(HasAxis(node_.operands[0], axis) && HasAxis(node_.operands[1], axis),
             "an operand lacks the reduced axis {}", axis);
    }
  }

  void operator()(const StridedViewOp& op) const {
    VerifyOperandCount(1);
    VerifyIndexedCount(GetSource(0).rank());
    Verify(op.strides.size() == node_.shape.size(), "expected {} strides, got {}", node_.rank(),
           op.strides.size());
    int64_t first = op.offset;
    int64_t last = op.offset;
    for (int axis = 0; axis < node_.rank(); ++axis) {
      (op.strides[axis] < 0 ? first : last) += op.strides[axis] * (node_.shape[axis] - 1);
    }
    Verify(first >= 0 && last < GetSource(0).size(),
           "the view reads the offsets [{}, {}] of {} cells", first, last, GetSource(0).size());
  }

  void operator()(const GatherOp&) const {
    Verify(node_.operands.size() >= 2, "expected a table and at least 1 index, got {} operands",
           node_.operands.size());
    VerifyIndexedCount(std::ssize(node_.operands) - 1);
    VerifyAxesAreMapped();
  }

  void operator()(const ConcatOp& op) const {
    VerifyResultAxis(op.axis);
    VerifyIndexedCount(0);
    VerifyAxesAreMapped(op.axis);
    VerifyOperandCount(std::ssize(op.sizes));
    const int64_t total = std::accumulate(op.sizes.begin(), op.sizes.end(), int64_t{0});
    Verify(total == node_.shape[op.axis], "the part sizes add up to {}, not {}", total,
           node_.shape[op.axis]);
    for (const int64_t size : op.sizes) Verify(size >= 1, "a part has the size {}", size);
  }

  void operator()(const SortRankOp& op) const {
    VerifyOperandCount(1);
    VerifyResultAxis(op.axis);
    VerifyIndexedCount(0);
    VerifyAxesAreMapped();
  }

  void operator()(const ForestOp& op) const {
    VerifyOperandCount(1);
    Verify(op.forest != nullptr, "the forest is null");
    const Axes& axes = node_.operands[0].axes;
    const auto feature_axis = std::ranges::find(axes, Operand::kIndexed) - axes.begin();
    const bool has_feature_axis = feature_axis < std::ssize(axes);
    VerifyIndexedCount(has_feature_axis ? 1 : 0);
    const int64_t feature_count = has_feature_axis ? GetSource(0).shape[feature_axis] : 1;
    for (const Forest::Split& split : op.forest->splits) {
      Verify(IsValidIndex(split.feature, feature_count), "a split reads feature {} of {}",
             split.feature, feature_count);
    }
    if (op.forest->target_count == 1) return VerifyAxesAreMapped();
    const int target_axis = node_.rank() - 1;
    Verify(target_axis >= 0 && node_.shape[target_axis] == op.forest->target_count &&
               !HasAxis(node_.operands[0], target_axis),
           "the last dimension is not the axis of the {} targets", op.forest->target_count);
    VerifyAxesAreMapped(target_axis);
  }

 private:
  static bool HasAxis(const Operand& operand, int axis) {
    return std::ranges::contains(operand.axes, axis);
  }

  const Node& GetSource(size_t operand) const { return graph_[node_.operands[operand].node]; }

  // The size of loop axis `axis` as operand `operand` sees it.
  int64_t GetExpectedSize(size_t operand, int axis) const {
    const auto* concat = node_.As<ConcatOp>();
    const bool is_part =
        concat != nullptr && concat->axis == axis && operand < concat->sizes.size();
    return is_part ? concat->sizes[operand] : loop_shape_[axis];
  }

  void VerifyAxisMap(size_t index) const {
    const Operand& operand = node_.operands[index];
    Verify(IsValidIndex(operand.node, id_), "operand {} does not precede the node", index);
    const Shape& shape = GetSource(index).shape;
    Verify(operand.axes.size() == shape.size(), "operand {} has {} dimensions, but maps {}", index,
           shape.size(), operand.axes.size());
    for (size_t dimension = 0; dimension < shape.size(); ++dimension) {
      const int axis = operand.axes[dimension];
      if (axis == Operand::kIndexed) continue;
      Verify(IsValidIndex(axis, std::ssize(loop_shape_)), "operand {} maps to loop axis {} of {}",
             index, axis, loop_shape_.size());
      Verify(std::ranges::count(operand.axes, axis) == 1,
             "operand {} maps several dimensions to loop axis {}", index, axis);
      Verify(shape[dimension] == GetExpectedSize(index, axis),
             "dimension {} of operand {} has size {}, expected {}", dimension, index,
             shape[dimension], GetExpectedSize(index, axis));
    }
  }

  void VerifyOperandCount(int64_t expected) const {
    Verify(std::ssize(node_.operands) == expected, "expected {} operands, got {}", expected,
           node_.operands.size());
  }

  // Only the first operand may have kIndexed dimensions.
  void VerifyIndexedCount(int64_t expected_in_first) const {
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      const int64_t count = std::ranges::count(node_.operands[i].axes, Operand::kIndexed);
      const int64_t expected = i == 0 ? expected_in_first : 0;
      Verify(count == expected, "operand {} has {} indexed dimensions, expected {}", i, count,
             expected);
    }
  }

  // Only a view broadcasts. Any other node has a loop axis only if some operand maps to it.
  void VerifyAxesAreMapped(int exempt_axis = -1) const {
    for (int axis = 0; axis < std::ssize(loop_shape_); ++axis) {
      const auto has_axis = [&](const Operand& operand) { return HasAxis(operand, axis); };
      Verify(axis == exempt_axis || std::ranges::any_of(node_.operands, has_axis),
             "no operand maps to loop axis {}", axis);
    }
  }

  void VerifyResultAxis(int axis) const {
    Verify(IsValidIndex(axis, node_.rank()), "axis {} is not a dimension of the result", axis);
  }

  const Graph& graph_;
  NodeId id_;
  const Node& node_;
  Shape loop_shape_;
};

void VerifyOrigin(const Program& program, OriginId origin) {
  Verify(origin == kNoOrigin || IsValidIndex(origin, std::ssize(program.origins)),
         "origin {} does not exist", origin);
}

// Checks `entry`, which is one of `entries`: the program's inputs or its outputs.
template <typename Entry>
void VerifyPort(const Graph& graph, const std::vector<Entry>& entries, const Entry& entry) {
  const Port& port = entry.port;
  Verify(port.size_ports.empty() || port.size_ports.size() == port.shape.size(),
         "expected {} size ports, got {}", port.shape.size(), port.size_ports.size());
  for (const int index : port.size_ports) {
    Verify(index == Port::kStaticSize ||
               (IsValidIndex(index, std::ssize(entries)) && entries[index].port.is_size),
           "port {} is not a size port", index);
  }
  if (CountCells(port.shape) == 0) return Verify(entry.node == kNoNode, "an empty port has a node");
  Verify(IsValidIndex(entry.node, graph.size()), "node {} does not exist", entry.node);
  Verify(graph[entry.node].shape == RemoveUnitAxes(port.shape),
         "the port has the shape {}, but its node has {}", ToString(port.shape),
         ToString(graph[entry.node].shape));
}

void VerifyInput(const Program& program, int index) {
  const Program::Input& input = program.inputs[index];
  VerifyPort(program.graph, program.inputs, input);
  if (input.node == kNoNode) return;
  const Node& node = program.graph[input.node];
  Verify(node.op == Op(InputOp{index}), "its node is not input {}", index);
  Verify(input.port.is_size || (node.stage == Stage::kQuery) == input.binding.IsPerQuery(),
         "the stage of its node contradicts its binding");
}

// Runs `verify`, and prefixes its error with `format_label()`.
template <typename Action, typename Formatter>
void VerifyWithLabel(Action verify, Formatter format_label) {
  try {
    verify();
  } catch (const Error& error) {
    throw error.AddContext(format_label()).AddContext("invalid IR");
  }
}

}  // namespace

void VerifyGraph(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    VerifyWithLabel([&] { NodeVerifier(graph, id).Run(); }, [&] { return ToString(graph, id); });
  }
}

void VerifyProgram(const Program& program) {
  const Graph& graph = program.graph;
  VerifyGraph(graph);
  for (int i = 0; i < std::ssize(program.inputs); ++i) {
    VerifyWithLabel([&] { VerifyInput(program, i); },
                    [&] { return "input " + Quoted(program.inputs[i].port.name); });
  }
  for (const Program::Output& output : program.outputs) {
    VerifyWithLabel([&] { VerifyPort(graph, program.outputs, output); },
                    [&] { return "output " + Quoted(output.port.name); });
  }
  for (const Program::Check& check : program.checks) {
    const auto verify_check = [&] {
      Verify(check.node == kNoNode || IsValidIndex(check.node, graph.size()),
             "node {} does not exist", check.node);
      Verify(!std::isnan(check.bounds.low) && !std::isnan(check.bounds.high), "a bound is NaN");
      VerifyOrigin(program, check.origin);
    };
    VerifyWithLabel(verify_check, [&] { return "check " + Quoted(check.bounds.message); });
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto verify_references = [&] {
      VerifyOrigin(program, graph[id].origin);
      const auto* input = graph[id].As<InputOp>();
      Verify(input == nullptr || (IsValidIndex(input->index, std::ssize(program.inputs)) &&
                                  program.inputs[input->index].node == id),
             "no input port has this node");
    };
    VerifyWithLabel(verify_references, [&] { return ToString(graph, id); });
  }
}

}  // namespace oi
