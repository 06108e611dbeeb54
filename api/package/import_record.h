// The record that a profile or `.model` keeps of its import: the model file, and the settings.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "api/package/model_source.h"
#include "config/application.h"
#include "onnx_import/model_file.h"

namespace onnx_import {

// A request to add a model to an application package.
struct PackageImport {
  ModelSource source;
  Options options;
  WriteOptions write_options;
  oi::Dialect dialect = oi::Dialect::kProfile;
  std::filesystem::path application;

  // Set by ReuseRecordedSettings.
  Options reused = {};                        // The part of `options` that came from the record.
  std::filesystem::path earlier_import = {};  // The file that contains the record.
};

// Completes `request` with the settings of the model's earlier import into the package, if any.
// Throws if the model's name belongs to a different model.
void ReuseRecordedSettings(PackageImport& request);

// Like ReuseRecordedSettings, for a given import, which may be of another model.
void ApplyRecordedSettings(PackageImport& request, const oi::RecordedImport& earlier);

// Returns nullopt if `earlier` is not a valid record of an import under its own name.
std::optional<PackagedModel> DescribeImport(const std::filesystem::path& application,
                                            const oi::RecordedImport& earlier);

// Throws unless `record`, which `definition` contains, belongs to the model of `request`.
void CheckSameModel(const PackageImport& request, const std::filesystem::path& definition,
                    const oi::ImportRecord& record);

struct RecordedFile {
  std::string path;  // Relative to the package, and escaped with Printable.
  std::string checksum;
};

// Returns nullopt if `record` is invalid, or its model was in memory.
std::optional<RecordedFile> FindRecordedFile(const oi::ImportRecord& record);

oi::ImportRecord MakeImportRecord(const PackageImport& request, const oi::Program& program);

}  // namespace onnx_import
