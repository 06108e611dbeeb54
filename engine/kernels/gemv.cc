#include "engine/kernels/gemv.h"

#include <algorithm>
#include <array>

#include "base/math.h"
#include "engine/kernels/gemm.h"
#include "engine/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/gemv.cc"
#include "hwy/foreach_target.h"
// Highway's other headers must follow foreach_target.h.
#include "engine/kernels/microkernel-inl.h"
#include "engine/kernels/partial_vector-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
constexpr int64_t kLanes = kLaneCount<float>;

// Enough accumulators to sustain two loads per cycle, and few enough for 16 registers.
constexpr int kMaxVectors = 12;

// The address may be beyond the end of `weights`, so it is computed as an integer.
template <int kPanels>
HWY_INLINE void PrefetchWeights(const float* weights, int64_t k_index, int64_t panel_stride) {
  constexpr size_t kBytes = kPanelWidth<float> * sizeof(float);
  const uintptr_t address = reinterpret_cast<uintptr_t>(weights) + k_index * kBytes;
  OI_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
    OI_UNROLL for (size_t byte = 0; byte < kBytes; byte += 64) {
      __builtin_prefetch(
          reinterpret_cast<const void*>(address + panel * panel_stride * sizeof(float) + byte));
    }
  }
}

template <int kVectors, bool kSkipZeros, bool kPrefetch>
void ComputeBlock(const Gemv::Block& block, const Gemv::Input& input, const float* first_addend,
                  const float* second_addend, float* result) {
  constexpr int64_t kWidth = std::min(kVectors, kPanelVectors) * kLanes;
  Microkernel<float, 1, kVectors> microkernel(block.panel_stride);
  PanelPrefetcher unused(nullptr);
  if constexpr (kSkipZeros || kPrefetch) {
    for (int64_t i = 0, count = kSkipZeros ? input.nonzero_count : block.k; i < count; ++i) {
      if constexpr (kPrefetch) {
        constexpr int64_t kDistance = std::min<int64_t>(256 / kWidth, Gemv::kMaxPrefetchDistance);
        PrefetchWeights<kVectors / kPanelVectors>(
            block.weights, kSkipZeros ? input.nonzero_indexes[i + kDistance] : i + kDistance,
            block.panel_stride);
      }
      const int64_t k_index = kSkipZeros ? input.nonzero_indexes[i] : i;
      microkernel.Accumulate(1, input.values + k_index, 0, 0, block.weights + k_index * kWidth, 0,
                             unused);
    }
  } else {
    microkernel.Accumulate(block.k, input.values, 0, 1, block.weights, kWidth, unused);
  }
  OutputTile<float, 1, kVectors> output = microkernel.GetSums();
  const auto apply_epilogue = [&](const auto& tail) HWY_ATTR {
    if (block.k_offset != 0) output.AddMatrix(result + block.column, 0, tail);
    if (first_addend != nullptr) output.AddMatrix(first_addend + block.column, 0, tail);
    if (second_addend != nullptr) output.AddMatrix(second_addend + block.column, 0, tail);
    if (block.relu) output.ApplyRelu();
    output.Store(result + block.column, 0, tail);
  };
  // A masked store would stall the next layer's loads, since it cannot be forwarded.
  if (block.tail_lanes == kLanes) return apply_epilogue(FullVector<Tag>());
  apply_epilogue(PartialVector<Tag>(block.tail_lanes));
}

// A block consists of full panels, or of the last panel if that is narrower.
template <int kVectors = kMaxVectors>
Gemv::Kernel SelectBlockKernel(int64_t vectors, const Gemv::Params& params) {
  if constexpr (kVectors > 1) {
    constexpr int kNext = kVectors > kPanelVectors ? kVectors - kPanelVectors : kVectors - 1;
    if (vectors < kVectors) return SelectBlockKernel<kNext>(vectors, params);
  }
  if constexpr (kVectors >= kPanelVectors) {
    if (params.skip_zeros) {
      return params.prefetch_weights ? ComputeBlock<kVectors, true, true>
                                     : ComputeBlock<kVectors, true, false>;
    }
    if (params.prefetch_weights) return ComputeBlock<kVectors, false, true>;
  }
  return ComputeBlock<kVectors, false, false>;
}

int64_t FindNonzeros(const float* values, int64_t count, int32_t* nonzero_indexes) {
  const hn::RebindToSigned<Tag> integers;
  auto indexes = hn::Iota(integers, 0);
  int64_t nonzero_count = 0;
  for (int64_t i = 0; i < count;
       i += kLanes, indexes = hn::Add(indexes, hn::Set(integers, kLanes))) {
    const auto vector = i + kLanes <= count ? hn::LoadU(Tag(), values + i)
                                            : PartialVector<Tag>(count - i).Load(values + i);
    const auto is_nonzero = hn::RebindMask(integers, hn::Not(hn::Eq(vector, hn::Zero(Tag()))));
    hn::StoreU(hn::Compress(indexes, is_nonzero), integers, nonzero_indexes + nonzero_count);
    nonzero_count += static_cast<int64_t>(hn::CountTrue(integers, is_nonzero));
  }
  return nonzero_count;
}

}  // namespace

Gemv::NonzeroFinder PartitionIntoBlocks(const Gemv::Params& params,
                                        std::vector<Gemv::Block>& blocks) {
  const int64_t total_vectors = CeilDiv(params.columns, kLanes);
  const int64_t max_vectors = params.prefetch_weights ? 8 : kMaxVectors;
  for (int64_t k_index = 0; k_index < params.k; k_index += ComputeBlockK(params.k)) {
    const int64_t k = std::min(ComputeBlockK(params.k), params.k - k_index);
    const bool is_last_k_block = k_index + k == params.k;
    for (int64_t first_vector = 0, vectors = 0; first_vector < total_vectors;
         first_vector += vectors) {
      const int64_t panels = (total_vectors - first_vector) / kPanelVectors;
      const int64_t block_count = CeilDiv(panels * kPanelVectors, max_vectors);
      vectors =
          panels == 0 ? total_vectors - first_vector : CeilDiv(panels, block_count) * kPanelVectors;
      const int64_t column = first_vector * kLanes;
      const int64_t width = std::min<int64_t>(vectors, kPanelVectors) * kLanes;
      blocks.push_back(
          {SelectBlockKernel(vectors, params), params.panels + column * params.k + k_index * width,
           kPanelWidth<float> * params.k, k_index, k, column,
           std::min(kLanes, params.columns - column - (vectors - 1) * kLanes), is_last_k_block,
           is_last_k_block && params.activation.kind == Activation::Kind::kRelu});
    }
  }
  return params.skip_zeros && total_vectors >= kPanelVectors ? FindNonzeros : nullptr;
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

Gemv::Gemv(SimdTarget simd, const Params& params)
    : activation_(params.activation),
      columns_(params.columns),
      find_nonzeros_(OI_DISPATCH(simd, PartitionIntoBlocks)(params, blocks_)) {}

void Gemv::Run(const float* row, const float* first_addend, const float* second_addend,
               float* result) const {
  std::array<int32_t, kMaxBlockK + kMaxPrefetchDistance> nonzero_indexes;
  Input input{row, nonzero_indexes.data(), 0};
  for (const Block& block : blocks_) {
    input.values = row + block.k_offset;
    if (find_nonzeros_ != nullptr && block.column == 0) {
      input.nonzero_count = find_nonzeros_(input.values, block.k, nonzero_indexes.data());
      std::fill_n(nonzero_indexes.begin() + input.nonzero_count, kMaxPrefetchDistance, 0);
    }
    block.kernel(block, input, block.is_last_k_block ? first_addend : nullptr,
                 block.is_last_k_block ? second_addend : nullptr, result);
  }
  if (activation_.kernel != nullptr) activation_.kernel(activation_, result, 0, 1, columns_);
}

}  // namespace oi
#endif
