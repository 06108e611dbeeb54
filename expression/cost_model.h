#pragma once

#include "expression/node.h"

namespace oi {

// Estimates the number of operations in one evaluation of `node`. Constants, inputs and views cost
// 0, a multiply-add counts as 1, and trees are assumed to be balanced.
double EstimateCost(const Node& node);

}  // namespace oi
