#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "onnx_import/c_api.h"
#include "real_library.h"

namespace onnx_import::ort {

// The engine's counterpart of an OrtSession. Thread-safe.
class EngineSession {
 public:
  // Takes ownership of `session`. `real_session` has the same model, whose `name` is for the log.
  EngineSession(OnnxImportSession* session, const OrtSession* real_session, std::string name);

  // Has the arguments of OrtApi::Run. Returns false if the real library must answer the call, which
  // includes every invalid call. The pointers in `outputs` are then unchanged.
  bool TryRun(std::span<const char* const> input_names, const OrtValue* const* inputs,
              std::span<const char* const> output_names, OrtValue** outputs) const;

 private:
  struct Port {
    const char* name;
    bool is_supported;  // Whether it is a tensor with the same memory layout in both libraries.
  };

  class TensorList;

  // Returns the index in `ports` of the supported port `name`, or ports.size().
  static size_t FindPort(std::span<const Port> ports, const char* name, size_t likely_index);

  bool RunAndCopy(const TensorList& inputs, std::span<const char* const> output_names,
                  OrtValue** outputs) const;

  // Whether the model compiles so many plans that the real library is faster.
  bool CompilesTooOften() const;

  const RealLibrary& real_ = GetRealLibrary();
  std::unique_ptr<OnnxImportSession, decltype(&OnnxImportFreeSession)> session_;
  std::string name_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  mutable std::atomic<bool> has_logged_fallback_ = false;
};

}  // namespace onnx_import::ort
