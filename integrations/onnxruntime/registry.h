// The state that this library attaches to the real library's objects.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <shared_mutex>
#include <unordered_map>

#include "engine_session.h"

namespace onnx_import::ort {

// What the client has set on an OrtSessionOptions, which has no getters.
struct SessionSettings {
  int threads = 1;
  bool replaces_weights = false;
};

// Thread-safe.
class Registry {
 public:
  // It is never destroyed, since a client may release a session from a static destructor.
  static Registry& GetInstance();

  SessionSettings GetSettings(const OrtSessionOptions* options) const;
  void UpdateSettings(const OrtSessionOptions* options,
                      const std::function<void(SessionSettings&)>& update);
  void RemoveSettings(const OrtSessionOptions* options);

  void AddSession(const OrtSession* real_session, std::unique_ptr<EngineSession> session);
  void RemoveSession(const OrtSession* real_session);

  // Returns null if the real library runs `real_session`. Takes a lock only on a thread's first
  // call for it, and after a session was added or removed.
  const EngineSession* FindSession(const OrtSession* real_session) const;

 private:
  mutable std::shared_mutex mutex_;
  std::unordered_map<const OrtSessionOptions*, SessionSettings> settings_;
  std::unordered_map<const OrtSession*, std::unique_ptr<EngineSession>> sessions_;
  alignas(64) std::atomic<uint64_t> generation_ = 1;  // Changes with `sessions_`.
};

}  // namespace onnx_import::ort
