// Converts the exceptions of the internal layers to public Error values.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "onnx_import/result.h"

namespace onnx_import {

Error ToPublic(const oi::Error& error);
oi::Error ToInternal(const Error& error);

// Converts the exception that is being handled.
oi::Error GetCurrentError();

// Converts the exception that is being handled. `file` is the unescaped path of its context, if
// any.
Error ConvertCurrentException(std::string_view file);

// Attributes an error from a call that scored only `document` to that document.
oi::Error ReplaceDocument(const Error& error, size_t document);

// Escapes `path` for a message.
std::string FormatPath(const std::filesystem::path& path);

// Returns the result of `action()`, or its exception as an Error in the context of `file`.
template <typename Action, typename Value = std::invoke_result_t<Action>>
std::conditional_t<std::is_void_v<Value>, Status, Result<Value>> CatchExceptions(
    std::string_view file, Action action) {
  try {
    if constexpr (std::is_void_v<Value>) {
      action();
      return {};
    } else {
      return action();
    }
  } catch (const std::exception&) {
    return ConvertCurrentException(file);
  }
}

// Returns `action()`. Rethrows its exception in the context of the entity `name`.
template <typename Action>
auto WithErrorContext(oi::ContextKind kind, std::string_view name, Action action) {
  try {
    return action();
  } catch (const std::exception&) {
    throw GetCurrentError().AddContext(kind, name);
  }
}

// Like the above, for an oi::ErrorContext or an escaped label.
template <typename Action, typename Context = oi::ErrorContext>
auto WithErrorContext(const Context& context, Action action) {
  try {
    return action();
  } catch (const std::exception&) {
    throw GetCurrentError().AddContext(context);
  }
}

}  // namespace onnx_import
