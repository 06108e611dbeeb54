// Loads and stores of the first lanes of a vector, which access no memory beyond those lanes.
#if defined(OI_ENGINE_KERNELS_PARTIAL_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_PARTIAL_VECTOR_INL_H_
#undef OI_ENGINE_KERNELS_PARTIAL_VECTOR_INL_H_
#else
#define OI_ENGINE_KERNELS_PARTIAL_VECTOR_INL_H_
#endif

#include <cstddef>

#include "hwy/highway.h"

// AVX2's masked moves do not fault for 32-bit and 64-bit lanes, although Highway does not guarantee
// that for every lane size.
#undef OI_EMULATE_MASKED_ACCESS
#if (HWY_TARGET == HWY_AVX2 || HWY_TARGET <= HWY_AVX3) && !HWY_IS_ASAN && !HWY_IS_MSAN
#define OI_EMULATE_MASKED_ACCESS 0
#else
#define OI_EMULATE_MASKED_ACCESS 1
#endif

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Accesses the first `count` lanes, from none to all. Lanes must be 32 or 64 bits wide.
template <class D>
class PartialVector {
  using T = hn::TFromD<D>;

 public:
  HWY_INLINE explicit PartialVector(size_t count) : mask_(hn::FirstN(D(), count)), count_(count) {}

  HWY_INLINE hn::Mask<D> mask() const { return mask_; }

  // The other lanes are 0.
  HWY_INLINE hn::Vec<D> Load(const T* src) const {
#if OI_EMULATE_MASKED_ACCESS
    HWY_ALIGN T lanes[hn::MaxLanes(D())] = {};
    for (size_t i = 0; i < hn::MaxLanes(D()) && i < count_; ++i) lanes[i] = src[i];
    return hn::Load(D(), lanes);
#else
    return hn::MaskedLoad(mask_, D(), src);
#endif
  }

  HWY_INLINE void Store(hn::Vec<D> v, T* dst) const {
#if OI_EMULATE_MASKED_ACCESS
    HWY_ALIGN T lanes[hn::MaxLanes(D())];
    hn::Store(v, D(), lanes);
    for (size_t i = 0; i < hn::MaxLanes(D()) && i < count_; ++i) dst[i] = lanes[i];
#else
    hn::BlendedStore(v, mask_, D(), dst);
#endif
  }

 private:
  hn::Mask<D> mask_;
  [[maybe_unused]] size_t count_;
};

// The same interface for all lanes, for code that is generic over the two.
template <class D>
struct FullVector {
  HWY_INLINE hn::Vec<D> Load(const hn::TFromD<D>* src) const { return hn::LoadU(D(), src); }
  HWY_INLINE void Store(hn::Vec<D> v, hn::TFromD<D>* dst) const { hn::StoreU(v, D(), dst); }
};

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
