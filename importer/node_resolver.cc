#include "importer/node_resolver.h"

#include "base/error.h"
#include "importer/provenance.h"

namespace oi {

NodeResolver::NodeResolver(const Model& model, std::vector<Origin>& origins)
    : model_(model), origins_(origins) {
  origins_.reserve(model.graph.nodes.size());
  for (const OnnxFunction& function : model.functions) {
    functions_[{function.domain, function.body.name, function.overload}] = &function;
  }
}

const GraphIndex& NodeResolver::GetGraphIndex(const OnnxGraph& graph) {
  return graph_indexes_.try_emplace(&graph, graph).first->second;
}

int64_t GetNodeOpset(const Model& model, const OnnxNode& node, const OnnxFunction* function) {
  if (node.version) return *node.version;
  if (function != nullptr && function->opsets.contains(node.domain))
    return function->opsets.at(node.domain);
  if (model.opsets.contains(node.domain)) return model.opsets.at(node.domain);
  // ONNX Runtime also uses the latest opset for a domain that the model does not import.
  return ops::GetLatestOpset(node.domain);
}

NodeResolver::ResolvedNode& NodeResolver::Resolve(const OnnxNode& node,
                                                  const OnnxFunction* function) {
  const auto [found, is_new] = resolved_nodes_.try_emplace(&node);
  ResolvedNode& resolved = found->second;
  if (!is_new) return resolved;

  resolved.opset = GetNodeOpset(model_, node, function);
  resolved.origin = static_cast<OriginId>(origins_.size());
  origins_.push_back(MakeOrigin(node, resolved.opset));
  if (const auto local = functions_.find({node.domain, node.op, node.overload});
      local != functions_.end()) {
    resolved.function = local->second;
    return resolved;
  }
  try {
    resolved.op = &ops::FindOperator(node.domain, node.op, resolved.opset);
  } catch (const Error& error) {
    resolved.error = error;
  }
  return resolved;
}

Error NodeResolver::AddNodeContext(const ResolvedNode& resolved, const Error& error) const {
  return error.AddContext(MakeNodeContext(origins_[resolved.origin]));
}

}  // namespace oi
