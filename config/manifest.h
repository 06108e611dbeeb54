// Serializes a module as `manifest.json` and constant files. docs/manifest.md describes the format.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/atomic_file_set.h"
#include "expression/expression_module.h"

namespace oi {

inline constexpr int kManifestVersion = 1;

// A model value with its formatted types, such as `tensor(float)[batch,4]`. Either may be empty.
struct ManifestVariable {
  std::string name;
  std::string declared;
  std::string inferred;
};

// Returns the contents of manifest.json as WriteManifest would write it, except for the constant
// files' checksums.
std::string FormatManifest(const ExpressionModule& module, const FileSetOptions& options = {},
                           const std::vector<ManifestVariable>& variables = {});

// Writes `directory`/manifest.json and `directory`/constants/.
WriteResult WriteManifest(const ExpressionModule& module, const Path& directory,
                          const FileSetOptions& options = {},
                          const std::vector<ManifestVariable>& variables = {});

// Whether the file starts like JSON and contains "format_version", which no model file does.
bool IsManifest(std::string_view bytes);
bool IsManifest(const InputFile& file);

// Also reads the constant files inside `directory`. Does not parse the expressions.
ExpressionModule ParseManifest(std::string_view text, const Path& directory,
                               const Limits& limits = {});

// Like ParseManifest, for a file. Each error is prefixed with `path`.
ExpressionModule ReadManifest(const Path& path, const Limits& limits = {});

}  // namespace oi
