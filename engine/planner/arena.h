#pragma once

#include <cstddef>
#include <span>

namespace oi {

// An allocation that is live from task `first` to task `last`, inclusive.
struct Lifetime {
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
  size_t offset = 0;  // Set by AssignArenaOffsets().
};

// Assigns cache-line-aligned offsets such that simultaneously live allocations do not overlap.
// Returns the arena size in bytes.
size_t AssignArenaOffsets(std::span<Lifetime* const> lifetimes);

}  // namespace oi
