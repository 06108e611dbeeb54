#include "engine/planner/step_list.h"

#include <algorithm>
#include <utility>

namespace oi {

void StepList::AppendStep(const KernelMatch& match, Stage stage, std::unique_ptr<Step> step,
                          std::string kernel, double flops) {
  auto& steps = stage == Stage::kDocument ? schedule_.document_steps : schedule_.query_steps;
  steps.push_back({std::move(step), std::move(kernel), flops, InternNodeNames(match)});
}

std::vector<int> StepList::InternNodeNames(const KernelMatch& match) {
  std::vector<OriginId> origins;
  for (const auto* nodes : {&match.intermediates, &match.results}) {
    for (const NodeId id : *nodes) origins.push_back(program_.graph[id].origin);
  }
  std::erase(origins, kNoOrigin);
  std::ranges::sort(origins);
  origins.erase(std::unique(origins.begin(), origins.end()), origins.end());

  std::vector<int> names;
  for (const OriginId id : origins) {
    const auto [entry, is_new] = name_index_by_origin_.try_emplace(id, schedule_.node_names.size());
    const Origin& origin = program_.origins[id];
    if (is_new) schedule_.node_names.push_back(origin.name.empty() ? origin.op : origin.name);
    names.push_back(entry->second);
  }
  return names;
}

}  // namespace oi
