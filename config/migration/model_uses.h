// Finds the references to ONNX models in the rank profiles of an application package.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/schema/profile_scope.h"

namespace oi::migration {

// One `onnx(...)`, `onnxModel(...)` or `onnx_vespa(...)` in the text of `profile`.
struct ModelUse {
  const schema::Schema* schema = nullptr;
  const schema::RankProfile* profile = nullptr;
  schema::SourceRange range;

  // The declaration. For `onnx("FILE")`, the one that Vespa adds, whose range has no file.
  schema::OnnxModel model;
  std::string output;  // The output's alias. Empty for the model's first output.

  // Why the reference must stay as it is, whatever the model contains. Empty if it may be replaced.
  std::string blocker;
};

// The results refer to `package`, whose files are in `root`.
std::vector<ModelUse> FindModelUses(const schema::ApplicationPackage& package, const Path& root);

// Returns the scopes in which Vespa compiles the expressions of the profile `profile_name`: its
// own, and that of each profile that inherits it.
std::vector<schema::ProfileScope> FindInheritingScopes(const schema::ApplicationPackage& package,
                                                       std::string_view schema_name,
                                                       std::string_view profile_name);

// Returns the source or the alias that `entries` give an input or output, or else Vespa's default.
std::string FindVespaName(const std::vector<schema::Property>& entries,
                          const std::string& onnx_name);

}  // namespace oi::migration
