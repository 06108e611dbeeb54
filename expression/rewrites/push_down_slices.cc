// Restricts each node to the bounding region of the cells that its users read. A slice thus moves
// through its producers, and stops at a value that another user reads in full. For example, a
// cross-encoder then computes one row of its last layer.
//
//   Before: relu(x . w + b)[0]
//   After:  relu(x[0] . w + b)
#include <algorithm>
#include <numeric>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

// Cropping must remove at least this fraction of a node's cells to pay for slicing its operands.
constexpr double kMinSavedFraction = 0.125;

// A rectangular region of a tensor: indexes [start, start + shape) on each axis.
struct Region {
  static Region MakeFull(const Shape& shape) { return {Shape(shape.size()), shape}; }

  void AppendAxis(int64_t low, int64_t high) {
    start.push_back(low);
    shape.push_back(high - low + 1);
  }

  void UnionWith(const Region& other) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t end =
          std::max(start[axis] + shape[axis], other.start[axis] + other.shape[axis]);
      start[axis] = std::min(start[axis], other.start[axis]);
      shape[axis] = end - start[axis];
    }
  }

  Shape start;
  Shape shape;
};

int64_t ComputeOffset(const Shape& index, const Strides& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

Region ComputeBoundingRegion(const std::vector<AffineIndex>& indexes, const Shape& shape) {
  Region region;
  for (const AffineIndex& index : indexes) {
    const auto [low, high] = ComputeIndexBounds(index, shape);
    region.AppendAxis(low, high);
  }
  return region;
}

// Returns the smallest region of `source` that contains all cells that `view` reads and is
// contiguous in row-major order.
Region ComputeContiguousRegion(const StridedViewOp& view, const Shape& shape, const Shape& source) {
  Region region;
  auto [low, high] = ComputeIndexBounds({view.offset, view.strides}, shape);
  for (const int64_t stride : ComputeRowMajorStrides(source)) {
    region.AppendAxis(low / stride, high / stride);
    const bool is_single_index = region.shape.back() == 1;
    low = is_single_index ? low % stride : 0;
    high = is_single_index ? high % stride : stride - 1;
  }
  return region;
}

// Returns the region of `operand` that its user reads to compute `region`.
Region ComputeOperandRegion(const Graph& graph, const Operand& operand, const Region& region) {
  Region operand_region = Region::MakeFull(graph[operand.node].shape);
  for (size_t dimension = 0; dimension < operand.axes.size(); ++dimension) {
    const int axis = operand.axes[dimension];
    if (axis == Operand::kIndexed || axis >= region.shape.size()) continue;
    operand_region.start[dimension] = region.start[axis];
    operand_region.shape[dimension] = region.shape[axis];
  }
  return operand_region;
}

// A node restricted to a region of its result, and the region that it reads of each operand.
struct CroppedNode {
  Node node;
  std::vector<Region> operand_regions;
};

CroppedNode CropConcat(const Graph& graph, const Node& node, const Region& region) {
  const auto& [axis, sizes] = *node.As<ConcatOp>();
  CroppedNode cropped{{.cell = node.cell, .shape = region.shape}};
  ConcatOp op{axis};
  Region part_region = region;
  int64_t part_start = 0;
  for (size_t i = 0; i < sizes.size(); part_start += sizes[i++]) {
    part_region.start[axis] = std::max<int64_t>(region.start[axis] - part_start, 0);
    part_region.shape[axis] =
        std::min(region.start[axis] + region.shape[axis] - part_start, sizes[i]) -
        part_region.start[axis];
    if (part_region.shape[axis] <= 0) continue;
    op.sizes.push_back(part_region.shape[axis]);
    cropped.node.operands.push_back(node.operands[i]);
    cropped.operand_regions.push_back(ComputeOperandRegion(graph, node.operands[i], part_region));
  }
  cropped.node.op = std::move(op);
  return cropped;
}

CroppedNode CropView(const Graph& graph, const Node& node, const Region& region) {
  const Shape& source = graph[node.operands[0].node].shape;
  StridedViewOp view = *node.As<StridedViewOp>();
  view.offset += ComputeOffset(region.start, view.strides);
  const auto indexes = DelinearizeIndexes(view, region.shape, source);
  const Region operand_region = indexes ? ComputeBoundingRegion(*indexes, region.shape)
                                        : ComputeContiguousRegion(view, region.shape, source);
  const Strides source_strides = ComputeRowMajorStrides(indexes ? operand_region.shape : source);
  if (indexes) view = LinearizeIndexes(*indexes, source_strides, region.shape.size());
  view.offset -= ComputeOffset(operand_region.start, source_strides);
  return {{view, node.cell, region.shape, {}, node.operands}, {operand_region}};
}

// For a node whose operands are addressed only through their axis maps.
CroppedNode CropLoopAxes(const Graph& graph, const Node& node, const Region& region) {
  CroppedNode cropped{{node.op, node.cell, region.shape, node.reduced, node.operands}};
  for (const Operand& operand : node.operands)
    cropped.operand_regions.push_back(ComputeOperandRegion(graph, operand, region));
  return cropped;
}

struct CropVisitor {
  CroppedNode operator()(const InputOp&) const { return CropLoopAxes(graph, node, region); }
  CroppedNode operator()(const ConstantOp&) const { return CropLoopAxes(graph, node, region); }
  CroppedNode operator()(const ElementwiseOp&) const { return CropLoopAxes(graph, node, region); }
  CroppedNode operator()(const ReduceOp&) const { return CropLoopAxes(graph, node, region); }
  CroppedNode operator()(const ContractOp&) const { return CropLoopAxes(graph, node, region); }
  CroppedNode operator()(const StridedViewOp&) const { return CropView(graph, node, region); }
  CroppedNode operator()(const GatherOp&) const { return CropLoopAxes(graph, node, region); }
  CroppedNode operator()(const ConcatOp&) const { return CropConcat(graph, node, region); }
  CroppedNode operator()(const SortRankOp&) const { return CropLoopAxes(graph, node, region); }
  CroppedNode operator()(const ForestOp&) const { return CropLoopAxes(graph, node, region); }

  const Graph& graph;
  const Node& node;
  const Region& region;
};

CroppedNode CropNode(const Graph& graph, const Node& node, const Region& region) {
  return std::visit(CropVisitor{graph, node, region}, node.op);
}

// Returns the result axis that a node can only compute in full, if it has one.
struct UncroppableAxisVisitor {
  std::optional<int> operator()(const InputOp&) const { return std::nullopt; }
  std::optional<int> operator()(const ConstantOp&) const { return std::nullopt; }
  std::optional<int> operator()(const ElementwiseOp&) const { return std::nullopt; }
  std::optional<int> operator()(const ReduceOp&) const { return std::nullopt; }
  std::optional<int> operator()(const ContractOp&) const { return std::nullopt; }
  std::optional<int> operator()(const StridedViewOp&) const { return std::nullopt; }
  std::optional<int> operator()(const GatherOp&) const { return std::nullopt; }
  std::optional<int> operator()(const ConcatOp&) const { return std::nullopt; }
  std::optional<int> operator()(const SortRankOp& op) const { return op.axis; }
  std::optional<int> operator()(const ForestOp& op) const {
    return op.forest->target_count > 1 ? std::optional(node.rank() - 1) : std::nullopt;
  }

  const Node& node;
};

// Returns the region that `node` will compute if its users read `region`.
Region ComputeResultRegion(const Node& node, Region region) {
  if (const std::optional<int> axis = std::visit(UncroppableAxisVisitor{node}, node.op)) {
    region.start[*axis] = 0;
    region.shape[*axis] = node.shape[*axis];
  }
  const double saved_fraction =
      1 - static_cast<double>(CountCells(region.shape)) / static_cast<double>(node.size());
  return node.operands.empty() || saved_fraction < kMinSavedFraction ? Region::MakeFull(node.shape)
                                                                     : region;
}

// Returns the region to compute for each node, or nullopt if none of its cells is read.
std::vector<std::optional<Region>> ComputeRequiredRegions(const Program& program) {
  const Graph& graph = program.graph;
  std::vector<std::optional<Region>> regions(graph.size());
  for (const NodeId root : program.GetRoots()) {
    if (root != kNoNode) regions[root] = Region::MakeFull(graph[root].shape);
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!regions[id]) continue;
    regions[id] = ComputeResultRegion(graph[id], std::move(*regions[id]));
    if (graph[id].operands.empty()) continue;
    const auto [node, operand_regions] = CropNode(graph, graph[id], *regions[id]);
    for (size_t i = 0; i < operand_regions.size(); ++i) {
      std::optional<Region>& region = regions[node.operands[i].node];
      if (region) region->UnionWith(operand_regions[i]);
      if (!region) region = operand_regions[i];
    }
  }
  return regions;
}

bool HasSliceOfComputedNode(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].As<StridedViewOp>() == nullptr) continue;
    const Node& source = graph[graph[id].operands[0].node];
    if (!source.operands.empty() && graph[id].size() < source.size()) return true;
  }
  return false;
}

}  // namespace

void PushDownSlices(Program& program) {
  Graph& graph = program.graph;
  if (!HasSliceOfComputedNode(graph)) return;
  const std::vector<std::optional<Region>> regions = ComputeRequiredRegions(program);
  Rewriter rewriter(program);
  rewriter.ReplaceNodes([&](NodeId id) -> std::optional<Expr> {
    if (!regions[id] ||
        (regions[id]->shape == graph[id].shape && !rewriter.HasReplacedOperands(graph[id]))) {
      return std::nullopt;
    }
    const auto [node, operand_regions] = CropNode(graph, graph[id], *regions[id]);
    std::vector<Expr> operands;
    for (size_t i = 0; i < operand_regions.size(); ++i) {
      const NodeId source = node.operands[i].node;
      const Expr computed = rewriter.GetCurrentValue(source);
      std::vector<AffineIndex> indexes;
      for (int axis = 0; axis < computed.rank(); ++axis) {
        indexes.push_back({operand_regions[i].start[axis] - regions[source]->start[axis],
                           Strides(computed.rank())});
        indexes.back().steps[axis] = 1;
      }
      operands.push_back(MakeAffineView(computed, operand_regions[i].shape, indexes));
    }
    return RebuildNode(graph, node, operands);
  });
}

}  // namespace oi::rewrites
