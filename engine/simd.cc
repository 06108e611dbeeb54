#include "engine/simd.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "engine/kernels/targets.h"
#include "hwy/targets.h"

namespace oi {
namespace {

constexpr std::array<const char*, 3> kTargetNames = {"baseline", "avx2", "avx512"};

}  // namespace

std::vector<SimdTarget> GetSupportedSimdTargets() {
  // CPUID takes tens of microseconds in a virtual machine, so the result is cached.
  static const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  std::vector<SimdTarget> supported = {SimdTarget::kBaseline};
  if ((targets & HWY_AVX2) != 0) supported.push_back(SimdTarget::kAvx2);
  if ((targets & HWY_AVX3) != 0) supported.push_back(SimdTarget::kAvx512);
  return supported;
}

const char* GetSimdTargetName(SimdTarget simd) { return kTargetNames[std::to_underlying(simd)]; }

SimdTarget ParseSimdTarget(std::string_view name) {
  const auto* found = std::ranges::find(kTargetNames, name);
  if (found == kTargetNames.end()) {
    ThrowError(ErrorCode::kInvalidOption,
               "unknown instruction set {}: expected baseline, avx2 or avx512", Quoted(name));
  }
  return static_cast<SimdTarget>(found - kTargetNames.begin());
}

}  // namespace oi
