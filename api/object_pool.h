#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

namespace onnx_import {

// A lock-free pool of idle objects. Each thread tries its own slot first, so it usually gets the
// object that it released last and shares no cache line with another thread.
template <typename T>
class ObjectPool {
 public:
  ObjectPool() = default;
  ObjectPool(const ObjectPool&) = delete;
  ObjectPool& operator=(const ObjectPool&) = delete;
  ~ObjectPool() {
    for (Slot& slot : slots_) delete slot.object.load();
  }

  // Returns null if no object is idle.
  std::unique_ptr<T> Acquire() {
    const size_t first = GetThreadIndex();
    for (size_t i = first; i < first + kSlotCount; ++i) {
      std::atomic<T*>& object = slots_[i % kSlotCount].object;
      if (object.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* idle = object.exchange(nullptr, std::memory_order_acquire)) {
        return std::unique_ptr<T>(idle);
      }
    }
    return nullptr;
  }

  // Destroys `idle` if the pool is full.
  void Release(std::unique_ptr<T> idle) {
    T* const pointer = idle.release();
    const size_t first = GetThreadIndex();
    for (size_t i = first; i < first + kSlotCount; ++i) {
      T* expected = nullptr;
      if (slots_[i % kSlotCount].object.compare_exchange_strong(
              expected, pointer, std::memory_order_release, std::memory_order_relaxed)) {
        return;
      }
    }
    delete pointer;
  }

 private:
  static constexpr size_t kSlotCount = 128;

  struct alignas(64) Slot {
    std::atomic<T*> object = nullptr;
  };

  static size_t GetThreadIndex() {
    static std::atomic<size_t> thread_count = 0;
    static thread_local const size_t index = thread_count++;
    return index;
  }

  std::array<Slot, kSlotCount> slots_;
};

}  // namespace onnx_import
