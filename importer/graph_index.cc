#include "importer/graph_index.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace oi {

GraphIndex::GraphIndex(const OnnxGraph& graph) {
  const auto define = [&](const std::string& name, int Source::* field, size_t index) {
    if (name.empty()) return;
    const auto [entry, is_new] = value_ids_.emplace(name, static_cast<int>(sources_.size()));
    if (is_new) sources_.emplace_back();
    Source& source = sources_[entry->second];
    if (!is_new && (field != &Source::initializer || source.initializer >= 0)) {
      ThrowInvalidInput("duplicate definition of value {}", Quoted(name));
    }
    source.*field = static_cast<int>(index);
  };
  for (size_t i = 0; i < graph.inputs.size(); ++i) define(graph.inputs[i].name, &Source::input, i);
  for (size_t i = 0; i < graph.initializers.size(); ++i)
    define(graph.initializers[i].name, &Source::initializer, i);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) define(name, &Source::node, i);
  }

  const auto record_use = [&](std::string_view name) {
    if (!name.empty() && FindValueId(name) < 0) captures_.push_back(name);
  };
  for (const OnnxNode& node : graph.nodes) {
    std::ranges::for_each(node.inputs, record_use);
    for (const OnnxAttribute& attribute : node.attributes) {
      for (const auto& subgraph : attribute.graphs)
        std::ranges::for_each(GraphIndex(*subgraph).captures(), record_use);
    }
  }
  for (const OnnxValueInfo& output : graph.outputs) record_use(output.name);
  std::ranges::sort(captures_);
  captures_.erase(std::unique(captures_.begin(), captures_.end()), captures_.end());
}

int GraphIndex::FindValueId(std::string_view name) const {
  const auto found = value_ids_.find(name);
  return found == value_ids_.end() ? -1 : found->second;
}

}  // namespace oi
