// The vector counterpart of BFloat16ToFloat in tensor/bfloat16.h.
#if defined(OI_ENGINE_KERNELS_BFLOAT16_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_BFLOAT16_INL_H_
#undef OI_ENGINE_KERNELS_BFLOAT16_INL_H_
#else
#define OI_ENGINE_KERNELS_BFLOAT16_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// `d` is a float tag, and each lane of `bits` is the bit pattern of a bfloat16.
template <class D>
HWY_INLINE hn::Vec<D> PromoteBFloat16(D d, hn::Vec<hn::Rebind<uint16_t, D>> bits) {
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToSigned<D>(), bits)));
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
