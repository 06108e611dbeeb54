// Applies a mask to a vector of attention logits.
#if defined(OI_ENGINE_KERNELS_LOGIT_MASKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_LOGIT_MASKS_INL_H_
#undef OI_ENGINE_KERNELS_LOGIT_MASKS_INL_H_
#else
#define OI_ENGINE_KERNELS_LOGIT_MASKS_INL_H_
#endif

#include "engine/kernels/attention_logits.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// `mask` has the fields `kind` and `fill`, and `values` are its cells.
template <class V, typename Mask>
HWY_INLINE V ApplyMask(V logits, const Mask& mask, V values) {
  const hn::DFromV<V> d;
  if (mask.kind == MaskKind::kAdd) return hn::Add(logits, values);
  if (mask.kind == MaskKind::kMultiply) return hn::Mul(logits, values);
  const auto zero = hn::Eq(values, hn::Zero(d));
  return hn::IfThenElse(mask.kind == MaskKind::kKeep ? zero : hn::Not(zero), hn::Set(d, mask.fill),
                        logits);
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
