#include "engine/padding/extent_analysis.h"

#include <algorithm>
#include <utility>

#include "engine/padding/banded_masks.h"
#include "engine/padding/extent_propagation.h"
#include "engine/padding/padding.h"
#include "engine/padding/size_masks.h"
#include "engine/steps/matmul/attention_patterns.h"

namespace oi {

std::optional<BoundedProgram> AnalyzeExtents(const Program& program, SimdTarget simd) {
  const bool has_sizes = std::ranges::any_of(
      program.inputs, [](const Program::Input& input) { return input.port.is_size; });
  bool has_attention = false;
  for (NodeId id = 0; id < program.graph.size() && !has_sizes && !has_attention; ++id) {
    has_attention = MatchAttention(program.graph, {}, id).has_value();
  }
  if (!has_sizes && !has_attention) return std::nullopt;

  BoundedProgram bounded = has_sizes ? ConvertSizeMasks(program, {}) : BoundedProgram{program};
  if (std::optional<BoundedProgram> banded = SplitBandedMasks(bounded))
    bounded = *std::move(banded);
  if (std::optional<BoundedProgram> windowed = SkipMaskedTokens(bounded, simd)) {
    // The nodes that find the tokens have size masks of their own.
    bounded =
        has_sizes ? ConvertSizeMasks(windowed->program, windowed->extents) : *std::move(windowed);
  }
  bounded.extents = PropagateExtents(bounded);
  return bounded;
}

}  // namespace oi
