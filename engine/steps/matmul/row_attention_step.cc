// Computes attention per head and block of queries, so that the logits stay in the L1 cache.
#include <algorithm>
#include <utility>

#include "engine/kernels/gemm.h"
#include "engine/steps/matmul/attention_steps.h"

namespace oi {
namespace {

// Half of an L1 cache.
constexpr int64_t kLogitBlockBytes = 16 << 10;

// With fewer queries per set of keys, packing the keys costs more than it saves.
constexpr int64_t kMinPackedRows = 3;

class RowAttentionStep final : public Step {
 public:
  RowAttentionStep(LogitLayout layout, bool zero_nan, StepBuilder& builder)
      : layout_(std::move(layout)),
        gemm_kernels_(GemmKernels<float>::Select(builder.simd())),
        softmax_(LogitKernels::Select(builder.simd()).softmax),
        zero_nan_(zero_nan) {
    GemmLoops loops = layout_.loops;
    for (GemmLoop* loop : {&head_, &keys_, &columns_}) {
      *loop = loops.back();
      loops.pop_back();
    }
    loops.insert(loops.begin(), layout_.documents);
    nest_ = MakeGemmLoopNest(loops, builder.block_size(), {kKeys, kValues});

    const bool has_few_rows = nest_.rows.GetMaxTripCount(builder.block_size()) < kMinPackedRows;
    packs_keys_ = !has_few_rows || head_.strides[kQueries] != 1 || head_.strides[kKeys] != 1;
    packs_values_ = !has_few_rows || columns_.strides[kValues] != 1 ||
                    columns_.size() % gemm_kernels_.lanes != 0;
    logit_stride_ = gemm_kernels_.RoundUpToLanes(keys_.size());
    block_rows_ = std::clamp<int64_t>(kLogitBlockBytes / sizeof(float) / logit_stride_ / 6 * 6, 6,
                                      LogitKernels::kMaxRows);
    logits_ = builder.AllocateScratch(block_rows_ * logit_stride_ * sizeof(float));
    packed_keys_ = builder.AllocateScratch(head_.size() * logit_stride_ * sizeof(float));
    packed_values_ = builder.AllocateScratch(
        keys_.size() * gemm_kernels_.RoundUpToLanes(columns_.size()) * sizeof(float));
  }

  void Run(const Frame& frame) const override {
    const int64_t rows = nest_.rows.GetTripCount(frame);
    const int64_t key_count = keys_.GetTripCount(frame);
    ForEachIteration(nest_.outer, frame, GemmOffsets{}, [&](GemmOffsets offsets) {
      GemmParams<float> logits = PrepareLogitGemm(frame, offsets, key_count);
      GemmParams<float> weighted_sum = PrepareValueGemm(frame, offsets, key_count);
      for (int64_t row = 0; row < rows; row += block_rows_) {
        logits.rows = weighted_sum.rows = std::min(block_rows_, rows - row);
        logits.a = layout_.GetData(kQueries, frame, offsets);
        weighted_sum.c = layout_.GetData(kResult, frame, offsets);
        packs_keys_ ? gemm_kernels_.gemm(logits) : ComputeLogitsByDots(logits);
        LogitMaskArray masks;
        softmax_({logits.c, logits.rows, key_count, logit_stride_, layout_.scale,
                  layout_.GetMasks(frame, offsets, nest_.rows, masks)},
                 zero_nan_);
        gemm_kernels_.gemm(weighted_sum);
        nest_.rows.Advance(offsets, block_rows_);
      }
    });
  }

 private:
  // Sets the B operand of `gemm` to `buffer`, packing it into `panels` unless that is null.
  void SetOperandB(GemmParams<float>& gemm, int buffer, const GemmLoop& reduction,
                   const GemmLoop& columns, float* panels) const {
    gemm.b_k_stride = reduction.strides[buffer];
    if (panels == nullptr) return;
    gemm_kernels_.pack({gemm.k, gemm.columns, gemm.b, gemm.b_k_stride, columns.strides[buffer],
                        panels, 0, gemm.k});
    gemm.b = panels;
    gemm.packed_k = gemm.k;
  }

  GemmParams<float> PrepareLogitGemm(const Frame& frame, const GemmOffsets& offsets,
                                     int64_t key_count) const {
    GemmParams<float> gemm{.columns = key_count,
                           .k = head_.size(),
                           .a_row_stride = nest_.rows.strides[kQueries],
                           .a_k_stride = head_.strides[kQueries],
                           .b = layout_.GetData(kKeys, frame, offsets),
                           .c = frame.GetData<float>(logits_),
                           .c_row_stride = logit_stride_};
    SetOperandB(gemm, kKeys, head_, keys_,
                packs_keys_ ? frame.GetData<float>(packed_keys_) : nullptr);
    return gemm;
  }

  GemmParams<float> PrepareValueGemm(const Frame& frame, const GemmOffsets& offsets,
                                     int64_t key_count) const {
    GemmParams<float> gemm{.columns = columns_.size(),
                           .k = key_count,
                           .a = frame.GetData<float>(logits_),
                           .a_row_stride = logit_stride_,
                           .b = layout_.GetData(kValues, frame, offsets),
                           .c_row_stride = nest_.rows.strides[kResult]};
    SetOperandB(gemm, kValues, keys_, columns_,
                packs_values_ ? frame.GetData<float>(packed_values_) : nullptr);
    return gemm;
  }

  void ComputeLogitsByDots(const GemmParams<float>& logits) const {
    for (int64_t row = 0; row < logits.rows; ++row) {
      gemm_kernels_.dot_products({.rows = logits.columns,
                                  .k = logits.k,
                                  .a = logits.a + row * logits.a_row_stride,
                                  .b = logits.b,
                                  .b_row_stride = keys_.strides[kKeys],
                                  .c = logits.c + row * logits.c_row_stride,
                                  .c_row_stride = 1});
    }
  }

  LogitLayout layout_;
  GemmKernels<float> gemm_kernels_;
  decltype(LogitKernels::softmax) softmax_;
  bool zero_nan_;
  GemmLoop head_;
  GemmLoop keys_;
  GemmLoop columns_;
  GemmLoopNest nest_;
  bool packs_keys_ = false;
  bool packs_values_ = false;
  int64_t logit_stride_ = 0;
  int64_t block_rows_ = 0;
  BufferId logits_ = 0;
  BufferId packed_keys_ = 0;
  BufferId packed_values_ = 0;
};

}  // namespace

std::unique_ptr<Step> MakeRowAttentionStep(LogitLayout layout, bool zero_nan,
                                           StepBuilder& builder) {
  return std::make_unique<RowAttentionStep>(std::move(layout), zero_nan, builder);
}

}  // namespace oi
