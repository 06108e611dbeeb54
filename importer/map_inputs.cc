#include "importer/map_inputs.h"

#include <algorithm>
#include <set>

namespace oi {

std::optional<MapInput> FindMapInput(const OnnxGraph& graph, const OnnxValueInfo& input) {
  if (input.type.kind != OnnxType::Kind::kMap || input.type.contained_types.empty()) return {};
  MapInput map{{input.name, input.type.contained_types[0]}};
  OnnxType& type = map.tensor.type;
  if (type.kind != OnnxType::Kind::kTensor ||
      type.element == static_cast<int>(ElementType::kString)) {
    return std::nullopt;
  }
  std::set<std::string> seen;
  const auto add_key = [&](const std::string& key) {
    if (seen.insert(key).second) map.keys.push_back(key);
  };
  for (const OnnxNode& node : graph.nodes) {
    if (node.op != "DictVectorizer" || !std::ranges::contains(node.inputs, input.name)) continue;
    for (const OnnxAttribute& vocabulary : node.attributes) {
      std::ranges::for_each(vocabulary.strings, add_key);
      for (const int64_t key : vocabulary.ints) add_key(std::to_string(key));
    }
  }
  if (map.keys.empty()) return std::nullopt;
  type.shape = std::vector<OnnxType::Dimension>{{}, {.value = std::ssize(map.keys)}};
  return map;
}

}  // namespace oi
