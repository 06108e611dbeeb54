// Moves a Vespa application off ONNX Runtime, wherever that keeps its scores and is faster.
//
//   Result<Migration> migration = Migrate("app", {.output = "migrated"});
//   if (migration) std::cout << migration->FormatText();
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "onnx_import/options.h"
#include "onnx_import/result.h"

namespace onnx_import {

struct MigrationOptions {
  // The directory of the migrated copy. If it is empty, nothing is written.
  std::filesystem::path output = {};
  // The path of onnx-import.jar. Defaults to the application's own, or else to the one that was
  // built or installed with this library.
  std::filesystem::path bundle = {};
  bool force = false;  // Replaces files in `output` that an earlier migration did not write.
  Limits limits = {};
};

enum class Route : uint8_t {
  kUnchanged,
  kExpressions,  // A generated rank profile computes it.
  kBundle,       // The engine runs it in the container.
};

// A reference to a model, an embedder, an unused `onnx-model`, or an earlier import.
struct MigratedUse {
  std::string location;  // `schemas/doc.sd:12`, in the original application.
  std::string owner;     // The rank profile, or the id of the embedder.
  std::string use;       // `onnx(ranker).score`, or the type of the embedder.
  Route route = Route::kUnchanged;
  std::optional<double> speedup = {};  // The estimate for `route`, against ONNX Runtime.
  std::string reason = {};
};

struct ONNX_IMPORT_EXPORT Migration {
  std::string FormatText() const;  // A table of `uses`.
  std::string FormatJson() const;

  std::vector<MigratedUse> uses;
  std::vector<std::string> changed_files;  // Added, edited or removed. Relative to the package.
  std::string diff;                        // A unified diff, without the contents of weights.
};

// Never changes `application`. Writes nothing if it fails. A model that cannot be imported is not
// an error: its use stays unchanged.
ONNX_IMPORT_EXPORT Result<Migration> Migrate(const std::filesystem::path& application,
                                             const MigrationOptions& options = {});

}  // namespace onnx_import
