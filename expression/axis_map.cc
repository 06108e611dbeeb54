#include "expression/axis_map.h"

namespace oi {

Operand ComposeOperand(const Operand& outer, const Operand& inner, int first_reduced_axis) {
  const auto rank = static_cast<int>(outer.axes.size());
  Operand composed = inner;
  for (int& axis : composed.axes) {
    if (axis == Operand::kIndexed) continue;
    axis = axis < rank ? outer.axes[axis] : first_reduced_axis + axis - rank;
  }
  return composed;
}

std::vector<Operand> ComposeOperands(const Graph& graph, const Operand& outer,
                                     int first_reduced_axis) {
  std::vector<Operand> operands = graph[outer.node].operands;
  for (Operand& operand : operands) operand = ComposeOperand(outer, operand, first_reduced_axis);
  return operands;
}

}  // namespace oi
