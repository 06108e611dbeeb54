#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/planner/buffer_table.h"
#include "engine/planner/tasks.h"

namespace oi {

// Maps each node to the view that stores its value.
class BufferAssignment {
 public:
  // Assigns the values that need no buffer of their own: inputs that are read in place, and results
  // that are written directly into the caller's outputs or into slices of concatenations.
  BufferAssignment(const Program& program, std::span<const Task> tasks, int64_t block_size,
                   BufferTable& buffer_table);

  const std::optional<View>& view(NodeId id) const { return views_[id]; }
  void SetView(NodeId id, View node_view) { views_[id] = std::move(node_view); }

  // Allocates a row-major buffer for `id` unless it already has a view.
  const View& GetOrAllocateView(NodeId id);

  // Allocates a row-major array in the arena, with one copy per document for Stage::kDocument.
  View Allocate(const Shape& shape, CellType cell, Stage stage);

 private:
  void AssignConcatSlices(NodeId concat);

  // Assigns `view` to `id`, or to the source of which `id` is a reshape, if its producer can write
  // that layout at `stage`.
  void TryAssignView(NodeId id, View view, Stage stage);

  const Graph& graph_;
  int64_t block_size_;
  BufferTable& buffer_table_;
  std::vector<const Task*> producers_;      // Indexed by node id.
  std::vector<std::optional<View>> views_;  // Indexed by node id.
};

}  // namespace oi
