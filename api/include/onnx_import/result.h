// Error reporting. The library never prints or aborts, and throws only when the caller accesses the
// value of a failed Result.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "onnx_import/diagnostic.h"

namespace onnx_import {

class ONNX_IMPORT_EXPORT Error : public std::exception {
 public:
  explicit Error(std::string diagnostic, std::optional<size_t> document = {});
  explicit Error(std::vector<std::string> diagnostics, std::optional<size_t> document = {});
  // Requires at least one diagnostic.
  explicit Error(std::vector<Diagnostic> details);

  // The code, location, cause and fixes of each diagnostic.
  const std::vector<Diagnostic>& details() const { return details_; }

  // The code of the first diagnostic.
  ErrorCode code() const { return details_.empty() ? ErrorCode::kInternal : details_[0].code; }

  // Each is one line with the location, the cause and the fix. Control characters are escaped.
  const std::vector<std::string>& diagnostics() const { return diagnostics_; }

  // The diagnostics, separated by newlines.
  const char* what() const noexcept override { return message_.c_str(); }

  // The zero-based index of the first document that a scoring call rejected, if any.
  std::optional<size_t> document() const;

  // Inlined, so that the C++ runtime that catches the exception also throws it: the library may
  // contain a private copy of the runtime.
  [[noreturn, gnu::always_inline]] void Throw() const {
#ifdef __cpp_exceptions
    throw *this;
#else
    std::abort();
#endif
  }

 private:
  std::vector<Diagnostic> details_;
  std::vector<std::string> diagnostics_;
  std::string message_;
};

// Success, or an Error.
class [[nodiscard]] Status {
 public:
  Status() = default;
  // NOLINTNEXTLINE(*-explicit-*)
  Status(Error error) : error_(std::make_unique<Error>(std::move(error))) {}

  bool ok() const { return error_ == nullptr; }
  explicit operator bool() const { return ok(); }

  // Requires !ok().
  const Error& error() const { return *error_; }

  void ThrowIfError() const {
    if (!ok()) error_->Throw();
  }

 private:
  std::unique_ptr<Error> error_;
};

// A value, or an Error. Accessing the value of a failed Result throws its Error.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::move(value)) {}      // NOLINT(*-explicit-*)
  Result(Error error) : state_(std::move(error)) {}  // NOLINT(*-explicit-*)

  bool ok() const { return std::holds_alternative<T>(state_); }
  explicit operator bool() const { return ok(); }

  // Requires !ok().
  const Error& error() const { return std::get<Error>(state_); }

  const T& value() const& {
    if (!ok()) error().Throw();
    return std::get<T>(state_);
  }
  T& value() & { return const_cast<T&>(std::as_const(*this).value()); }
  T value() && { return std::move(value()); }

  const T& operator*() const& { return value(); }
  T& operator*() & { return value(); }
  T operator*() && { return std::move(value()); }
  const T* operator->() const { return &value(); }
  T* operator->() { return &value(); }

 private:
  std::variant<T, Error> state_;
};

}  // namespace onnx_import
