// The buffers and strides of a LogitPattern, shared by the attention and MaxSim steps.
#pragma once

#include <array>
#include <vector>

#include "engine/planner/kernel_selection.h"
#include "engine/planner/step_builder.h"
#include "engine/steps/matmul/attention_patterns.h"
#include "engine/steps/matmul/gemm_loops.h"

namespace oi {

// Indexes into GemmOffsets. MaxSim multiplies the keys as the A operand and packs the queries as
// the B operand, hence the first two values.
enum LogitBuffer : uint8_t { kKeys = kA, kQueries = kB, kResult = kC, kValues, kFirstMask };

using LogitMaskArray = std::array<LogitMask, LogitPattern::kMaxMaskCount>;

class LogitLayout {
 public:
  // `root` is the root node of the pattern.
  LogitLayout(const LogitPattern& pattern, const Node& root, StepBuilder& builder);

  void BindBuffer(int buffer, const Operand& operand, const View& view);

  const View& view(int buffer) const { return views_[buffer]; }
  float* GetData(int buffer, const Frame& frame, const GemmOffsets& offsets) const {
    return frame.GetData<float>(views_[buffer]) + offsets[buffer];
  }

  // Fills `storage` with the masks for the block of logits at `offsets`, whose row loop is `rows`.
  std::span<const LogitMask> GetMasks(const Frame& frame, const GemmOffsets& offsets,
                                      const GemmLoop& rows, LogitMaskArray& storage) const;

  // The last two loops are over the keys and the head size.
  GemmLoops loops;
  GemmLoop documents = MakeDocumentLoop();
  float scale;

 private:
  std::array<View, kMaxGemmBuffers> views_;
  std::vector<LogitMask> masks_;
};

// Returns a match for `result` and the nodes of `pattern`, with `build` unset.
KernelMatch MakeKernelMatch(const LogitPattern& pattern, NodeId result);

}  // namespace oi
