// The executable form of a fused step: a list of instructions that runs once per tile. A tile is a
// range of documents, or a range of one axis of one document. It is small enough that all
// intermediate values, which are stored in scratch "registers", stay in the L1 cache.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "engine/kernels/row_kernels.h"
#include "engine/loop_scales.h"
#include "engine/step.h"
#include "tensor/loop_nest.h"

namespace oi {

struct Instruction {
  // All offsets and strides are in bytes. Both strides are 0 for a register.
  struct Stream {
    BufferId buffer = 0;
    int64_t offset = 0;
    int64_t document_stride = 0;
    int64_t tile_stride = 0;    // Per index of the tiled axis.
    int64_t worker_stride = 0;  // Not 0 only for a register, of which each thread has its own.
  };

  RowKernel kernel = nullptr;
  TripCount rows;  // `rows` and `columns` may be scaled by the tile length or an extent.
  TripCount columns;
  LoopNest outer_loops;  // The loops around the kernel, with strides in bytes.
  size_t stream_count = 0;
  std::array<Stream, kMaxStreams> streams;
  RowLayout layout;
};

struct Tiling {
  int64_t length = 1;  // Of a full tile.

  // The size of the tiled axis. Unset if the document axis is tiled.
  std::optional<int64_t> axis_size;
  std::optional<Extent> extent;

  double flops = 0;  // Per index of the tiled axis, to decide whether threads share the tiles.
};

struct FusedProgram {
  std::vector<Instruction> instructions;
  LoopScales scales;  // Scale 0 is the tile length.
};

std::unique_ptr<Step> MakeFusedStep(FusedProgram program, const Tiling& tiling);

}  // namespace oi
