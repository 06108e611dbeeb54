// The instruction sets that kernels are compiled for. Each plan uses one of them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace oi {

// kBaseline runs on every CPU of the build's architecture. It is NEON on 64-bit Arm.
enum class SimdTarget : uint8_t { kBaseline, kAvx2, kAvx512 };

// Returns the targets that this CPU supports, slowest first.
std::vector<SimdTarget> GetSupportedSimdTargets();
inline SimdTarget GetBestSimdTarget() { return GetSupportedSimdTargets().back(); }

// Returns "baseline", "avx2" or "avx512".
const char* GetSimdTargetName(SimdTarget simd);

// The inverse of GetSimdTargetName(). Throws if `name` is unknown.
SimdTarget ParseSimdTarget(std::string_view name);

}  // namespace oi
