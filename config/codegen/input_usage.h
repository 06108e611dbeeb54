// Finds the values that a program distinguishes in an input: the rows that it looks up, and the
// keys with which it compares.
#pragma once

#include <vector>

#include "expression/program.h"

namespace oi::codegen {

struct InputUsage {
  double max_id = 0;         // The largest magnitude that must be exact.
  std::vector<double> keys;  // The constants that it is tested to equal, sorted.
  bool is_compared_with_input = false;
};

// Follows the input through the operations that can compute an index or a key from it.
InputUsage AnalyzeInputUsage(const Graph& graph, const Program::Input& input);

// Throws if `feature`, which provides `input` in cells of type `cell`, would round an id.
void CheckIdRange(const Graph& graph, const Program::Input& input, const std::string& feature,
                  CellType cell);

}  // namespace oi::codegen
