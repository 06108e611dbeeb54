#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/error.h"

namespace oi {

// Collects the errors of one lowering of a model, so that they can all be reported together.
class DiagnosticList {
 public:
  // Appends the diagnostics of `error` that are not already in the list.
  void AddError(const Error& error);

  bool empty() const { return diagnostics_.empty(); }

  // Returns one Error with all diagnostics in order.
  Error ToError() const { return Error(diagnostics_); }

 private:
  std::vector<Diagnostic> diagnostics_;
  std::set<std::string> seen_;
};

}  // namespace oi
