// Horizontal maximum and minimum, broadcast to every lane. Highway's portable target initialises
// these reductions with the finite limits, so its result is wrong if all lanes are infinite.
#if defined(OI_ENGINE_KERNELS_LANE_REDUCTIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_LANE_REDUCTIONS_INL_H_
#undef OI_ENGINE_KERNELS_LANE_REDUCTIONS_INL_H_
#else
#define OI_ENGINE_KERNELS_LANE_REDUCTIONS_INL_H_
#endif

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> ReduceMaxLanes(D d, hn::Vec<D> v) {
  const hn::Vec<D> reduced = hn::MaxOfLanes(d, v);
  return HWY_TARGET == HWY_EMU128 && hn::AllTrue(d, hn::Lt(v, reduced)) ? v : reduced;
}

template <class D>
HWY_INLINE hn::Vec<D> ReduceMinLanes(D d, hn::Vec<D> v) {
  const hn::Vec<D> reduced = hn::MinOfLanes(d, v);
  return HWY_TARGET == HWY_EMU128 && hn::AllTrue(d, hn::Gt(v, reduced)) ? v : reduced;
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
