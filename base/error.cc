#include "base/error.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "base/settings.h"
#include "base/strings.h"

namespace oi {
namespace {

std::vector<Diagnostic> MakeDiagnostics(std::vector<std::string> causes, ErrorCode code) {
  std::vector<Diagnostic> details;
  for (std::string& cause : causes) details.push_back({.code = code, .cause = std::move(cause)});
  return details;
}

std::vector<std::string> FormatDiagnostics(const std::vector<Diagnostic>& details) {
  std::vector<std::string> lines;
  for (const Diagnostic& diagnostic : details) lines.push_back(FormatDiagnostic(diagnostic));
  return lines;
}

std::string FormatContextLabel(ContextKind kind, std::string_view name) {
  switch (kind) {
    case ContextKind::kNode:
      return "node " + Quoted(name);
    case ContextKind::kInput:
      return "input " + Quoted(name);
    case ContextKind::kOutput:
      return "output " + Quoted(name);
    case ContextKind::kTensor:
      return "tensor " + Quoted(name);
    case ContextKind::kFunction:
      return "function " + Quoted(name);
    case ContextKind::kDocument:
      return "document " + Printable(name);
    case ContextKind::kFile:
    case ContextKind::kPosition:
    case ContextKind::kField:
    case ContextKind::kOther:
      return Printable(name);
  }
  std::unreachable();
}

}  // namespace

Error::Error(const std::string& cause, ErrorCode code) : Error(MakeDiagnostics({cause}, code)) {}

Error::Error(std::vector<std::string> causes, ErrorCode code)
    : Error(MakeDiagnostics(std::move(causes), code)) {}

Error::Error(std::vector<Diagnostic> details)
    : std::runtime_error(absl::StrJoin(FormatDiagnostics(details), "\n")),
      details_(std::move(details)) {}

std::vector<std::string> Error::diagnostics() const { return FormatDiagnostics(details_); }

Error Error::AddContext(const ErrorContext& context) const {
  std::vector<Diagnostic> details = details_;
  for (Diagnostic& diagnostic : details) {
    const bool repeats_file = context.kind == ContextKind::kFile && !diagnostic.context.empty() &&
                              diagnostic.context.front().label == context.label;
    if (!repeats_file) diagnostic.context.insert(diagnostic.context.begin(), context);
  }
  return Error(std::move(details));
}

Error Error::AddContext(ContextKind kind, std::string_view name) const {
  return AddContext(ErrorContext{kind, std::string(name), FormatContextLabel(kind, name)});
}

Error Error::AddContext(std::string_view label) const {
  return AddContext(ErrorContext{ContextKind::kOther, std::string(label), std::string(label)});
}

Error Error::AddSubject(ContextKind kind, std::string_view name) const {
  return AddContext(ErrorContext{kind, std::string(name)});
}

Error Error::AddFix(const Fix& fix) const {
  std::vector<Diagnostic> details = details_;
  for (Diagnostic& diagnostic : details) diagnostic.fixes.push_back(fix);
  return Error(std::move(details));
}

Error Error::AddFix(std::string action, Setting setting) const {
  return AddFix(Fix{std::move(action), {std::move(setting)}});
}

Error MakeFormattedError(ErrorCode code, std::string_view format, std::format_args arguments) {
  return Error(std::vformat(format, arguments), code);
}

void ThrowFormattedError(ErrorCode code, std::string_view format, std::format_args arguments) {
  throw MakeFormattedError(code, format, arguments);
}

}  // namespace oi
