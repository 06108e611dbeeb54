#include "engine/fusion/instruction_emitter.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "base/math.h"

namespace oi {
namespace {

// Rough cycle estimates, used only to rank layouts.
constexpr double kCallCycles = 15;
constexpr double kRowCycles = 3;
constexpr double kScalarCopyCycles = 1.5;   // A scalar copy of one cell.
constexpr double kLaneReductionCycles = 4;  // A horizontal reduction of one vector.

// Single-document latency matters as much as throughput, so a tile of documents is assumed short.
int64_t EstimateTileLength(const TileSpace& space) {
  return space.tiled_axis == 0 ? std::min<int64_t>(space.sizes[0], 6)
                               : space.sizes[space.tiled_axis];
}

// Returns `space` with size 1 on every axis along which `location` is broadcast.
TileSpace DropBroadcastAxes(const Location& location, TileSpace space) {
  for (size_t axis = 0; axis < space.sizes.size(); ++axis) {
    if (location.strides[axis] == 0) space.sizes[axis] = 1;
  }
  return space;
}

Strides ComputeDenseStrides(const Shape& sizes, std::span<const int> order) {
  Strides strides(sizes.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0; stride *= sizes[order[i]]) {
    if (sizes[order[i]] > 1) strides[order[i]] = stride;
  }
  return strides;
}

// Returns the loop order, outermost first: the result's layout order, with `vector_axis` last. In a
// reduction, the axes that could merge with `vector_axis` are adjacent to it.
Axes ComputeLoopOrder(const TileSpace& space, const Strides& result, const Strides& operand,
                      int vector_axis) {
  Axes order;
  for (int axis = 0; axis < std::ssize(space.sizes); ++axis) {
    if (space.sizes[axis] > 1) order.push_back(axis);
  }
  const bool reduces_vector_axis =
      vector_axis != InstructionEmitter::kNoAxis && result[vector_axis] == 0;
  std::ranges::sort(order, {}, [&](int axis) {
    const bool reduced = result[axis] == 0;
    return std::tuple(axis == vector_axis, reduced == reduces_vector_axis,
                      -std::abs(reduced ? operand[axis] : result[axis]), axis);
  });
  return order;
}

LoopNest BuildLoops(const TileSpace& space, std::span<const int> order,
                    std::span<const Strides> strides, LoopScales& scales) {
  LoopNest loops;
  loops.reserve(order.size());
  for (const int axis : order) {
    Loop& loop = loops.emplace_back();
    loop.count = axis == space.tiled_axis ? TripCount{1, true}
                 : space.extents.empty()  ? TripCount{space.sizes[axis]}
                                          : scales.AddLoop(space.sizes[axis], space.extents[axis]);
    for (const Strides& stream : strides) loop.strides.push_back(stream[axis]);
  }
  return loops;
}

// Removes and returns the longest loop that satisfies `is_eligible`.
template <typename Predicate>
Loop ExtractLongestLoop(LoopNest& loops, size_t streams, std::span<const int64_t> scales,
                        Predicate is_eligible) {
  auto best = loops.end();
  for (auto loop = loops.begin(); loop != loops.end(); ++loop) {
    if (!is_eligible(*loop)) continue;
    if (best == loops.end() || loop->GetTripCount(scales) >= best->GetTripCount(scales))
      best = loop;
  }
  LoopNest extracted;
  if (best != loops.end()) {
    extracted.push_back(std::move(*best));
    loops.erase(best);
  }
  return TakeInnermostLoop(extracted, streams);
}

double EstimateCopyCycles(const TileSpace& space, const Location& location, int vector_axis,
                          int64_t lane_count) {
  TileSpace copy_space = DropBroadcastAxes(location, space);
  copy_space.sizes[copy_space.tiled_axis] = EstimateTileLength(copy_space);
  const bool is_vectorized =
      vector_axis != InstructionEmitter::kNoAxis && location.strides[vector_axis] == 1;
  return kCallCycles +
         static_cast<double>(CountCells(copy_space.sizes)) *
             (is_vectorized ? 2.0 / static_cast<double>(lane_count) : kScalarCopyCycles);
}

}  // namespace

Location Location::FromView(const View& view) {
  Location location{view.buffer, view.cell, view.offset, {view.document_stride}};
  location.strides.insert(location.strides.end(), view.strides.begin(), view.strides.end());
  return location;
}

Location InstructionEmitter::AllocateRegister(const Shape& sizes, CellType cell,
                                              int innermost_axis) {
  Axes order;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (axis != innermost_axis) order.push_back(axis);
  }
  if (innermost_axis != kNoAxis) order.push_back(innermost_axis);

  const size_t bytes = RoundUpToOddCacheLines(CountCells(sizes) * GetCellBytes(cell));
  size_t start = register_bytes_;
  if (const auto free_register = free_offsets_by_size_.lower_bound(bytes);
      free_register != free_offsets_by_size_.end()) {
    start = free_register->second;
    free_offsets_by_size_.erase(free_register);
  } else {
    size_by_offset_[start] = bytes;
    register_bytes_ += bytes;
  }
  return {Location::kRegisters, cell, static_cast<int64_t>(start / GetCellBytes(cell)),
          ComputeDenseStrides(sizes, order)};
}

void InstructionEmitter::ReleaseRegister(const Location& location) {
  const size_t start = location.offset * GetCellBytes(location.cell);
  free_offsets_by_size_.emplace(size_by_offset_.at(start), start);
}

InstructionEmitter::LoopPlan InstructionEmitter::PlanLoops(const EmitRequest& request,
                                                           int vector_axis) {
  const size_t stream_count = request.streams.size();
  const auto vector_stride = [&](size_t i) {
    return vector_axis == kNoAxis ? 0 : request.streams[i].strides[vector_axis];
  };
  const bool along_rows = request.kind == Kind::kReduce && vector_stride(0) == 0;
  const int64_t lane_count = GetLaneCount(simd_, request.cell);
  LoopPlan plan{
      .vector_axis = vector_axis,
      .swap_operands = request.kind == Kind::kReduce && stream_count == 3 && vector_stride(1) == 0};

  const Axes order = ComputeLoopOrder(request.space, request.streams[0].strides,
                                      request.streams.back().strides, vector_axis);
  plan.strides.reserve(stream_count);
  for (size_t i = 0; i < stream_count; ++i) {
    const Location& location = request.streams[i];
    const bool may_broadcast = request.kind == Kind::kElementwise || i == 0 ||
                               (!along_rows && i == (plan.swap_operands ? 1 : 2));
    const bool is_direct = location.cell == request.cell &&
                           (vector_stride(i) == 1 || (vector_stride(i) == 0 && may_broadcast));
    plan.staged.push_back(request.kind != Kind::kCopy && !is_direct);
    plan.strides.push_back(location.strides);
    if (!plan.staged.back()) continue;
    Shape sizes = DropBroadcastAxes(location, request.space).sizes;
    if (!may_broadcast) sizes[vector_axis] = request.space.sizes[vector_axis];
    plan.strides.back() = ComputeDenseStrides(sizes, order);
    plan.cycles += EstimateCopyCycles(request.space, location, vector_axis, lane_count);
  }

  plan.outer_loops = MergeLoops(BuildLoops(request.space, order, plan.strides, scales_));
  const std::vector<int64_t> scales = scales_.EstimateValues(EstimateTileLength(request.space));
  LoopNest no_loops;
  plan.columns =
      TakeInnermostLoop(vector_axis == kNoAxis ? no_loops : plan.outer_loops, stream_count);
  plan.rows = ExtractLongestLoop(plan.outer_loops, stream_count, scales, [&](const Loop& loop) {
    return request.kind != Kind::kReduce || (loop.strides[0] == 0) != along_rows;
  });

  const int64_t columns = plan.columns.GetTripCount(scales);
  const bool is_scalar_copy =
      request.kind == Kind::kCopy &&
      (vector_stride(0) != 1 || vector_stride(1) < 0 || vector_stride(1) > 1);
  const int64_t vectors = CeilDiv(columns, lane_count);
  const double row_cycles = (is_scalar_copy ? kScalarCopyCycles * static_cast<double>(columns)
                                            : request.cycles * static_cast<double>(vectors)) +
                            (along_rows ? kRowCycles + kLaneReductionCycles : kRowCycles);
  plan.cycles += static_cast<double>(CountIterations(plan.outer_loops, scales)) *
                 (kCallCycles + static_cast<double>(plan.rows.GetTripCount(scales)) * row_cycles);
  return plan;
}

InstructionEmitter::LoopPlan InstructionEmitter::SelectLoopPlan(const EmitRequest& request) {
  std::optional<LoopPlan> best;
  const auto try_axis = [&](int vector_axis) {
    LoopPlan plan = PlanLoops(request, vector_axis);
    if (!best || plan.cycles < best->cycles) best = std::move(plan);
  };
  bool is_single_row = false;
  for (int axis = static_cast<int>(request.space.sizes.size()); axis-- > 0 && !is_single_row;) {
    if (request.space.sizes[axis] == 1) continue;
    try_axis(axis);
    is_single_row = best->outer_loops.empty() && best->rows.count.Resolve(2) == 1 &&
                    std::ranges::count(best->staged, true) == 0;
  }
  if (request.kind != Kind::kReduce && !is_single_row) try_axis(kNoAxis);
  return *std::move(best);
}

void InstructionEmitter::EmitInstruction(EmitRequest request, const LoopPlan& plan,
                                         Instruction instruction, const Location* initial_value) {
  const double cycles = cycles_ + plan.cycles;  // `plan.cycles` already includes the copies.
  const Location result = request.streams[0];
  std::vector<TileSpace> staged_spaces(request.streams.size());
  for (size_t i = 0; i < request.streams.size(); ++i) {
    if (!plan.staged[i]) continue;
    staged_spaces[i] = DropBroadcastAxes({.strides = plan.strides[i]}, request.space);
    Location staged = AllocateRegister(staged_spaces[i].sizes, request.cell);
    staged.strides = plan.strides[i];
    if (i > 0) EmitCopy(staged_spaces[i], staged, request.streams[i]);
    request.streams[i] = std::move(staged);
  }
  if (initial_value != nullptr)
    EmitCopy(DropBroadcastAxes(result, request.space), request.streams[0], *initial_value);

  instruction.rows = plan.rows.count;
  instruction.columns = plan.columns.count;
  instruction.outer_loops = plan.outer_loops;
  instruction.stream_count = request.streams.size();
  for (size_t i = 0; i < request.streams.size(); ++i) {
    const Location& location = request.streams[i];
    const auto bytes = static_cast<int64_t>(GetCellBytes(location.cell));
    const int64_t stride_scale = location.buffer == Location::kRegisters ? 0 : bytes;
    instruction.streams[i] = {location.buffer, location.offset * bytes,
                              location.strides[0] * stride_scale,
                              location.strides[request.space.tiled_axis] * stride_scale};
    instruction.layout.streams[i] = {plan.rows.strides[i], plan.columns.strides[i]};
    for (Loop& loop : instruction.outer_loops) loop.strides[i] *= bytes;
  }
  if (plan.swap_operands) {
    std::swap(instruction.streams[1], instruction.streams[2]);
    std::swap(instruction.layout.streams[1], instruction.layout.streams[2]);
    for (Loop& loop : instruction.outer_loops) std::swap(loop.strides[1], loop.strides[2]);
  }
  instructions_.push_back(std::move(instruction));

  if (plan.staged[0]) EmitCopy(staged_spaces[0], result, request.streams[0]);
  for (size_t i = 0; i < request.streams.size(); ++i) {
    if (plan.staged[i]) ReleaseRegister(request.streams[i]);
  }
  cycles_ = cycles;
}

void InstructionEmitter::EmitElementwise(const ElementwiseKernel& elementwise, CellType cell,
                                         const TileSpace& space, std::vector<Location> streams) {
  EmitRequest request{Kind::kElementwise, cell, elementwise.cycles, space, std::move(streams)};
  const LoopPlan plan = SelectLoopPlan(request);
  EmitInstruction(
      std::move(request), plan,
      {.kernel = elementwise.kernel, .layout = {.op = elementwise.op, .cell = elementwise.cell}});
}

void InstructionEmitter::EmitReduction(Aggregator aggregator, CellType cell, const TileSpace& space,
                                       std::vector<Location> streams, const Location& identity) {
  EmitRequest request{Kind::kReduce, cell, 1, space, std::move(streams)};
  const LoopPlan plan = SelectLoopPlan(request);
  const ReductionDirection direction =
      plan.columns.strides[0] == 0 ? ReductionDirection::kPerRow : ReductionDirection::kPerColumn;
  const bool accumulates =
      std::ranges::any_of(plan.outer_loops, [](const Loop& loop) { return loop.strides[0] == 0; });
  const RowKernel kernel =
      SelectReductionKernel(simd_, cell, aggregator, request.streams.size() - 1, direction);
  EmitInstruction(std::move(request), plan,
                  {.kernel = kernel, .layout = {.accumulate = accumulates}},
                  accumulates ? &identity : nullptr);
}

void InstructionEmitter::EmitCopy(const TileSpace& space, const Location& destination,
                                  const Location& source) {
  EmitRequest request{Kind::kCopy, destination.cell, 1, space, {destination, source}};
  const LoopPlan plan = SelectLoopPlan(request);
  EmitInstruction(std::move(request), plan,
                  {.kernel = SelectCopyKernel(simd_, destination.cell, source.cell)});
}

FusedProgram InstructionEmitter::Finish(BufferId registers) && {
  for (Instruction& instruction : instructions_) {
    for (Instruction::Stream& stream : instruction.streams) {
      if (stream.buffer != Location::kRegisters) continue;
      stream.buffer = registers;
      stream.worker_stride = static_cast<int64_t>(register_bytes_);
    }
  }
  return {std::move(instructions_), std::move(scales_)};
}

}  // namespace oi
