// Estimates how long Vespa takes to score with a model in each ranking phase, as expressions and
// as `onnx()`. docs/vespa.md gives the measurements behind the estimates, and their error.
#pragma once

#include <string>

#include "config/codegen.h"
#include "expression/program.h"

namespace oi {

// Microseconds of CPU time for one document or hit.
struct PhaseCost {
  double expressions = 0;
  double onnx = 0;

  double speedup() const { return onnx / expressions; }
};

struct PhaseCosts {
  // The first and second phase. `expressions` excludes `content_node_query`.
  PhaseCost content_node;
  // The work on the query alone, which runs once for each query, match thread and phase.
  double content_node_query = 0;
  // The container's Java evaluator, which repeats the work on the query for each hit.
  PhaseCost global_phase;
};

// `program` must be optimized. For a `.model`, `global_phase` is the cost of one evaluation.
PhaseCosts EstimatePhaseCosts(const Program& program, Dialect dialect = Dialect::kProfile);

// Whether the expressions are so much slower than `onnx()` that estimation error cannot explain it.
bool IsFarSlowerThanOnnx(const PhaseCost& cost);

// `2.1 ms, against 40 us with onnx()`
std::string FormatPhaseCost(const PhaseCost& cost);

// Returns a paragraph with one line for each phase.
std::string FormatPhaseCosts(const PhaseCosts& costs);

}  // namespace oi
