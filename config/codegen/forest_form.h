// Selects the form in which a forest is emitted. A content node's forest evaluators load quickly,
// but store features, thresholds and leaves as floats. It compiles any other scalar function with
// LLVM, which takes about 0.5 ms for each split.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "config/codegen.h"

namespace oi::codegen {

// Vespa's parsers recurse on brackets, so a subtree at this depth becomes a separate function.
inline constexpr int kMaxTreeDepth = 100;

struct ForestForm {
  // Whether the trees are for the forest evaluators. Otherwise their conditions compare doubles.
  bool uses_float_trees = false;
  // If 2, the trees are emitted again, with the rounding error of each leaf. The evaluators add in
  // double, so the relative error of a leaf is then at most 2^-48.
  int leaf_term_count = 1;
  // For float trees over double features: each feature's distinct thresholds, sorted. The trees
  // compare the number of thresholds that the feature reaches, its rank, which is exact in float.
  std::map<int32_t, std::vector<double>> ranked_thresholds;
  // Whether the conditions on doubles, in the trees or the ranks, are too many to compile.
  bool is_interpreted = false;
};

// Whether `split` compares its feature with a threshold that some number is below.
inline bool IsThresholdSplit(const Forest::Split& split) {
  return split.set < 0 && split.threshold > -kInfinity;
}

// `node` must have a ForestOp.
ForestForm SelectForestForm(const Graph& graph, const Node& node, Dialect dialect);

}  // namespace oi::codegen
