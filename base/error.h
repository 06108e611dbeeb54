// The exception that every layer throws. The public API converts it to a returned value.
#pragma once

#include <cstdint>
#include <format>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"

namespace oi {

enum class ErrorCode : uint8_t {
  kInvalidInput,   // A model, file, expression or tensor violates its specification.
  kInvalidOption,  // An import setting is malformed, missing, or contradicts the model.
  kUnsupported,    // The model is valid, but cannot be imported or emitted exactly.
  kLimitExceeded,  // A field of `Limits` is exceeded.
  kCheckFailed,    // A run-time check of the model failed, such as an index out of range.
  kFileSystem,     // A file cannot be read or written.
  kFileConflict,   // Writing would overwrite a file that the user owns or has edited.
  kOutOfMemory,
  kInternal,
};

enum class ContextKind : uint8_t {
  kFile,
  kNode,
  kInput,
  kOutput,
  kTensor,
  kFunction,
  kPosition,  // In a source text, as "LINE:COLUMN".
  kField,     // A path in a JSON document.
  kDocument,  // The index of a document in a scoring call.
  kOther,
};

// One element of a diagnostic's location.
struct ErrorContext {
  ContextKind kind = ContextKind::kOther;
  std::string name = {};   // Unescaped.
  std::string label = {};  // The escaped prefix of the message. Empty if the cause names it.
};

// A value for an import setting, such as {"dims", "sequence", "128"}.
struct Setting {
  std::string key;         // One of the keys in base/settings.cc.
  std::string name = {};   // The unescaped entry name, if the setting is a map.
  std::string value = {};  // An example in command-line syntax, if there is one.
};

// A suggested fix. The message shows `action`, followed by `settings`.
struct Fix {
  std::string action;  // "set it with"
  std::vector<Setting> settings = {};
};

struct Diagnostic {
  ErrorCode code = ErrorCode::kInvalidInput;
  std::vector<ErrorContext> context = {};  // Outermost first.
  std::string cause = {};
  std::vector<Fix> fixes = {};  // Alternatives.
};

// One or more diagnostics:
//
//   throw MakeError(ErrorCode::kInvalidOption, "axis {} has an unknown size", axis)
//       .AddFix("set it with", {"dims", dimension, "128"})
//       .AddContext(ContextKind::kInput, input.name);
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& cause, ErrorCode code = ErrorCode::kInvalidInput);
  explicit Error(std::vector<std::string> causes, ErrorCode code = ErrorCode::kInvalidInput);
  // Requires at least one diagnostic.
  explicit Error(std::vector<Diagnostic> details);

  const std::vector<Diagnostic>& details() const { return details_; }
  // The code of the first diagnostic.
  ErrorCode code() const { return details_.front().code; }
  // One line for each diagnostic, with the location, the cause and the fixes.
  std::vector<std::string> diagnostics() const;

  // Each of the following returns a copy of this error in which every diagnostic is extended.

  // Prepends `context`, unless it repeats the outermost file.
  [[nodiscard]] Error AddContext(const ErrorContext& context) const;
  // Prepends a context with the standard label, such as `input "x"`.
  [[nodiscard]] Error AddContext(ContextKind kind, std::string_view name) const;
  // Prepends a context of the kind kOther. `label` must be escaped.
  [[nodiscard]] Error AddContext(std::string_view label) const;
  // Prepends a context without a label, for an entity that the cause already names.
  [[nodiscard]] Error AddSubject(ContextKind kind, std::string_view name) const;

  [[nodiscard]] Error AddFix(const Fix& fix) const;
  [[nodiscard]] Error AddFix(std::string action, Setting setting) const;

 private:
  std::vector<Diagnostic> details_;
};

// Out of line, so that callers do not instantiate std::vformat.
Error MakeFormattedError(ErrorCode code, std::string_view format, std::format_args arguments);
[[noreturn]] void ThrowFormattedError(ErrorCode code, std::string_view format,
                                      std::format_args arguments);

template <typename... Args>
[[nodiscard]] Error MakeError(ErrorCode code, std::format_string<const Args&...> format,
                              const Args&... arguments) {
  return MakeFormattedError(code, format.get(), std::make_format_args(arguments...));
}

template <typename... Args>
[[noreturn]] void ThrowError(ErrorCode code, std::format_string<const Args&...> format,
                             const Args&... arguments) {
  ThrowFormattedError(code, format.get(), std::make_format_args(arguments...));
}

template <typename... Args>
[[noreturn]] void ThrowInvalidInput(std::format_string<const Args&...> format,
                                    const Args&... arguments) {
  ThrowError(ErrorCode::kInvalidInput, format, arguments...);
}

template <typename... Args>
[[noreturn]] void ThrowUnsupported(std::format_string<const Args&...> format,
                                   const Args&... arguments) {
  ThrowError(ErrorCode::kUnsupported, format, arguments...);
}

}  // namespace oi
