#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "expression/graph.h"
#include "expression/signature.h"

namespace oi {

// The computation that scores one document: a graph with its inputs, outputs and run-time checks.
struct Program {
  // The dimensions of a port's node are the port's axes with size > 1, in order. An empty port has
  // kNoNode.
  struct Input {
    Port port;
    Binding binding;
    NodeId node = kNoNode;
  };
  struct Output {
    Port port;
    NodeId node = kNoNode;
    std::vector<std::string> labels;  // The column labels, if the model's output is a map.
  };
  struct Check {
    NodeId node = kNoNode;
    RangeAssertion bounds;
    OriginId origin = kNoOrigin;
  };

  std::string name;  // An identifier: the prefix of the emitted function and constant names.
  Graph graph;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Check> checks;  // Scoring reports the first check that fails.
  std::vector<Origin> origins;
  std::map<double, std::string> strings;  // The model's string constants, keyed by hash.

  // Returns the nodes of the outputs, followed by the nodes of the checks.
  std::vector<NodeId> GetRoots() const;
};

// Removes unreachable nodes other than inputs, and checks that cannot fail or that earlier checks
// imply. Throws if an input or output exceeds Limits::computed_cells.
void EliminateDeadCode(Program& program);

// These throw if a computed tensor exceeds Limits::computed_cells. Whatever stores the tensors
// calls them, since a rewrite may shrink a tensor and a kernel may never store it.
void CheckCellCount(const Program& program, NodeId id);
void CheckAllCellCounts(const Program& program);

// Formats `origin` as the context of an error message.
std::string FormatOrigin(const Program& program, OriginId origin);
ErrorContext MakeNodeContext(const Program& program, OriginId origin);

// Returns the scoring error for a `value` that violates `check`.
Error MakeCheckError(const Program& program, const Program::Check& check, double value);

// Scores one document with the reference evaluator, and returns each output in its port's shape.
// Throws an Error if a check fails.
std::vector<Array> Evaluate(const Program& program, std::span<const Array> inputs);

}  // namespace oi
