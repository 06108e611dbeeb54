// Decides whether an axis of a program can be a mapped dimension in Vespa, so that the expressions
// read every token of a document, however many it has.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "expression/program.h"

namespace oi {

// The axes of the inputs that read one mapped feature: its cells, and any masks.
struct MappedAxis {
  struct Use {
    int input = 0;  // An index into Program::inputs.
    int axis = 0;   // Of the input's port.
    bool is_mask = false;
  };

  std::vector<Use> uses;
  bool is_symbolic = false;     // Whether the model accepts any size on this axis.
  bool has_exact_size = false;  // Whether the model or the user chose the size of the ports.
};

// Returns the nodes that loop over `axis` if the program, run without padding, computes the model's
// result for every size. That holds if the program only maps and reduces along the axis, and either
// the model never computes with its size, or padding has no effect. `all_true_masks` are the input
// nodes of the masks of other mapped axes.
std::optional<std::set<NodeId>> FindMappedNodes(const Program& program, const MappedAxis& axis,
                                                const std::set<NodeId>& all_true_masks);

}  // namespace oi
