#include "engine/planner/size_program.h"

#include <utility>
#include <vector>

#include "base/error.h"

namespace oi {

std::optional<Program> ExtractSizeProgram(const Program& program) {
  std::vector<NodeId> roots;
  for (const Program::Output& output : program.outputs) {
    if (output.port.is_size) roots.push_back(output.node);
  }
  if (roots.empty()) return std::nullopt;

  Program sizes{.graph = Graph(program.graph.limits())};
  std::vector<NodeId> new_ids(program.graph.size(), kNoNode);
  for (const NodeId id : program.graph.FindReachable(roots)) {
    Node node = program.graph[id];
    if (const auto* input = node.As<InputOp>();
        input && !program.inputs[input->index].port.is_size) {
      ThrowError(ErrorCode::kInternal, "an output size depends on the elements of input {}",
                 input->index);
    }
    for (Operand& operand : node.operands) operand.node = new_ids[operand.node];
    node.origin = kNoOrigin;
    new_ids[id] = sizes.graph.AddNode(std::move(node));
  }
  const Port empty_port{.shape = {0}};
  const Port size_port{.element = ElementType::kInt64};
  for (const Program::Input& input : program.inputs) {
    const NodeId id = input.port.is_size ? new_ids[input.node] : kNoNode;
    sizes.inputs.push_back({id == kNoNode ? empty_port : size_port, input.binding, id});
  }
  for (const Program::Output& output : program.outputs) {
    sizes.outputs.push_back(output.port.is_size ? Program::Output{size_port, new_ids[output.node]}
                                                : Program::Output{empty_port});
  }
  return sizes;
}

}  // namespace oi
