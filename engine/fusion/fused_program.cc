#include "engine/fusion/fused_program.h"

#include <algorithm>
#include <utility>

#include "engine/thread_pool.h"

namespace oi {
namespace {

using Pointers = std::array<std::byte*, kMaxStreams>;

void RunOuterLoops(const Instruction& instruction, const Pointers& start,
                   std::span<const int64_t> scales) {
  const int64_t rows = instruction.rows.Resolve(scales);
  const int64_t columns = instruction.columns.Resolve(scales);
  ForEachIteration(instruction.outer_loops, scales, start, [&](const Pointers& pointers) {
    instruction.kernel(instruction.layout, pointers.data(), rows, columns);
  });
}

class FusedStep final : public Step {
 public:
  FusedStep(FusedProgram program, Tiling tiling)
      : program_(std::move(program)), tiling_(std::move(tiling)) {}

  void Run(const Frame& frame) const override {
    if (!tiling_.axis_size) return RunAxis(frame, 0, frame.document_count);
    const int64_t size = tiling_.extent ? tiling_.extent->GetLength(frame) : *tiling_.axis_size;
    for (int64_t document = 0; document < frame.document_count; ++document) {
      RunAxis(frame, document, size);
    }
  }

 private:
  void RunAxis(const Frame& frame, int64_t document, int64_t size) const {
    if (frame.pool == nullptr) return RunTiles(frame, document, 0, size, 0);
    ParallelFor(frame.pool, CeilDiv(size, tiling_.length),
                tiling_.flops * static_cast<double>(size),
                [&](int64_t first_tile, int64_t end_tile, int worker) {
                  RunTiles(frame, document, first_tile * tiling_.length,
                           std::min(end_tile * tiling_.length, size), worker);
                });
  }

  void RunTiles(const Frame& frame, int64_t document, int64_t begin, int64_t end,
                int worker) const {
    LoopScales::Values scales;
    program_.scales.Evaluate(frame, scales);
    for (int64_t start = begin; start < end; start += tiling_.length) {
      scales[0] = std::min(tiling_.length, end - start);
      for (const Instruction& instruction : program_.instructions) {
        Pointers pointers;
        for (size_t i = 0; i < instruction.stream_count; ++i) {
          const Instruction::Stream& stream = instruction.streams[i];
          pointers[i] = frame.buffers[stream.buffer] +
                        (stream.offset + start * stream.tile_stride +
                         document * stream.document_stride + worker * stream.worker_stride);
        }
        if (instruction.outer_loops.empty()) {
          instruction.kernel(instruction.layout, pointers.data(), instruction.rows.Resolve(scales),
                             instruction.columns.Resolve(scales));
        } else {
          RunOuterLoops(instruction, pointers, scales);
        }
      }
    }
  }

  FusedProgram program_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Step> MakeFusedStep(FusedProgram program, const Tiling& tiling) {
  return std::make_unique<FusedStep>(std::move(program), tiling);
}

}  // namespace oi
