// Binary operators, including their legacy broadcasting rule before opset 7.
#pragma once

#include "operations/lowering.h"

namespace oi::ops {

// Returns input 1, unsqueezed so that NumPy broadcasting matches the rule of the node's opset.
inline Value ReadSecondOperand(Node& node) {
  const Value& b = node.Input(1);
  if (node.version() >= 7) return b;
  node.Ignore({"broadcast"});
  if (!node.HasAttribute("axis")) return b;
  const int trailing_axis_count =
      node.Input(0).rank() - node.Axis("axis", node.Input(0)) - b.rank();
  return Unsqueeze(b, MakeAxisRange(b.rank(), b.rank() + trailing_axis_count));
}

template <Value (*kCombine)(ValueOrScalar, ValueOrScalar)>
Value LowerBinary(Node& node) {
  return kCombine(node.Input(0), ReadSecondOperand(node));
}

}  // namespace oi::ops
