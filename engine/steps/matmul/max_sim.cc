// MaxSim packs the queries, reads the keys in place, and skips masked keys.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/kernels/gemm.h"
#include "engine/steps/matmul.h"
#include "engine/steps/matmul/logit_layout.h"
#include "engine/steps/matmul/operand_packing.h"
#include "expression/expr.h"

namespace oi {
namespace {

class MaxSimStep : public Step {
 public:
  MaxSimStep(LogitLayout layout, float divisor, bool propagates_nan, StepBuilder& builder)
      : layout_(std::move(layout)),
        divisor_(divisor),
        propagates_nan_(propagates_nan),
        gemm_kernels_(GemmKernels<float>::Select(builder.simd())),
        update_maxima_(LogitKernels::Select(builder.simd()).update_column_maxima) {
    const auto keys = layout_.loops.end() - 2;
    keys_ = *keys;
    GemmShape shape{layout_.documents, {layout_.loops.begin(), keys - 1}, keys[-1], {keys[1]}};
    queries_ = PackRuntimeOperand<float>(layout_.view(kQueries), shape, builder);
    outer_ = shape.outer;
    outer_.insert(outer_.begin(), shape.documents);
    gemm_ = {.columns = shape.columns.size(),
             .k = keys[1].size(),
             .a_row_stride = keys_.strides[kKeys],
             .a_k_stride = keys[1].strides[kKeys],
             .packed_k = keys[1].size(),
             .c_row_stride = gemm_kernels_.RoundUpToLanes(shape.columns.size())};
    scratch_ =
        builder.AllocateScratch((1 + LogitKernels::kMaxRows) * gemm_.c_row_stride * sizeof(float));
  }

  void Run(const Frame& frame) const override {
    ForEachIteration(outer_, frame, GemmOffsets{}, [&](const GemmOffsets& offsets) {
      float* maxima = frame.GetData<float>(scratch_);
      std::fill_n(maxima, gemm_.c_row_stride, -std::numeric_limits<float>::infinity());
      ReduceOverKeys(frame, offsets, maxima);
      std::copy_n(maxima, gemm_.columns, layout_.GetData(kResult, frame, offsets));
    });
  }

 private:
  void ReduceOverKeys(const Frame& frame, const GemmOffsets& first, float* maxima) const {
    LogitMaskArray storage;
    const std::span<const LogitMask> masks = layout_.GetMasks(frame, first, keys_, storage);
    const auto is_masked = [&](int64_t key) {
      return !masks.empty() &&
             masks.back().IsMasked(masks.back().data[key * masks.back().row_stride]);
    };
    const int64_t key_count = keys_.GetTripCount(frame);
    // A block may start with one masked key, which represents all masked keys directly before it.
    for (int64_t key = 0; key < key_count;) {
      while (is_masked(key) && key + 1 < key_count && is_masked(key + 1)) ++key;
      int64_t end = std::min(key + LogitKernels::kMaxRows, key_count);
      if (end - key == 1 && is_masked(key) && !std::isnan(masks.back().fill)) {
        const float fill = masks.back().fill;
        for (int64_t j = 0; j < gemm_.columns; ++j) maxima[j] = std::max(maxima[j], fill);
        return;
      }
      while (end - key > 1 && is_masked(end - 1)) --end;
      GemmOffsets offsets = first;
      keys_.Advance(offsets, key);
      ReduceOverBlock(frame, offsets, end - key, maxima);
      key = end;
    }
  }

  void ReduceOverBlock(const Frame& frame, const GemmOffsets& offsets, int64_t key_count,
                       float* maxima) const {
    GemmParams<float> gemm = gemm_;
    gemm.rows = key_count;
    gemm.a = layout_.GetData(kKeys, frame, offsets);
    gemm.b = queries_.GetData<float>(frame) + offsets[kQueries];
    gemm.c = maxima + gemm.c_row_stride;
    gemm_kernels_.gemm(gemm);
    LogitMaskArray storage;
    update_maxima_({gemm.c, key_count, gemm.columns, gemm.c_row_stride, layout_.scale,
                    layout_.GetMasks(frame, offsets, keys_, storage)},
                   divisor_, propagates_nan_, maxima);
  }

  LogitLayout layout_;
  float divisor_;
  bool propagates_nan_;
  GemmKernels<float> gemm_kernels_;
  decltype(LogitKernels::update_column_maxima) update_maxima_;
  GemmLoop keys_;
  GemmLoops outer_;
  PackedOperand queries_;
  GemmParams<float> gemm_;
  BufferId scratch_ = 0;  // The running maxima, followed by one block of logits.
};

void AddMaxSimStep(const LogitPattern& pattern, NodeId id, StepBuilder& builder) {
  const Node& node = builder.graph()[id];
  LogitLayout layout(pattern, node, builder);
  ApplyLoopExtents(id, node.rank(), node.rank() + 1, builder, layout.loops);
  layout.BindBuffer(kResult, {id, MakeAxisRange(0, node.rank())}, builder.GetWriteView(id));
  builder.AddStep(
      std::make_unique<MaxSimStep>(std::move(layout), static_cast<float>(pattern.divisor),
                                   IsPropagatingMinOrMax(node.As<ReduceOp>()->aggregator), builder),
      absl::StrCat("maxsim ", node.size(), "x", node.reduced[0], "x", pattern.head_size),
      2.0 * static_cast<double>(CountCells(node.GetLoopShape())) *
          static_cast<double>(pattern.head_size));
}

}  // namespace

void SelectMaxSimKernels(PlanningContext& context) {
  for (const NodeId id : context.uses.nodes()) {
    std::optional<LogitPattern> pattern = MatchMaxSim(context.graph(), context.extents, id);
    if (!pattern || context.selection.IsSelected(id)) continue;
    // Logits that are computed twice may round differently, and then none would equal the maximum.
    const auto is_shared = [&](NodeId intermediate) {
      return context.uses.GetSingleUser(intermediate) == kNoNode;
    };
    if (std::ranges::any_of(pattern->intermediates, is_shared)) continue;
    KernelMatch match = MakeKernelMatch(*pattern, id);
    match.build = [pattern = *std::move(pattern), id](StepBuilder& builder) {
      AddMaxSimStep(pattern, id, builder);
    };
    context.selection.AddMatch(std::move(match));
  }
}

}  // namespace oi
