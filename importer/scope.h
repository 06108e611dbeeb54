#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "importer/graph_index.h"
#include "operations/intermediate_operation.h"

namespace oi {

// The values of one instantiation of a graph: the main graph, a branch, a loop iteration, or a
// function call.
struct Scope {
  using Attributes = std::vector<ops::IntermediateOperation::Attribute>;

  struct Slot {
    enum class State : uint8_t { kPending, kLowered, kFailed };

    State state = State::kPending;
    ops::Datum datum;
    std::shared_ptr<const Error> error;  // For a failed input. Reported only if the input is read.
  };
  enum class VisitState : uint8_t { kUnvisited, kInProgress, kFinished };

  Scope(const OnnxGraph& graph, const GraphIndex& index)
      : graph(graph),
        index(index),
        slots(index.sources().size()),
        visit_states(graph.nodes.size()) {}

  // Returns null if this graph does not define `name`.
  Slot* FindSlot(std::string_view name) {
    const int value_id = index.FindValueId(name);
    return value_id < 0 ? nullptr : &slots[value_id];
  }

  const OnnxGraph& graph;
  const GraphIndex& index;
  std::vector<Slot> slots;
  std::vector<VisitState> visit_states;  // Indexed like `graph.nodes`.

  Scope* parent = nullptr;                      // The scope from which values are captured.
  const OnnxFunction* function = nullptr;       // The enclosing function, if any.
  const Attributes* call_attributes = nullptr;  // The attributes of the call to `function`.
};

}  // namespace oi
