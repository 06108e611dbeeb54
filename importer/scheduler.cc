#include "importer/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "base/small_vector.h"
#include "base/strings.h"

namespace oi {
namespace {

using State = Scope::Slot::State;
using VisitState = Scope::VisitState;

// Thrown from a lowering whose subgraph captures values that are not lowered yet.
struct CapturesPending {
  std::span<const std::string_view> captures;
};

// Returns the index of the node in `scope` that must be lowered before `name` can be read, or -1.
int FindPendingProducer(const Scope& scope, std::string_view name) {
  const int value_id = scope.index.FindValueId(name);
  return value_id >= 0 && scope.slots[value_id].state == State::kPending
             ? scope.index.sources()[value_id].node
             : -1;
}

}  // namespace

void ScheduleProducers(Scope& scope, std::string_view name,
                       absl::FunctionRef<void(const OnnxNode&)> lower_node) {
  SmallVector<int> worklist;
  // Pushes the pending producers of `names`, the first on top. Returns whether there were any.
  const auto push_producers = [&](const auto& names) {
    const size_t previous_size = worklist.size();
    for (auto next = names.rbegin(); next != names.rend(); ++next) {
      const int producer = FindPendingProducer(scope, *next);
      if (producer < 0) continue;
      if (scope.visit_states[producer] == VisitState::kInProgress)
        ThrowInvalidInput("the graph has a cycle through the value {}", Quoted(*next));
      worklist.push_back(producer);
    }
    return worklist.size() > previous_size;
  };

  push_producers(std::span(&name, 1));
  while (!worklist.empty()) {
    const int index = worklist.back();
    if (scope.visit_states[index] == VisitState::kFinished) {
      worklist.pop_back();
      continue;
    }
    scope.visit_states[index] = VisitState::kInProgress;
    const OnnxNode& node = scope.graph.nodes[index];
    if (push_producers(node.inputs)) continue;
    try {
      lower_node(node);
      scope.visit_states[index] = VisitState::kFinished;
    } catch (const CapturesPending& pending) {
      push_producers(pending.captures);
    }
  }
}

void RequireCaptures(const Scope& scope, std::span<const std::string_view> captures) {
  const auto is_pending = [&](std::string_view name) {
    return FindPendingProducer(scope, name) >= 0;
  };
  if (std::ranges::any_of(captures, is_pending)) throw CapturesPending{captures};
}

}  // namespace oi
