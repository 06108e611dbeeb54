// The result starts as the fill value. Each tuple of probes is then looked up, and the value at
// each matching key is aggregated into its result cell. See join_pattern.h.
#include "engine/steps/hash_join.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/fusion/group_compiler.h"
#include "engine/loop_scales.h"
#include "engine/planner/step_builder.h"
#include "engine/steps/fallback_steps.h"
#include "engine/steps/join/join_pattern.h"
#include "engine/steps/join/key_table.h"
#include "tensor/loop_nest.h"

namespace oi {
namespace {

// The buffer indexes in the loop nest. The probes start at kFirstCondition, and the filters follow.
enum JoinBuffer : uint8_t { kJoinResult, kJoinValue, kFirstCondition };
using JoinOffsets = std::array<int64_t, kFirstCondition + JoinPattern::kMaxConditionCount>;

template <typename T>
T KeepLast(T /*previous*/, T x) {
  return x;
}

template <typename T, Aggregator kAggregator>
T Aggregate(T total, T x) {
  if (kAggregator == Aggregator::kSum) return total + x;
  if (kAggregator == Aggregator::kProd) return total * x;
  if (IsPropagatingMinOrMax(kAggregator) && std::isnan(x)) return x;
  return RemoveNanPropagation(kAggregator) == Aggregator::kMax ? std::max(total, x)
                                                               : std::min(total, x);
}

// Aggregates `values` into `result` along `row`.
template <typename T, T (*kAggregate)(T, T)>
void AggregateRow(T* __restrict result, const T* __restrict values, const Loop& row) {
  const int64_t count = row.count.factor;
  const int64_t result_stride = row.strides[kJoinResult];
  const int64_t value_stride = row.strides[kJoinValue];
  if (result_stride == 1 && value_stride == 1) {  // The compiler vectorises this case.
    for (int64_t i = 0; i < count; ++i) result[i] = kAggregate(result[i], values[i]);
    return;
  }
  for (int64_t i = 0; i < count; ++i, result += result_stride, values += value_stride) {
    *result = kAggregate(*result, *values);
  }
}

template <typename T>
auto SelectRowAggregator(std::optional<Aggregator> aggregator) {
  using enum Aggregator;
  if (!aggregator) return AggregateRow<T, KeepLast<T>>;
  if (aggregator == kProd) return AggregateRow<T, Aggregate<T, kProd>>;
  if (aggregator == kMax) return AggregateRow<T, Aggregate<T, kMax>>;
  if (aggregator == kMin) return AggregateRow<T, Aggregate<T, kMin>>;
  if (aggregator == kPropagatingMax) return AggregateRow<T, Aggregate<T, kPropagatingMax>>;
  if (aggregator == kPropagatingMin) return AggregateRow<T, Aggregate<T, kPropagatingMin>>;
  return AggregateRow<T, Aggregate<T, kSum>>;
}

struct JoinLayout {
  std::optional<Aggregator> aggregator;
  std::vector<View> views;  // Indexed by JoinBuffer, with one stride per loop axis.
  std::vector<std::vector<double>> keys;
  LoopScales scales;  // Scale 0 is the document count.
  LoopNest outer;
  Loop probes;
  Loop key_loop;
  Loop row;  // A loop along which the conditions do not vary.
};

template <typename T>
class HashJoinStep final : public Step {
 public:
  explicit HashJoinStep(const JoinLayout& layout)
      : layout_(layout),
        table_(layout.keys),
        key_width_(layout.keys.size()),
        aggregate_row_(SelectRowAggregator<T>(layout.aggregator)) {
    layout_.keys.clear();
  }

  void Run(const Frame& frame) const override {
    LoopScales::Values scales;
    scales[0] = frame.document_count;
    layout_.scales.Evaluate(frame, scales);
    const int64_t probe_count = layout_.probes.GetTripCount(scales);
    ForEachIteration(layout_.outer, scales, JoinOffsets{}, [&](const JoinOffsets& offsets) {
      LookUpProbes(frame, offsets, probe_count);
    });
  }

 private:
  void LookUpProbes(const Frame& frame, const JoinOffsets& offsets, int64_t probe_count) const {
    const size_t condition_count = layout_.views.size() - kFirstCondition;
    std::array<const double*, JoinPattern::kMaxConditionCount> conditions{};
    for (size_t i = 0; i < condition_count; ++i) {
      const size_t buffer = kFirstCondition + i;
      conditions[i] = frame.GetData<const double>(layout_.views[buffer]) + offsets[buffer];
    }
    T* const result = frame.GetData<T>(layout_.views[kJoinResult]) + offsets[kJoinResult];
    const T* const values = frame.GetData<const T>(layout_.views[kJoinValue]) + offsets[kJoinValue];
    const int64_t* const strides = layout_.probes.strides.data();
    const int64_t* const key_strides = layout_.key_loop.strides.data();
    std::array<double, JoinPattern::kMaxConditionCount> tuple{};
    for (int64_t probe = 0; probe < probe_count; ++probe) {
      bool passes_filters = true;
      for (size_t i = 0; i < condition_count; ++i) {
        tuple[i] = conditions[i][probe * strides[kFirstCondition + i]];
        passes_filters &= i < key_width_ || tuple[i] != 0;
      }
      if (!passes_filters) continue;
      table_.ForEachMatch(tuple.data(), [&](int64_t key) {
        aggregate_row_(result + probe * strides[kJoinResult] + key * key_strides[kJoinResult],
                       values + probe * strides[kJoinValue] + key * key_strides[kJoinValue],
                       layout_.row);
      });
    }
  }

  JoinLayout layout_;
  KeyTable table_;
  size_t key_width_;
  void (*aggregate_row_)(T*, const T*, const Loop&);
};

void BuildJoinLoops(const Shape& loop_shape, const Extents& extents, int key_axis,
                    JoinLayout& layout) {
  const size_t buffer_count = layout.views.size();
  LoopNest probe_loops = {{.count = {1, /*scaled=*/true}}};
  LoopNest row_loops;
  for (const View& view : layout.views) probe_loops[0].strides.push_back(view.document_stride);
  for (int axis = 0; axis < std::ssize(loop_shape); ++axis) {
    Loop loop{.count = layout.scales.AddLoop(loop_shape[axis], extents[axis])};
    for (const View& view : layout.views) loop.strides.push_back(view.strides[axis]);
    const bool is_row =
        !extents[axis] && std::all_of(loop.strides.begin() + kFirstCondition, loop.strides.end(),
                                      [](int64_t stride) { return stride == 0; });
    if (axis == key_axis) {
      layout.key_loop = std::move(loop);
    } else {
      (is_row ? row_loops : probe_loops).push_back(std::move(loop));
    }
  }
  row_loops = MergeLoops(std::move(row_loops));
  layout.row = TakeInnermostLoop(row_loops, buffer_count);
  probe_loops.insert(probe_loops.begin() + 1, row_loops.begin(), row_loops.end());
  layout.outer = MergeLoops(std::move(probe_loops));
  layout.probes = TakeInnermostLoop(layout.outer, buffer_count);
}

void AddHashJoinSteps(const JoinPattern& pattern, NodeId id, StepBuilder& builder) {
  const Graph& graph = builder.graph();
  const Node& node = graph[id];
  const Shape& loop_shape = pattern.loop_shape;
  const auto read_operand = [&](const Operand& operand, CellType cell) {
    View view = builder.GetReadView(operand.node);
    if (view.cell != cell) view = builder.ReadRowMajor(operand.node, cell);
    view.strides = ComputeLoopStrides(operand, view.strides, loop_shape.size());
    return view;
  };
  const auto read_optional = [&](const std::optional<Operand>& operand, double default_value) {
    if (operand) return read_operand(*operand, node.cell);
    View view = builder.AddConstant(Array::FromValues(node.cell, {}, {&default_value, 1}));
    view.strides.resize(loop_shape.size());
    return view;
  };

  View result = builder.GetWriteView(id);
  View fill = read_optional(pattern.fill, 0);
  fill.strides.resize(node.rank());
  AddCopyStep(builder, builder.stage(), {{{node.shape, result, fill}}}, "copy");

  result.strides.resize(loop_shape.size());
  JoinLayout layout{pattern.aggregator, {result, read_optional(pattern.value, 1)}};
  for (const auto* conditions : {&pattern.probes, &pattern.filters}) {
    for (const Operand& operand : *conditions)
      layout.views.push_back(read_operand(operand, CellType::kDouble));
  }
  for (const NodeId key : pattern.keys) layout.keys.push_back(builder.GetConstant(key).ToDoubles());
  Extents extents = builder.GetExtents(id);
  extents.resize(loop_shape.size());
  BuildJoinLoops(loop_shape, extents, pattern.key_axis, layout);
  const int64_t key_count = loop_shape[pattern.key_axis];
  builder.AddStep(MakeTypedStep<HashJoinStep>(node.cell, layout),
                  absl::StrCat("join ", CountCells(loop_shape) / key_count, "x", key_count), 0);
}

}  // namespace

void SelectHashJoinKernels(PlanningContext& context) {
  for (const NodeId id : context.uses.nodes()) {
    std::optional<JoinPattern> pattern = MatchJoin(context.graph(), id);
    if (!pattern || context.selection.IsSelected(id)) continue;
    // The hash table contains all keys, so it cannot exclude those beyond an extent.
    if (pattern->key_axis >= context.graph()[id].rank() &&
        context.extents.Find(id, pattern->key_axis)) {
      continue;
    }
    // The loop over a scatter's updates belongs to an intermediate node, whose extent is not read.
    const auto has_reduction_extent = [&](NodeId intermediate) {
      return context.extents.HasReductionExtent(context.graph(), intermediate);
    };
    if (std::ranges::any_of(pattern->intermediates, has_reduction_extent)) continue;
    KernelMatch match{.results = {id}, .intermediates = pattern->intermediates};
    for (const auto* conditions : {&pattern->probes, &pattern->filters}) {
      for (const Operand& operand : *conditions) match.inputs.push_back(operand.node);
    }
    for (const std::optional<Operand>& operand : {pattern->value, pattern->fill}) {
      if (operand) match.inputs.push_back(operand->node);
    }
    match.allows_strided_results = !context.graph()[id].shape.empty();
    match.build = [pattern = *std::move(pattern), id](StepBuilder& builder) {
      AddHashJoinSteps(pattern, id, builder);
    };
    context.selection.AddMatch(std::move(match));
  }
}

}  // namespace oi
