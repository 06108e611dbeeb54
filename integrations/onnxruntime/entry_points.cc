// The exports of ONNX Runtime's library. Clients get a copy of its function table, in which the
// functions below are replaced. It keeps serving metadata, tensors and the calls that the engine
// does not answer.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>

#include "registry.h"

namespace onnx_import::ort {
namespace {

constexpr int kMaxEngineThreads = 256;

const OrtApi& GetRealApi() { return *GetRealLibrary().api; }

// Records a setting after the real library has accepted it with `status`.
OrtStatus* RecordSetting(OrtStatus* status, const OrtSessionOptions* options,
                         const std::function<void(SessionSettings&)>& update) noexcept try {
  if (status == nullptr) Registry::GetInstance().UpdateSettings(options, update);
  return status;
} catch (const std::bad_alloc&) {
  return GetRealApi().CreateStatus(ORT_FAIL, "out of memory");
}

OrtStatus* SetIntraOpNumThreads(OrtSessionOptions* options, int count) noexcept {
  return RecordSetting(GetRealApi().SetIntraOpNumThreads(options, count), options,
                       [&](SessionSettings& settings) {
                         settings.threads = std::clamp(count, 1, kMaxEngineThreads);
                       });
}

// Forwards to a function that gives a session other weights than those of its file.
template <auto kFunction, typename... Arguments>
OrtStatus* ReplaceWeights(OrtSessionOptions* options, Arguments... arguments) noexcept {
  return RecordSetting((GetRealApi().*kFunction)(options, arguments...), options,
                       [](SessionSettings& settings) { settings.replaces_weights = true; });
}

OrtStatus* CloneSessionOptions(const OrtSessionOptions* options,
                               OrtSessionOptions** clone) noexcept {
  if (OrtStatus* status = GetRealApi().CloneSessionOptions(options, clone)) return status;
  const SessionSettings original = Registry::GetInstance().GetSettings(options);
  return RecordSetting(nullptr, *clone, [&](SessionSettings& settings) { settings = original; });
}

void ReleaseSessionOptions(OrtSessionOptions* options) noexcept {
  Registry::GetInstance().RemoveSettings(options);
  GetRealApi().ReleaseSessionOptions(options);
}

// `load(options, session)` calls a load function of the C API.
template <typename Load>
void AddEngineSession(const OrtSession* real_session, const OrtSessionOptions* real_options,
                      const char* model_name, Load load) noexcept try {
  const std::string name = model_name;
  const SessionSettings settings = Registry::GetInstance().GetSettings(real_options);
  if (settings.replaces_weights) {
    return LogLine(name + " runs on ONNX Runtime: its session options replace weights");
  }
  OnnxImportOptions* options = nullptr;
  OnnxImportSession* session = nullptr;
  OnnxImportError* raw_error = OnnxImportCreateOptions(&options);
  if (raw_error == nullptr) raw_error = OnnxImportSetThreads(options, settings.threads);
  if (raw_error == nullptr) raw_error = load(options, &session);
  OnnxImportFreeOptions(options);
  const std::unique_ptr<OnnxImportError, decltype(&OnnxImportFreeError)> error(raw_error,
                                                                               OnnxImportFreeError);
  if (error != nullptr) {
    return LogLine(name + " runs on ONNX Runtime: " + OnnxImportGetErrorMessage(error.get()));
  }
  Registry::GetInstance().AddSession(real_session,
                                     std::make_unique<EngineSession>(session, real_session, name));
  LogLine(name + " runs on the engine");
} catch (const std::bad_alloc&) {
  std::fputs("onnx-import: out of memory while loading a model\n", stderr);
}

OrtStatus* CreateSession(const OrtEnv* environment, const char* path,
                         const OrtSessionOptions* options, OrtSession** session) noexcept {
  if (OrtStatus* status = GetRealApi().CreateSession(environment, path, options, session)) {
    return status;
  }
  AddEngineSession(*session, options, path, std::bind_front(OnnxImportLoadSession, path));
  return nullptr;
}

OrtStatus* CreateSessionFromArray(const OrtEnv* environment, const void* bytes, size_t byte_count,
                                  const OrtSessionOptions* options, OrtSession** session) noexcept {
  if (OrtStatus* status =
          GetRealApi().CreateSessionFromArray(environment, bytes, byte_count, options, session)) {
    return status;
  }
  AddEngineSession(*session, options, "a model in memory",
                   std::bind_front(OnnxImportLoadSessionFromBytes, bytes, byte_count));
  return nullptr;
}

void ReleaseSession(OrtSession* session) noexcept {
  Registry::GetInstance().RemoveSession(session);
  GetRealApi().ReleaseSession(session);
}

OrtStatus* Run(OrtSession* session, const OrtRunOptions* options, const char* const* input_names,
               const OrtValue* const* inputs, size_t input_count, const char* const* output_names,
               size_t output_count, OrtValue** outputs) noexcept try {
  const EngineSession* engine = Registry::GetInstance().FindSession(session);
  if (engine != nullptr &&
      engine->TryRun({input_names, input_count}, inputs, {output_names, output_count}, outputs)) {
    return nullptr;
  }
  return GetRealApi().Run(session, options, input_names, inputs, input_count, output_names,
                          output_count, outputs);
} catch (const std::bad_alloc&) {
  return GetRealApi().CreateStatus(ORT_FAIL, "out of memory");
}

// A newer release appends functions, which must be forwarded although these headers lack them.
struct FunctionTable {
  OrtApi api;
  void* newer_functions[1024];
};

FunctionTable MakeFunctionTable() {
  const std::span<const std::byte> real = GetRealLibrary().table_bytes;
  FunctionTable table{};
  std::memcpy(&table, real.data(), std::min(real.size(), sizeof(table)));
  OrtApi& api = table.api;
  api.SetIntraOpNumThreads = SetIntraOpNumThreads;
  api.AddInitializer = ReplaceWeights<&OrtApi::AddInitializer>;
  api.AddExternalInitializers = ReplaceWeights<&OrtApi::AddExternalInitializers>;
  api.AddExternalInitializersFromFilesInMemory =
      ReplaceWeights<&OrtApi::AddExternalInitializersFromFilesInMemory>;
  api.CloneSessionOptions = CloneSessionOptions;
  api.ReleaseSessionOptions = ReleaseSessionOptions;
  api.CreateSession = CreateSession;
  api.CreateSessionFromArray = CreateSessionFromArray;
  api.ReleaseSession = ReleaseSession;
  api.Run = Run;
  return table;
}

const OrtApi* GetApi(uint32_t version) noexcept {
  const RealLibrary& real = GetRealLibrary();
  if (real.api == nullptr || real.base->GetApi(version) == nullptr) return nullptr;
  static const FunctionTable table = MakeFunctionTable();
  return &table.api;
}

const char* GetVersionString() noexcept {
  const RealLibrary& real = GetRealLibrary();
  return real.api == nullptr ? "unknown" : real.base->GetVersionString();
}

}  // namespace
}  // namespace onnx_import::ort

extern "C" {

[[gnu::visibility("default")]] const OrtApiBase* OrtGetApiBase() noexcept {
  static constexpr OrtApiBase kBase{onnx_import::ort::GetApi, onnx_import::ort::GetVersionString};
  return &kBase;
}

// The Java binding imports it. Its caller has an OrtSessionOptions, so the real library is loaded.
// NOLINTNEXTLINE(readability-identifier-naming)
[[gnu::visibility("default")]] OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(
    OrtSessionOptions* options, int use_arena) noexcept {
  void* function = dlsym(onnx_import::ort::GetRealLibrary().handle, __func__);
  return reinterpret_cast<OrtStatus* (*)(OrtSessionOptions*, int)>(function)(options, use_arena);
}

}  // extern "C"
