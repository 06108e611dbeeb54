#include <utility>

#include "config/codegen/expression_emitter.h"

namespace oi::codegen {

// Each concat copies both operands, so a balanced tree minimizes copying.
CodeFragment EmitBalancedConcat(ExpressionEmitter& emitter, std::vector<CodeFragment> parts,
                                const std::string& dimension) {
  while (parts.size() > 1) {
    std::vector<CodeFragment> pairs;
    for (size_t i = 0; i + 1 < parts.size(); i += 2) {
      pairs.push_back(print::Concat(emitter.LimitNesting(std::move(parts[i])),
                                    emitter.LimitNesting(std::move(parts[i + 1])), dimension));
    }
    if (parts.size() % 2 == 1) pairs.push_back(std::move(parts.back()));
    parts = std::move(pairs);
  }
  return std::move(parts[0]);
}

CodeFragment EmitConcat(ExpressionEmitter& emitter, const ConcatOp& op) {
  const Node& node = emitter.node();
  const std::string& name = emitter.loop_names()[op.axis];
  const CellType cell = DecayCellType(node.cell);
  std::vector<CodeFragment> parts;
  std::vector<CodeFragment> scalars;  // Consecutive scalars are merged into one tensor literal.
  const auto flush_scalars = [&] {
    if (scalars.empty()) return;
    const TensorType type(cell, {{name, std::ssize(scalars)}});
    parts.push_back(print::Literal(type, std::exchange(scalars, {})));
  };
  size_t bytes = 0;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    CodeFragment part = emitter.ReadValue(node.operands[i]);
    emitter.builder().CheckEmittedBytes(bytes += part.text.size());
    if (node.rank() == 1 && op.sizes[i] == 1) {
      scalars.push_back(std::move(part));
      continue;
    }
    flush_scalars();
    std::vector<Dimension> dimensions = emitter.GetDimensions();
    dimensions[op.axis].size = op.sizes[i];
    if (op.sizes[i] == 1) dimensions.erase(dimensions.begin() + op.axis);
    parts.push_back(print::Expand(std::move(part), dimensions, cell));
  }
  flush_scalars();
  return EmitBalancedConcat(emitter, std::move(parts), name);
}

}  // namespace oi::codegen
