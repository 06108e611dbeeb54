#pragma once

#include <cstdint>
#include <format>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "onnx_import/c_api.h"

namespace oi::vespa {

// The JNI layer converts this to Java's EngineException.
struct Failure : std::runtime_error {
  Failure(OnnxImportErrorCode code, const std::string& message, int64_t document = -1)
      : std::runtime_error(message), code(code), document(document) {}

  OnnxImportErrorCode code;
  int64_t document;  // The index of the document that was rejected, or -1.
};

template <typename... Arguments>
[[noreturn]] void ThrowInvalidInput(std::format_string<Arguments...> format,
                                    Arguments&&... arguments) {
  throw Failure(kOnnxImportInvalidInput,
                std::format(format, std::forward<Arguments>(arguments)...));
}

template <typename... Arguments>
[[noreturn]] void ThrowInvalidConfig(std::format_string<Arguments...> format,
                                     Arguments&&... arguments) {
  throw Failure(kOnnxImportInvalidOption,
                std::format(format, std::forward<Arguments>(arguments)...));
}

// Calls `action`, and prefixes the message of a Failure with `kind` and `name`.
template <typename Action>
decltype(auto) WithContext(const char* kind, std::string_view name, Action action) {
  try {
    return action();
  } catch (const Failure& failure) {
    throw Failure(failure.code, std::format("{} {:?}: {}", kind, name, failure.what()),
                  failure.document);
  }
}

}  // namespace oi::vespa
