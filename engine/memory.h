// Memory for weights and arenas.
#pragma once

#include <cstddef>
#include <memory>

namespace oi {

inline constexpr size_t kCacheLineBytes = 64;

// Returns uninitialised memory aligned to a cache line.
std::shared_ptr<std::byte> AllocateAligned(size_t bytes);

}  // namespace oi
