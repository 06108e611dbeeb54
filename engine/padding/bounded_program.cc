#include "engine/padding/bounded_program.h"

#include <algorithm>
#include <utility>

#include "expression/expr.h"

namespace oi {

std::vector<NodeId> BoundedProgram::FindLiveNodes() const {
  std::vector<bool> is_live(graph().size());
  for (const NodeId root : program.GetRoots()) {
    if (root != kNoNode) is_live[root] = true;
  }
  for (const Program::Input& input : program.inputs) {
    if (input.node != kNoNode) is_live[input.node] = true;
  }
  std::vector<NodeId> nodes;
  for (NodeId id = graph().size(); id-- > 0;) {
    if (!is_live[id]) continue;
    nodes.push_back(id);
    for (const Operand& operand : graph()[id].operands) is_live[operand.node] = true;
    for (const std::optional<NodeExtent>& extent : extents.GetAll(id)) {
      if (extent) is_live[extent->length] = true;
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

ProgramCopier::ProgramCopier(const Program& program, const ExtentMap& extents)
    : source_(&program.graph),
      source_extents_(&extents),
      result_{{.name = program.name,
               .graph = Graph(program.graph.limits()),
               .inputs = program.inputs,
               .outputs = program.outputs,
               .checks = program.checks,
               .origins = program.origins,
               .strings = program.strings}},
      copies_(program.graph.size(), kNoNode) {}

Node ProgramCopier::RemapNode(Node node) const {
  for (Operand& operand : node.operands) operand.node = copies_[operand.node];
  return node;
}

NodeExtent ProgramCopier::RemapExtent(NodeExtent extent) const {
  extent.length = copies_[extent.length];
  return extent;
}

AxisExtents ProgramCopier::RemapExtents(NodeId id) const {
  AxisExtents extents;
  for (const std::optional<NodeExtent>& extent : source_extents_->GetAll(id)) {
    extents.push_back(extent.transform([&](const NodeExtent& x) { return RemapExtent(x); }));
  }
  return extents;
}

NodeId ProgramCopier::AddNode(Node node, AxisExtents extents) {
  if (std::ranges::none_of(extents, [](const auto& x) { return x.has_value(); })) extents.clear();
  while (true) {
    const NodeId next_id = graph().size();
    const NodeId id = graph().AddNode(node);
    if (id == next_id) result_.extents.Insert(id, extents);
    if (std::ranges::equal(result_.extents.GetAll(id), extents)) return id;
    // Reading an operand through an identity makes the node distinct.
    NodeId& operand = node.operands[0].node;
    const Node& value = graph()[operand];
    operand = graph().AddNode({.op = ElementwiseOp{ScalarOp::kCast},
                               .cell = value.cell,
                               .shape = value.shape,
                               .operands = {{operand, MakeAxisRange(0, value.rank())}},
                               .range = value.range,
                               .stage = value.stage});
  }
}

BoundedProgram ProgramCopier::Finish() && {
  const auto remap = [&](NodeId& id) { id = id == kNoNode ? id : copies_[id]; };
  for (Program::Input& input : result_.program.inputs) remap(input.node);
  for (Program::Output& output : result_.program.outputs) remap(output.node);
  for (Program::Check& check : result_.program.checks) remap(check.node);
  return std::move(result_);
}

}  // namespace oi
