// Estimates the cost of scoring with an optimized program.
#pragma once

#include <vector>

#include "expression/program.h"

namespace onnx_import {

// The counts are doubles, since for a model that exceeds the limits they can overflow an int64.
struct Cost {
  double parameters = 0;
  double bytes = 0;
  double multiply_adds = 0;
  double other_operations = 0;  // Cells computed, reduced or moved, and tree nodes visited.

  double operations() const { return multiply_adds + other_operations; }
};

struct NodeCost {
  oi::Origin origin;
  bool per_query = false;
  Cost cost;
};

struct Costs {
  Cost per_query;
  Cost per_document;  // Includes the parameters that both stages read.
  std::vector<NodeCost> costliest;
};

Costs EstimateCosts(const oi::Program& program);

}  // namespace onnx_import
