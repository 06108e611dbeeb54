#include "engine/steps/top_k.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/loop_scales.h"
#include "engine/planner/step_builder.h"
#include "engine/steps/fallback_steps.h"
#include "engine/steps/sort_key.h"
#include "expression/patterns.h"
#include "expression/top_k.h"
#include "tensor/loop_nest.h"

namespace oi {
namespace {

// The buffer indexes in the loop nests.
enum TopKBuffer : uint8_t { kTopKResult, kTopKKeys, kTopKPositions, kTopKBufferCount };
using TopKOffsets = std::array<int64_t, kTopKBufferCount>;

struct TopKLayout {
  std::array<View, kTopKBufferCount> views;  // The positions have the cell type of the result.
  LoopNest slices;                           // The loops along which the keys vary.
  LoopNest positions;                        // The other loops.
  LoopScales scales;                         // Scale 0 is the document count.
  int64_t key_count = 0;
  int64_t k = 0;
  int sign = 1;  // See SortKey.
  int64_t capacity = 0;
  BufferId candidates = 0;  // `capacity` SortKeys.
};

// `Key` is the cell type of the keys.
template <typename Key>
class TopKStep final : public Step {
 public:
  explicit TopKStep(const TopKLayout& layout) : layout_(layout) {}

  void Run(const Frame& frame) const override {
    SortKey* candidates = frame.GetData<SortKey>(layout_.candidates);
    LoopScales::Values scales;
    scales[0] = frame.document_count;
    layout_.scales.Evaluate(frame, scales);
    const auto process_slice = [&](const TopKOffsets& offsets) {
      SelectCandidates(frame.GetData<const Key>(layout_.views[kTopKKeys]) + offsets[kTopKKeys],
                       candidates);
      if (layout_.views[kTopKResult].cell == CellType::kFloat) {
        StoreIndexes<float>(frame, scales, offsets, candidates);
      } else {
        StoreIndexes<double>(frame, scales, offsets, candidates);
      }
    };
    ForEachIteration(layout_.slices, scales, TopKOffsets{}, process_slice);
  }

 private:
  // Leaves the first k keys, sorted, at the start of `candidates`. Whenever the candidates fill
  // their buffer, the k-th becomes the bound, which most of the remaining keys exceed.
  void SelectCandidates(const Key* keys, SortKey* candidates) const {
    const int64_t stride = layout_.views[kTopKKeys].strides.back();
    const int64_t key_count = layout_.key_count;
    const int sign = layout_.sign;
    SortKey* const last = candidates + layout_.k - 1;
    SortKey* end = candidates;
    Key bound = kNan;  // No key compares greater than NaN.
    for (int64_t i = 0; i < key_count; ++i, keys += stride) {
      // A key that equals the bound follows it, since its index is higher.
      if ((sign < 0 ? -*keys : *keys) >= bound) continue;
      *end++ = SortKey(*keys, i, sign);
      if (end < candidates + layout_.capacity) continue;
      std::nth_element(candidates, last, std::exchange(end, last + 1));
      // An infinite value may be a NaN, which a later infinity precedes.
      if (last->value() < kInfinity) bound = static_cast<Key>(last->value());
    }
    std::nth_element(candidates, last, end);
    std::sort(candidates, last);
  }

  template <typename T>
  void StoreIndexes(const Frame& frame, std::span<const int64_t> scales, const TopKOffsets& first,
                    const SortKey* candidates) const {
    T* result = frame.GetData<T>(layout_.views[kTopKResult]);
    const T* positions = frame.GetData<const T>(layout_.views[kTopKPositions]);
    const auto k = static_cast<T>(layout_.k);
    ForEachIteration(layout_.positions, scales, first, [&](const TopKOffsets& offsets) {
      // A position is unspecified in padding, or in a branch that is not taken.
      const T position = positions[offsets[kTopKPositions]];
      const int64_t rank = position >= 0 && position < k ? static_cast<int64_t>(position) : 0;
      result[offsets[kTopKResult]] = static_cast<T>(candidates[rank].index());
    });
  }

  TopKLayout layout_;
};

void AddTopKStep(const TopKPattern& pattern, NodeId id, StepBuilder& builder) {
  constexpr int64_t kMinSpareCapacity = 16;
  const Node& node = builder.graph()[id];
  const View positions =
      builder.EnsureRowMajor(builder.GetReadView(pattern.positions.node),
                             builder.graph()[pattern.positions.node].shape, node.cell);
  TopKLayout layout{
      .views = {builder.GetWriteView(id),
                MapViewToLoopAxes(builder.GetReadView(pattern.keys.node), pattern.keys, node),
                MapViewToLoopAxes(positions, pattern.positions, node)},
      .slices = {{.count = {1, /*scaled=*/true}}},
      .key_count = node.reduced[0],
      .k = pattern.k,
      .sign = pattern.descending ? -1 : 1,
      .capacity = pattern.k + std::max(pattern.k, kMinSpareCapacity)};
  layout.candidates = builder.AllocateScratch(layout.capacity * sizeof(SortKey));
  for (const View& view : layout.views) layout.slices[0].strides.push_back(view.document_stride);
  for (int axis = 0; axis < node.rank(); ++axis) {
    Loop loop{.count = layout.scales.AddLoop(node.shape[axis], builder.GetExtent(id, axis))};
    for (const View& view : layout.views) loop.strides.push_back(view.strides[axis]);
    (HasAxis(pattern.keys, axis) ? layout.slices : layout.positions).push_back(std::move(loop));
  }
  builder.AddStep(MakeTypedStep<TopKStep>(layout.views[kTopKKeys].cell, layout),
                  absl::StrCat("top ", pattern.k, " of ", node.reduced[0]), 0);
}

}  // namespace

void SelectTopKKernels(PlanningContext& context) {
  for (const NodeId id : context.uses.nodes()) {
    std::optional<TopKPattern> pattern = MatchTopK(context.graph(), id);
    if (!pattern || context.graph()[id].stage == Stage::kConstant ||
        context.extents.HasReductionExtent(context.graph(), id)) {
      continue;
    }
    KernelMatch match{.results = {id},
                      .intermediates = pattern->intermediates,
                      .inputs = {pattern->keys.node, pattern->positions.node}};
    match.honors_row_extent = true;
    match.build = [pattern = *std::move(pattern), id](StepBuilder& builder) {
      AddTopKStep(pattern, id, builder);
    };
    context.selection.AddMatch(std::move(match));
  }
}

}  // namespace oi
