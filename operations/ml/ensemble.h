// A common representation for ONNX's two encodings of tree ensembles, and its conversion to Forest.
#pragma once

#include <cstdint>
#include <vector>

#include "expression/forest.h"
#include "operations/intermediate_operation.h"

namespace oi::ops {

struct Ensemble {
  // The values match TreeEnsemble's nodes_modes attribute, followed by kLeaf.
  enum class Mode : uint8_t {
    kLessEqual,
    kLess,
    kGreaterEqual,
    kGreater,
    kEqual,
    kNotEqual,
    kMember,
    kLeaf
  };

  struct TreeNode {
    double value = 0;
    Mode mode = Mode::kLeaf;
    bool nan_is_true = false;
    int32_t feature = 0;
    int32_t if_true = 0;  // An index into `nodes`. Several nodes may share a child.
    int32_t if_false = 0;
    int32_t first = 0;  // With `count`: a range of `weights` for kLeaf, of `members` for kMember.
    int32_t count = 0;
  };

  struct Weight {
    int32_t target = 0;
    double value = 0;
  };

  std::vector<TreeNode> nodes;
  std::vector<int32_t> roots;
  std::vector<Weight> weights;
  std::vector<double> members;
};

// Reads the attributes of TreeEnsemble, and validates all indexes.
Ensemble ReadEnsemble(Node& node, int64_t target_count);

// The same for TreeEnsembleRegressor and TreeEnsembleClassifier. `prefix` starts the names of their
// leaf attributes.
Ensemble ReadLegacyEnsemble(Node& node, const std::string& prefix, int64_t target_count);

// The values match TreeEnsemble's aggregate_function attribute.
enum class AggregateFunction : uint8_t { kAverage, kSum, kMin, kMax };

// Rounds thresholds so that comparisons in `feature_cell_type` are exact, and merges chains of
// equality tests into sets. For kMin and kMax, each tree has its own range of `target_count`
// targets, and a missing weight is the reduction's identity (an infinity). Throws on a cycle, and
// if expanding shared nodes would multiply the node count.
Forest BuildForest(const Ensemble& ensemble, int64_t target_count, AggregateFunction aggregate,
                   CellType feature_cell_type, Graph& graph);

}  // namespace oi::ops
