#include "engine/fusion/group_compiler.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/fusion/instruction_emitter.h"
#include "engine/fusion/instruction_selection.h"
#include "expression/expr.h"
#include "expression/union_find.h"

namespace oi {
namespace {

// Denotes the document axis where a dimension of the group's result is expected.
constexpr int kDocumentAxis = -1;

// A view that repeats its source's cells more often, such as a band matrix, is never made dense.
constexpr int64_t kMaxRepeatFactor = 32;

int SelectTiledDimension(const FusionGroup& group, const Shape& shape) {
  if (group.tileable_dimensions.empty() || group.max_iterations <= kTileCells) return kDocumentAxis;
  // Without a reduction, the last dimension is the contiguous one, and a short tile along it would
  // use only a part of each cache line.
  constexpr int64_t kMinRowLength = 16;
  const bool is_elementwise = group.max_iterations == CountCells(shape);
  const auto count_slice_cells = [&](int dimension) {
    const bool is_contiguous = is_elementwise && dimension + 1 == std::ssize(shape);
    const int64_t min_length = is_contiguous ? std::min(kMinRowLength, shape.back()) : 1;
    return group.max_iterations / shape[dimension] * min_length;
  };
  for (const int dimension : group.tileable_dimensions) {
    if (count_slice_cells(dimension) <= kTileCells) return dimension;
  }
  return *std::ranges::min_element(group.tileable_dimensions, {}, count_slice_cells);
}

// Partitions the loop axes of a group's operations into equivalence classes: an operand's axis is
// equivalent to the user's axis that indexes it.
class AxisClasses {
 public:
  AxisClasses(const Graph& graph, std::span<const FusedOperation> operations) {
    for (const FusedOperation& operation : operations) {
      const Node& node = graph[operation.member->id];
      const int first = axis_sets_.AddElements(node.rank() + static_cast<int>(node.reduced.size()));
      for (const Operand& operand : operation.operands) {
        const auto found = first_axis_.find(operand.node);
        for (int i = 0; found != first_axis_.end() && i < std::ssize(operand.axes); ++i) {
          axis_sets_.MergeInto(found->second + i, first + operand.axes[i]);
        }
      }
      first_axis_[operation.member->id] = first;
    }
  }

  int GetClass(NodeId id, int axis) { return axis_sets_.Find(first_axis_.at(id) + axis); }

 private:
  absl::flat_hash_map<NodeId, int> first_axis_;
  UnionFind axis_sets_;
};

class GroupCompiler {
 public:
  GroupCompiler(StepBuilder& builder, const FusionGroup& group)
      : builder_(builder),
        graph_(builder.graph()),
        group_(group),
        result_(group.members.back().id),
        operations_(SelectInstructions(graph_, group, builder.simd())),
        classes_(graph_, operations_) {}

  void AddStep() {
    SelectTiling();
    InstructionEmitter emitter = EmitInstructions(SelectVectorAxisClass(), /*is_dry_run=*/false);
    // Without intermediate values to keep in the cache, one tile suffices.
    if (emitter.register_bytes() == 0 && tiling_.length > 1 && builder_.thread_count() == 1) {
      tiling_.length = tiling_.axis_size.value_or(builder_.block_size());
    }
    // An elementwise operation takes as long as about this many operations of a GEMM.
    constexpr double kRelativeCost = 8;
    tiling_.flops =
        kRelativeCost * CountFlops() / static_cast<double>(tiling_.axis_size.value_or(1));
    const size_t bytes = emitter.register_bytes() * builder_.thread_count();
    const BufferId registers = bytes == 0 ? Location::kRegisters : builder_.AllocateScratch(bytes);
    builder_.AddStep(MakeFusedStep(std::move(emitter).Finish(registers), tiling_),
                     FormatProfileLabel(graph_, group_, builder_.simd()), CountFlops());
  }

 private:
  static constexpr int kRowMajor = -1;

  void SelectTiling() {
    const Shape& shape = graph_[result_].shape;
    tiled_dimension_ = SelectTiledDimension(group_, shape);
    if (tiled_dimension_ != kDocumentAxis) {
      tiling_.axis_size = shape[tiled_dimension_];
      tiling_.extent = builder_.GetExtent(result_, tiled_dimension_);
    }
    const int64_t size = tiling_.axis_size.value_or(builder_.block_size());
    const int64_t iterations = group_.max_iterations / tiling_.axis_size.value_or(1);
    tiling_.length = std::clamp<int64_t>(kTileCells / iterations, 1, size);
    // The tiled axis may be the vectorised one.
    const int64_t lane_count = GetLaneCount(builder_.simd(), CellType::kFloat);
    if (tiling_.length > lane_count && tiling_.length < size)
      tiling_.length -= tiling_.length % lane_count;
  }

  // Returns the axis class that is innermost in all registers, or kRowMajor to keep each node's
  // layout.
  int SelectVectorAxisClass() {
    const auto loop_rank = [&](const FusedOperation& operation) {
      return graph_[operation.member->id].rank() + graph_[operation.member->id].reduced.size();
    };
    const FusedOperation& deepest = *std::ranges::max_element(operations_, {}, loop_rank);
    if (operations_.size() == 1 || loop_rank(deepest) < 2) return kRowMajor;
    std::pair best(EmitInstructions(kRowMajor, /*is_dry_run=*/true).cycles(), kRowMajor);
    for (int axis = 0; axis < loop_rank(deepest); ++axis) {
      const int vector_class = classes_.GetClass(deepest.member->id, axis);
      best = std::min(best,
                      {EmitInstructions(vector_class, /*is_dry_run=*/true).cycles(), vector_class});
    }
    return best.second;
  }

  double CountFlops() const {
    double flops = 0;
    for (const FusionGroup::Member& member : group_.members) {
      const Node& node = graph_[member.id];
      flops += static_cast<double>(node.size() * CountCells(node.reduced)) *
               (node.As<ContractOp>() != nullptr ? 2 : 1);
    }
    return flops;
  }

  TileSpace MakeTileSpace(const FusedOperation& operation, const Shape& loops) const {
    TileSpace space{
        {1},
        tiled_dimension_ == kDocumentAxis ? 0 : 1 + operation.member->dimensions[tiled_dimension_]};
    space.sizes.insert(space.sizes.end(), loops.begin(), loops.end());
    space.sizes[space.tiled_axis] = tiling_.length;
    space.extents = builder_.GetExtents(operation.member->id);
    space.extents.emplace(space.extents.begin());
    return space;
  }

  // Returns the location of an operand from outside the group. An operand of an earlier stage is
  // first converted to the step's cell type and innermost dimension: a constant at planning time,
  // and a query value once per query.
  Location LocateExternalOperand(const FusedOperation& operation, const Operand& operand,
                                 int vector_class, bool is_dry_run) {
    const Node& node = graph_[operand.node];
    const View view = builder_.GetReadView(operand.node);
    Axes order = MakeAxisRange(0, node.rank());
    const auto vector_dimensions = std::ranges::stable_partition(order, [&](int dimension) {
      return classes_.GetClass(operation.member->id, operand.axes[dimension]) != vector_class;
    });
    const bool is_strided = !vector_dimensions.empty() && view.strides[order.back()] != 1;
    const bool is_repeated = node.As<StridedViewOp>() != nullptr &&
                             node.size() > kMaxRepeatFactor * graph_[node.operands[0].node].size();
    if (node.stage >= builder_.stage() || is_repeated ||
        (view.cell == operation.cell && !is_strided)) {
      return Location::FromView(view);
    }

    Shape shape;
    Extents extents;
    View source = view;
    for (int i = 0; i < node.rank(); ++i) {
      shape.push_back(node.shape[order[i]]);
      extents.push_back(builder_.GetExtent(operand.node, order[i]));
      source.strides[i] = view.strides[order[i]];
    }
    const View dense = is_dry_run
                           ? View{.cell = operation.cell, .strides = ComputeRowMajorStrides(shape)}
                           : builder_.EnsureRowMajor(source, shape, operation.cell, extents);
    Location location = Location::FromView(dense);
    for (int i = 0; i < node.rank(); ++i) location.strides[1 + order[i]] = dense.strides[i];
    return location;
  }

  Location AddScalarConstant(double value, CellType cell, const TileSpace& space) {
    const View view = builder_.AddConstant(Array::FromValues(cell, {}, {&value, 1}));
    return {view.buffer, cell, view.offset, Strides(space.sizes.size())};
  }

  InstructionEmitter EmitInstructions(int vector_class, bool is_dry_run) {
    absl::flat_hash_map<NodeId, const FusedOperation*> last_user;
    for (const FusedOperation& operation : operations_) {
      for (const Operand& operand : operation.operands) last_user[operand.node] = &operation;
    }
    InstructionEmitter emitter(builder_.simd());
    absl::flat_hash_map<NodeId, Location> registers;
    for (const FusedOperation& operation : operations_) {
      const NodeId id = operation.member->id;
      const Node& node = graph_[id];
      int innermost_axis = InstructionEmitter::kNoAxis;
      for (int axis = 0; axis < node.rank(); ++axis) {
        if (classes_.GetClass(id, axis) == vector_class) innermost_axis = 1 + axis;
      }
      const Location result =
          id == result_ ? Location::FromView(builder_.GetWriteView(id))
                        : emitter.AllocateRegister(MakeTileSpace(operation, node.shape).sizes,
                                                   DecayCellType(node.cell), innermost_axis);

      std::vector<Location> streams = {result};
      for (const Operand& operand : operation.operands) {
        const auto found = registers.find(operand.node);
        streams.push_back(
            found != registers.end()
                ? found->second
                : LocateExternalOperand(operation, operand, vector_class, is_dry_run));
        Strides strides(1 + node.rank() + node.reduced.size());
        strides[0] = streams.back().strides[0];
        for (size_t i = 0; i < operand.axes.size(); ++i) {
          strides[1 + operand.axes[i]] = streams.back().strides[1 + i];
        }
        streams.back().strides = std::move(strides);
      }
      EmitOperation(emitter, operation, std::move(streams));

      for (const Operand& operand : operation.operands) {
        if (last_user[operand.node] != &operation || !registers.contains(operand.node)) continue;
        emitter.ReleaseRegister(registers.extract(operand.node).mapped());
      }
      registers[id] = result;
    }
    return emitter;
  }

  // `streams[0]` has strides along the node's dimensions, and the other streams along its loop
  // axes.
  void EmitOperation(InstructionEmitter& emitter, const FusedOperation& operation,
                     std::vector<Location> streams) {
    const Node& node = graph_[operation.member->id];
    const TileSpace result_space = MakeTileSpace(operation, node.shape);
    const Location result = streams[0];
    const bool averages = operation.aggregator == Aggregator::kAvg;
    const bool narrows = node.cell != DecayCellType(node.cell);

    // A result that is divided or narrowed afterwards must not be rounded twice.
    const bool is_staged = (averages || narrows) && result.cell != operation.cell;
    const Location unrounded =
        is_staged ? emitter.AllocateRegister(result_space.sizes, operation.cell) : result;
    streams[0] = unrounded;
    if (operation.aggregator) {
      const TileSpace loops = MakeTileSpace(operation, node.GetLoopShape());
      const Aggregator aggregator = averages ? Aggregator::kSum : *operation.aggregator;
      streams[0].strides.resize(loops.sizes.size());
      emitter.EmitReduction(
          aggregator, operation.cell, loops, std::move(streams),
          AddScalarConstant(GetReductionIdentity(aggregator), operation.cell, loops));
    } else if (operation.elementwise.kernel != nullptr) {
      emitter.EmitElementwise(operation.elementwise, operation.cell, result_space,
                              std::move(streams));
    } else {
      emitter.EmitCopy(result_space, unrounded, streams[1]);
    }
    if (averages) {
      const Location count = AddScalarConstant(static_cast<double>(CountCells(node.reduced)),
                                               operation.cell, result_space);
      emitter.EmitElementwise(
          {SelectElementwiseKernel(builder_.simd(), operation.cell, ScalarOp::kDiv)},
          operation.cell, result_space, {narrows ? unrounded : result, unrounded, count});
    }
    if (narrows) {
      emitter.EmitElementwise({.kernel = SelectRoundingKernel(operation.cell), .cell = node.cell},
                              operation.cell, result_space, {result, unrounded});
    }
    if (is_staged) emitter.ReleaseRegister(unrounded);
  }

  StepBuilder& builder_;
  const Graph& graph_;
  const FusionGroup& group_;
  NodeId result_;
  std::vector<FusedOperation> operations_;
  AxisClasses classes_;
  int tiled_dimension_ = kDocumentAxis;
  Tiling tiling_;
};

}  // namespace

KernelMatch MakeFusedMatch(const Graph& graph, FusionGroup group) {
  KernelMatch match{.results = {group.members.back().id},
                    .allows_strided_results = true,
                    .honors_row_extent = true};
  absl::flat_hash_set<NodeId> seen;
  for (const FusionGroup::Member& member : group.members) {
    for (const Operand& operand : graph[member.id].operands) {
      if (seen.insert(operand.node).second) match.inputs.push_back(operand.node);
    }
    seen.insert(member.id);
    if (member.id != match.results[0]) match.intermediates.push_back(member.id);
  }
  match.build = [group = std::move(group)](StepBuilder& builder) {
    GroupCompiler(builder, group).AddStep();
  };
  return match;
}

void AddCopyStep(StepBuilder& builder, Stage stage, std::span<const StridedCopy> copies,
                 const char* name) {
  const int64_t documents = stage == Stage::kDocument ? builder.block_size() : 1;
  InstructionEmitter emitter(builder.simd());
  for (const StridedCopy& copy : copies) {
    TileSpace space{{documents}};
    space.sizes.insert(space.sizes.end(), copy.shape.begin(), copy.shape.end());
    space.extents = copy.extents;
    if (!space.extents.empty()) space.extents.emplace(space.extents.begin());
    emitter.EmitCopy(space, Location::FromView(copy.destination), Location::FromView(copy.source));
  }
  builder.AddStep(
      MakeFusedStep(std::move(emitter).Finish(Location::kRegisters), {.length = documents}), name,
      0, stage);
}

}  // namespace oi
