#include <algorithm>
#include <chrono>

#include "bench/compare/engines.h"
#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "bench/compare/peak_flops.cc"
#include "hwy/foreach_target.h"
// This must follow foreach_target.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Times kChainCount independent chains of multiply-adds in registers.
double MeasureFlops() {
  constexpr int kChainCount = 12;
  constexpr int kIterationCount = 200'000;
  const hn::ScalableTag<float> tag;
  volatile float opaque = 0.5F;
  const auto half = hn::Set(tag, opaque);
  hn::Vec<decltype(tag)> chains[kChainCount];
  for (auto& chain : chains) chain = hn::Set(tag, opaque);
  const auto start = std::chrono::steady_clock::now();
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = hn::MulAdd(chain, half, half);
  }
  for (const auto& chain : chains) opaque = hn::GetLane(hn::SumOfLanes(tag, chain));
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return 2.0 * kChainCount * kIterationCount * static_cast<double>(hn::Lanes(tag)) /
         elapsed.count();
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {

HWY_EXPORT(MeasureFlops);

double MeasurePeakFlops(bool restrict_to_avx2) {
  if (restrict_to_avx2) hwy::DisableTargets(HWY_AVX3);
  double max_flops = 0;
  for (int round = 0; round < 50; ++round)
    max_flops = std::max(max_flops, HWY_DYNAMIC_DISPATCH(MeasureFlops)());
  return max_flops;
}

}  // namespace bench
#endif
