// Code generation: emits a Program as ranking expressions, in forms that Vespa's Java and C++
// engines evaluate identically and that are fast on a content node. docs/vespa.md has the rules.
#pragma once

#include <map>
#include <set>
#include <string>

#include "expression/expression_module.h"
#include "expression/program.h"

namespace oi {

enum class Dialect : uint8_t {
  kProfile,  // For a rank profile, and for the manifest.
  // For a `.model` file. The module's inputs are bare names regardless of the bindings. Unused
  // inputs are omitted, and each output reads every listed input. Calls are
  // `rankingExpression(f)`.
  kModel,
};

// Deterministic. Vespa has no empty tensors, so an empty input is listed without a feature and an
// empty output without a function. Throws if the expressions exceed Limits::emitted_bytes.
ExpressionModule EmitModule(const Program& program, Dialect dialect = Dialect::kProfile);

// A content node rejects a feature whose dependency chain is longer than this.
inline constexpr int kMaxFeatureDepth = 256;

// A generate with computed indexes is interpreted for each cell, so up to this many lookups are
// unrolled instead.
inline constexpr int64_t kMaxUnrolledLookups = 512;
// Unrolled lookups are emitted as slices if each returns at least this many cells.
inline constexpr int64_t kMinCellsPerSlice = 4;

struct CodegenResult {
  ExpressionModule module;
  // The length of the longest dependency chain from an output to a leaf feature, both inclusive.
  int feature_depth = 0;
};

struct CodegenOptions {
  // Whether the module fails Vespa's type check if a feature lacks the type of its binding. The
  // check is in a branch that is never taken, which the config server then removes.
  bool checks_input_types = true;
  // Whether only Vespa evaluates the module, so that what it cannot compute exactly is an error.
  bool is_deployment = false;

  std::set<std::string> reserved_names;  // Of functions and constants that the application has.
  // For a bound feature, an expression that replaces its type check. An empty one removes it.
  std::map<std::string, std::string> type_checks;
  // The nodes that loop over an axis that is a mapped dimension in Vespa, and so are not reshaped.
  std::set<NodeId> mapped_nodes;
};

// Like EmitModule, and also returns the feature depth.
CodegenResult EmitModuleWithDepth(const Program& source, Dialect dialect = Dialect::kProfile,
                                  const CodegenOptions& options = {});

// Whether the profile should set the rank property `vespa.eval.use_fast_forest`.
bool ShouldUseFastForest(const Program& program);

}  // namespace oi
