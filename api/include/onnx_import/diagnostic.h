// The structured form of an error message.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#define ONNX_IMPORT_EXPORT __attribute__((visibility("default")))

namespace onnx_import {

enum class ErrorCode : uint8_t {
  kInvalidInput,   // A model, file, expression or tensor violates its specification.
  kInvalidOption,  // A setting is malformed, missing, or contradicts the model.
  kUnsupported,    // The model is valid, but cannot be imported or emitted exactly.
  kLimitExceeded,  // A resource limit is exceeded.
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

// A value for a field of Options or WriteOptions, such as {"dims", "sequence", "128"}.
struct Setting {
  std::string key;
  std::string name = {};   // The unescaped entry name, if the field is a map.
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

// Determines how a message shows a Setting: as `Options::dims = {{"sequence", 128}}`,
// `--dim sequence=128` or `dims={"sequence": 128}`.
enum class Interface : uint8_t { kCpp, kCommandLine, kPython };

// Sets the interface of all later messages in the process. A front end calls it once, at startup.
// The default is kCpp.
ONNX_IMPORT_EXPORT void SetInterface(Interface interface);

// Returns the line that Error::diagnostics() has for `diagnostic` under `interface`.
ONNX_IMPORT_EXPORT std::string FormatDiagnostic(const Diagnostic& diagnostic, Interface interface);

}  // namespace onnx_import
