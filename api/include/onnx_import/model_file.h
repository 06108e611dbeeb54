#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx_import/model.h"

namespace onnx_import {

// A report on a model's inputs, outputs and costs. It is partial if the import fails.
struct Inspection {
  std::string text;
  std::string json;                   // The report as JSON, including every node and variable.
  std::vector<std::string> blockers;  // The diagnostics of a failed import.
};

// A rank profile or `.model` that an import wrote into an application package.
struct PackagedModel {
  std::filesystem::path application;
  std::filesystem::path definition;  // The profile or `.model` file.
  std::string name;
  std::string schema;            // Empty for a `.model`.
  std::filesystem::path source;  // The imported file, or empty for a model from memory.
};

// Omits what version 0.1 wrote, which has no record of its import.
ONNX_IMPORT_EXPORT Result<std::vector<PackagedModel>> ListPackagedModels(
    const std::filesystem::path& application);

struct PackageContents {
  Model model;      // Scores with the expressions and constants of the package's files.
  Options options;  // The settings with which the model was imported.
};

// A model that has been read but not imported, for inspection or repeated import. Immutable, cheap
// to copy, and thread-safe.
class ONNX_IMPORT_EXPORT ModelFile {
 public:
  static Result<ModelFile> Read(const std::filesystem::path& path, const Limits& limits = {});

  // External data and a manifest's constants are read from inside `directory`.
  static Result<ModelFile> FromBytes(std::string_view bytes, const Limits& limits = {},
                                     const std::optional<std::filesystem::path>& directory = {});

  // Models imported from one file, such as for several sequence lengths, share packed weights.
  Result<Model> Import(const Options& options = {}) const;

  // Like Import followed by Model::Write, but the settings that an application package records for
  // the model already apply to the import, so `options` needs only those that change.
  Result<WriteResult> Write(Format format, const std::filesystem::path& path,
                            const Options& options = {},
                            const WriteOptions& write_options = {}) const;

  // Parses what the package contains for `packaged`, whose ONNX model this is. `options` supplies
  // constants that are too large to be recorded.
  Result<PackageContents> ReadPackaged(const PackagedModel& packaged,
                                       const Options& options = {}) const;

  // Reads the `input_K.pb` files of `directory`, in ONNX's test layout. Matches tensors to inputs
  // by name if all are named, and otherwise by the index K.
  Result<Tensors> ReadInputs(const std::filesystem::path& directory) const;

  Result<Inspection> Inspect(const Options& options = {}) const;

  // Lists the model's operators and types in ONNX Runtime's required-operators format. Types that
  // the file does not declare are inferred by an import with `options`.
  Result<std::string> ListRequiredOperators(const Options& options = {}) const;

 private:
  friend struct StateAccess;
  struct State;
  explicit ModelFile(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace onnx_import
