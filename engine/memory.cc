#include "engine/memory.h"

#include <new>

namespace oi {

std::shared_ptr<std::byte> AllocateAligned(size_t bytes) {
  static constexpr std::align_val_t kAlignment{kCacheLineBytes};
  return {static_cast<std::byte*>(::operator new(bytes, kAlignment)),
          [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
}

}  // namespace oi
