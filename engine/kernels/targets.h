// Configures the Highway targets that kernels are compiled for, and dispatches among them. A kernel
// file includes this before any Highway header, and exports a function that returns its kernels:
//
//   #include "engine/kernels/targets.h"
//   #define HWY_TARGET_INCLUDE "engine/kernels/example.cc"
//   #include "hwy/foreach_target.h"
//   #include "hwy/highway.h"
//   ...
//   #if HWY_ONCE
//   Kernel SelectExampleKernel(SimdTarget simd) { return OI_DISPATCH(simd, GetKernel)(); }
//   #endif
#pragma once

#include "engine/simd.h"

// Define this before the include to enable more targets, such as HWY_AVX3_DL.
#ifndef OI_EXTRA_TARGETS
#define OI_EXTRA_TARGETS 0
#endif

// The baseline targets SSE2 and NEON_WITHOUT_AES, which Highway 1.0.3 does not define.
#define OI_NEWER_BASELINES ((1LL << 14) | (1LL << 29))

#define HWY_DISABLED_TARGETS                                                         \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR | OI_NEWER_BASELINES | \
     OI_EXTRA_TARGETS))

// The address of HWY_NAMESPACE::function, as compiled for `simd`.
#define OI_DISPATCH(simd, function)                                \
  ::oi::SelectForTarget<decltype(&HWY_STATIC_DISPATCH(function))>( \
      simd, &HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function))

// An array of vectors stays in registers only if the loops over it are unrolled.
#define OI_UNROLL _Pragma("GCC unroll 24")

namespace oi {

// A target below the compiler's baseline is not compiled, so its function pointer is null.
template <typename Function>
Function SelectForTarget(SimdTarget simd, Function baseline, Function avx2, Function avx512) {
  const Function requested = simd == SimdTarget::kAvx512 ? avx512
                             : simd == SimdTarget::kAvx2 ? avx2
                                                         : baseline;
  return requested != nullptr ? requested : baseline;
}

}  // namespace oi
