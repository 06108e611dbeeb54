#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "expression/graph.h"
#include "expression/signature.h"
#include "importer/graph_index.h"
#include "operations/model.h"
#include "operations/operator_table.h"

namespace oi {

// Returns the opset version of the domain of `node`. `function` is the enclosing function, or null.
int64_t GetNodeOpset(const Model& model, const OnnxNode& node, const OnnxFunction* function);

// Resolves ONNX nodes to operators or model-local functions. Results and graph indexes are cached,
// since a node may be lowered many times.
class NodeResolver {
 public:
  struct ResolvedNode {
    OriginId origin = kNoOrigin;
    int64_t opset = 0;
    // Exactly one of `op`, `function` and `error` is set.
    const ops::Operator* op = nullptr;
    const OnnxFunction* function = nullptr;
    std::optional<Error> error;        // Why the operator is unsupported.
    std::shared_ptr<const void> memo;  // See IntermediateOperation::Once.
  };

  // Appends an entry to `origins` for each node that is resolved.
  NodeResolver(const Model& model, std::vector<Origin>& origins);

  const Model& model() const { return model_; }
  const GraphIndex& GetGraphIndex(const OnnxGraph& graph);

  // `function` is the enclosing function of `node`, or null.
  ResolvedNode& Resolve(const OnnxNode& node, const OnnxFunction* function);

  // Returns `error` with the node's origin as the context of each diagnostic.
  Error AddNodeContext(const ResolvedNode& resolved, const Error& error) const;

 private:
  const Model& model_;
  std::vector<Origin>& origins_;
  // Keyed by domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const OnnxFunction*>
      functions_;
  std::unordered_map<const OnnxGraph*, GraphIndex> graph_indexes_;
  std::unordered_map<const OnnxNode*, ResolvedNode> resolved_nodes_;
};

}  // namespace oi
