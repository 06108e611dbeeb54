#include "registry.h"

#include <array>
#include <mutex>
#include <utility>

namespace onnx_import::ort {

Registry& Registry::GetInstance() {
  static auto* const instance = new Registry;
  return *instance;
}

SessionSettings Registry::GetSettings(const OrtSessionOptions* options) const {
  const std::shared_lock lock(mutex_);
  const auto found = settings_.find(options);
  return found == settings_.end() ? SessionSettings() : found->second;
}

void Registry::UpdateSettings(const OrtSessionOptions* options,
                              const std::function<void(SessionSettings&)>& update) {
  const std::scoped_lock lock(mutex_);
  update(settings_[options]);
}

void Registry::RemoveSettings(const OrtSessionOptions* options) {
  const std::scoped_lock lock(mutex_);
  settings_.erase(options);
}

void Registry::AddSession(const OrtSession* real_session, std::unique_ptr<EngineSession> session) {
  const std::scoped_lock lock(mutex_);
  sessions_[real_session] = std::move(session);
  ++generation_;
}

void Registry::RemoveSession(const OrtSession* real_session) {
  decltype(sessions_)::node_type removed;  // Destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  removed = sessions_.extract(real_session);
  ++generation_;
}

const EngineSession* Registry::FindSession(const OrtSession* real_session) const {
  struct CacheEntry {
    const OrtSession* key = nullptr;
    const EngineSession* value = nullptr;
    uint64_t generation = 0;
  };
  static thread_local std::array<CacheEntry, 31> cache;

  CacheEntry& entry = cache[reinterpret_cast<uintptr_t>(real_session) % cache.size()];
  if (entry.key != real_session || entry.generation != generation_) {
    const std::shared_lock lock(mutex_);
    const auto found = sessions_.find(real_session);
    entry = {real_session, found == sessions_.end() ? nullptr : found->second.get(), generation_};
  }
  return entry.value;
}

}  // namespace onnx_import::ort
