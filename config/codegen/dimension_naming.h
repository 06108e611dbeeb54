// Names each loop axis of each node with the dimension solver. The names determine where Vespa must
// rename or transpose, and which of its optimized kernels apply. They never affect the values.
#pragma once

#include <optional>
#include <vector>

#include "expression/printer.h"
#include "expression/program.h"

namespace oi::codegen {

using print::DimensionNames;

class DimensionNaming {
 public:
  // `order` lists the nodes to name. Constants get no names: each is stored in its user's layout.
  DimensionNaming(const Program& program, const std::vector<NodeId>& order);

  // The names of the node's dimensions, followed by those of its reduced axes.
  DimensionNames GetLoopNames(NodeId id) const;

 private:
  const Graph& graph_;
  std::vector<int32_t> first_variables_;  // The first solver variable of each node, or -1.
  std::vector<int> name_indexes_;         // The index of each variable's name.
};

// The loop axes of a contraction, classified by the operands that have them.
struct ContractionAxes {
  Axes batch;
  Axes rows;     // Only in the first operand.
  Axes columns;  // Only in the second operand.
  Axes reduced;
};
ContractionAxes ClassifyContractionAxes(const Node& node);

// A strided view that only fixes the index of some source dimensions, and permutes the others.
struct SliceView {
  Axes axes;                     // The loop axis of each source dimension, or kIndexed.
  std::vector<int64_t> indexes;  // The fixed index of each kIndexed dimension.
};
std::optional<SliceView> MatchSliceView(const Graph& graph, const Node& node);

DimensionNames GetDimensionNames(const TensorType& type);

// `d<axis>` for each axis of a port's `shape` whose size exceeds 1.
DimensionNames GetPortDimensionNames(const Shape& shape);

}  // namespace oi::codegen
