#include "engine/planner/kernel_selection.h"

#include <utility>

namespace oi {

void KernelSelection::AddMatch(KernelMatch match) {
  for (const NodeId id : match.intermediates) is_selected_[id] = true;
  for (const NodeId id : match.results) {
    is_selected_[id] = true;
    producer_[id] = static_cast<int>(matches_.size());
  }
  matches_.push_back(std::move(match));
}

}  // namespace oi
