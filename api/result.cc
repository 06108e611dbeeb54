#include "onnx_import/result.h"

#include <new>
#include <stdexcept>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "api/exceptions.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/strings.h"

namespace onnx_import {
namespace {

constexpr bool HaveEqualValues(auto a, auto b) {
  return std::to_underlying(a) == std::to_underlying(b);
}
static_assert(HaveEqualValues(ErrorCode::kInternal, oi::ErrorCode::kInternal));
static_assert(HaveEqualValues(ContextKind::kOther, oi::ContextKind::kOther));
static_assert(HaveEqualValues(Interface::kPython, oi::Interface::kPython));

// Converts between the public and the internal Diagnostic, which have the same members.
template <typename To, typename From>
To ConvertDiagnostic(const From& from) {
  To to{.code = static_cast<decltype(To::code)>(from.code), .cause = from.cause};
  for (const auto& [kind, name, label] : from.context) {
    to.context.emplace_back(static_cast<decltype(to.context[0].kind)>(kind), name, label);
  }
  for (const auto& [action, settings] : from.fixes) {
    auto& fix = to.fixes.emplace_back(action);
    for (const auto& [key, name, value] : settings) fix.settings.emplace_back(key, name, value);
  }
  return to;
}

template <typename To, typename From>
std::vector<To> ConvertDiagnostics(const std::vector<From>& diagnostics) {
  std::vector<To> converted;
  for (const From& diagnostic : diagnostics) converted.push_back(ConvertDiagnostic<To>(diagnostic));
  return converted;
}

std::vector<Diagnostic> MakeDiagnostics(std::vector<std::string> causes,
                                        std::optional<size_t> document) {
  std::vector<Diagnostic> details;
  for (std::string& cause : causes) {
    details.push_back({.cause = std::move(cause)});
    if (document) details.back().context = {{ContextKind::kDocument, std::to_string(*document)}};
  }
  return details;
}

}  // namespace

void SetInterface(Interface interface) { oi::SetInterface(static_cast<oi::Interface>(interface)); }

std::string FormatDiagnostic(const Diagnostic& diagnostic, Interface interface) {
  return oi::FormatDiagnostic(ConvertDiagnostic<oi::Diagnostic>(diagnostic),
                              static_cast<oi::Interface>(interface));
}

Error::Error(std::string diagnostic, std::optional<size_t> document)
    : Error(std::vector{std::move(diagnostic)}, document) {}

Error::Error(std::vector<std::string> diagnostics, std::optional<size_t> document)
    : Error(MakeDiagnostics(std::move(diagnostics), document)) {}

Error::Error(std::vector<Diagnostic> details) : details_(std::move(details)) {
  for (const Diagnostic& diagnostic : details_) {
    diagnostics_.push_back(oi::FormatDiagnostic(ConvertDiagnostic<oi::Diagnostic>(diagnostic)));
  }
  message_ = absl::StrJoin(diagnostics_, "\n");
}

std::optional<size_t> Error::document() const {
  for (const Diagnostic& diagnostic : details_) {
    for (const ErrorContext& context : diagnostic.context) {
      size_t index = 0;
      if (context.kind == ContextKind::kDocument && absl::SimpleAtoi(context.name, &index)) {
        return index;
      }
    }
  }
  return std::nullopt;
}

Error ToPublic(const oi::Error& error) {
  return Error(ConvertDiagnostics<Diagnostic>(error.details()));
}

oi::Error ToInternal(const Error& error) {
  return oi::Error(ConvertDiagnostics<oi::Diagnostic>(error.details()));
}

oi::Error GetCurrentError() {
  constexpr const char* kOutOfMemory = "out of memory";
  try {
    throw;
  } catch (const Error& error) {
    return ToInternal(error);
  } catch (const oi::Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return oi::Error(kOutOfMemory, oi::ErrorCode::kOutOfMemory);
  } catch (const std::length_error&) {
    return oi::Error(kOutOfMemory, oi::ErrorCode::kOutOfMemory);
  } catch (const std::filesystem::filesystem_error& error) {
    return oi::Error(error.code().message(), oi::ErrorCode::kFileSystem)
        .AddContext(oi::ContextKind::kFile, error.path1().native());
  } catch (const std::exception& error) {
    return oi::Error("internal error, please report it: " + oi::Printable(error.what()),
                     oi::ErrorCode::kInternal);
  }
}

Error ConvertCurrentException(std::string_view file) {
  const oi::Error error = GetCurrentError();
  return ToPublic(file.empty() ? error : error.AddContext(oi::ContextKind::kFile, file));
}

oi::Error ReplaceDocument(const Error& error, size_t document) {
  std::vector<oi::Diagnostic> details = ToInternal(error).details();
  for (oi::Diagnostic& diagnostic : details) {
    std::erase_if(diagnostic.context, [](const oi::ErrorContext& context) {
      return context.kind == oi::ContextKind::kFile || context.kind == oi::ContextKind::kDocument;
    });
  }
  return oi::Error(std::move(details))
      .AddContext(oi::ContextKind::kDocument, std::to_string(document));
}

std::string FormatPath(const std::filesystem::path& path) { return oi::Printable(path.native()); }

}  // namespace onnx_import
