#include "engine/kernels/weight_decoding.h"

#include <algorithm>

#include "base/math.h"
#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "engine/kernels/weight_decoding.cc"
#include "hwy/foreach_target.h"
// This must follow foreach_target.h.
#include "engine/kernels/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
constexpr Tag kTag;
constexpr hn::RebindToUnsigned<Tag> kWordTag;
constexpr hn::RebindToSigned<Tag> kIntegerTag;

// Decodes one block of the vector at `column` of the panel that starts at `first_column`.
template <int kBits, bool kIsSigned>
HWY_INLINE void DecodeColumns(const DecodeParams& params, int64_t first_column, int64_t width,
                              int64_t column, int64_t block) {
  constexpr int kValuesPerWord = 32 / kBits;
  const int64_t block_count = CeilDiv(params.word_count, params.words_per_block);
  const int64_t parameter = first_column * block_count + block * width + column;
  const auto scale = hn::Load(kTag, params.scales + parameter);
  const auto zero_point = params.zero_points == nullptr
                              ? hn::Set(kTag, params.zero_point)
                              : hn::Load(kTag, params.zero_points + parameter);
  const int64_t end = std::min((block + 1) * params.words_per_block, params.word_count);
  for (int64_t word = block * params.words_per_block; word < end; ++word) {
    const int64_t offset = first_column * params.word_count + word * width;
    auto packed = hn::Load(kWordTag, params.words + offset + column);
    float* dst = params.panels + offset * kValuesPerWord + column;
    OI_UNROLL for (int i = 0; i < kValuesPerWord; ++i, dst += width) {
      const auto integers =
          kIsSigned
              ? hn::ShiftRight<32 - kBits>(
                    hn::BitCast(kIntegerTag, hn::ShiftLeft<32 - kBits>(packed)))
              : hn::BitCast(kIntegerTag, hn::And(packed, hn::Set(kWordTag, (1U << kBits) - 1)));
      hn::Store(hn::Mul(hn::Sub(hn::ConvertTo(kTag, integers), zero_point), scale), kTag, dst);
      packed = hn::ShiftRight<kBits>(packed);
    }
  }
}

template <int kBits>
void DecodePanels(const DecodeParams& shared_params) {
  const DecodeParams params = shared_params;
  for (int64_t panel = 0; panel < params.columns; panel += kPanelWidth<float>) {
    const int64_t width =
        std::min(kPanelWidth<float>, RoundUp(params.columns - panel, kLaneCount<float>));
    for (int64_t block = 0; block * params.words_per_block < params.word_count; ++block) {
      for (int64_t column = 0; column < width; column += kLaneCount<float>) {
        params.is_signed ? DecodeColumns<kBits, true>(params, panel, width, column, block)
                         : DecodeColumns<kBits, false>(params, panel, width, column, block);
      }
    }
  }
}

}  // namespace

DecodeKernel GetDecodeKernel(int bits) { return bits == 4 ? &DecodePanels<4> : &DecodePanels<8>; }

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

DecodeKernel SelectDecodeKernel(SimdTarget simd, int bits) {
  return OI_DISPATCH(simd, GetDecodeKernel)(bits);
}

}  // namespace oi
#endif
