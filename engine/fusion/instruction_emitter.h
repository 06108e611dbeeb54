// Emits instructions for operations on strided values. For each operation it selects the axis to
// vectorise, and stages every stream that is not contiguous along that axis through a register.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/fusion/fused_program.h"

namespace oi {

// The iteration space of an operation within one tile. Axis 0 is the document axis.
struct TileSpace {
  Shape sizes;
  int tiled_axis = 0;  // Its size is the full tile length; at run time a tile may be shorter.
  Extents extents;     // That of the tiled axis is ignored.
};

// The buffer location of a value, with one stride per axis of a TileSpace.
struct Location {
  static constexpr BufferId kRegisters = -1;

  BufferId buffer = kRegisters;
  CellType cell = CellType::kFloat;
  int64_t offset = 0;
  Strides strides;

  static Location FromView(const View& view);
};

// An elementwise row kernel, and the RowLayout fields that it reads.
struct ElementwiseKernel {
  RowKernel kernel = nullptr;
  double cycles = 1;  // Estimated, per vector.
  ScalarOp op = ScalarOp::kCast;
  CellType cell = CellType::kFloat;
};

class InstructionEmitter {
 public:
  static constexpr int kNoAxis = -1;

  explicit InstructionEmitter(SimdTarget simd) : simd_(simd) {}

  // The layout is row-major, except that `innermost_axis` is moved last.
  Location AllocateRegister(const Shape& sizes, CellType cell, int innermost_axis = kNoAxis);
  void ReleaseRegister(const Location& location);

  // These compute in `cell`, and convert streams of another cell type.
  void EmitElementwise(const ElementwiseKernel& elementwise, CellType cell, const TileSpace& space,
                       std::vector<Location> streams);
  // Reduces the axes where the result's stride is 0. `identity` contains
  // GetReductionIdentity(aggregator).
  void EmitReduction(Aggregator aggregator, CellType cell, const TileSpace& space,
                     std::vector<Location> streams, const Location& identity);

  void EmitCopy(const TileSpace& space, const Location& destination, const Location& source);

  // The estimated cost of one tile, for selecting among layouts.
  double cycles() const { return cycles_; }
  size_t register_bytes() const { return register_bytes_; }

  // `registers` has register_bytes() for each thread.
  FusedProgram Finish(BufferId registers) &&;

 private:
  enum class Kind : uint8_t { kCopy, kElementwise, kReduce };

  struct EmitRequest {
    Kind kind = Kind::kCopy;
    CellType cell = CellType::kFloat;
    double cycles = 1;
    const TileSpace& space;
    std::vector<Location> streams;  // The result, then the operands.
  };

  // One candidate loop structure for a request.
  struct LoopPlan {
    int vector_axis = kNoAxis;
    bool swap_operands = false;    // Whether the two operands of a product are swapped.
    std::vector<bool> staged;      // Per stream: whether it is copied through a register.
    std::vector<Strides> strides;  // Per stream: its strides after staging.
    LoopNest outer_loops;
    Loop rows;
    Loop columns;
    double cycles = 0;
  };

  LoopPlan PlanLoops(const EmitRequest& request, int vector_axis);
  LoopPlan SelectLoopPlan(const EmitRequest& request);

  // Emits `instruction` and the staging copies that `plan` requires. If `initial_value` is not
  // null, the result is initialised from it.
  void EmitInstruction(EmitRequest request, const LoopPlan& plan, Instruction instruction,
                       const Location* initial_value = nullptr);

  SimdTarget simd_;
  std::vector<Instruction> instructions_;
  LoopScales scales_;
  double cycles_ = 0;
  size_t register_bytes_ = 0;
  std::map<size_t, size_t> size_by_offset_;  // Register sizes and offsets are in bytes.
  std::multimap<size_t, size_t> free_offsets_by_size_;
};

}  // namespace oi
