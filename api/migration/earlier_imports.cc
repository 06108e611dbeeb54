// Keeps the generated profiles of a package up to date with its model files.
#include <set>
#include <utility>

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/migration/routes.h"
#include "api/package/import_record.h"
#include "config/migration/model_uses.h"

namespace onnx_import {
namespace {

void ReportUnusedModels(MigrationJob& job, const std::set<std::string>& compiled_files) {
  const auto package = oi::schema::ApplicationPackage::Read(job.copy.root());
  std::set<std::string> used_locations;
  for (const oi::migration::ModelUse& use :
       oi::migration::FindModelUses(package, job.copy.root())) {
    if (use.model.range.file) used_locations.insert(use.model.range.FormatLocation());
  }
  const auto report = [&](const std::vector<oi::schema::OnnxModel>& models, const auto& owner) {
    for (const oi::schema::OnnxModel& model : models) {
      const std::string location = model.range.FormatLocation();
      if (used_locations.contains(location) || compiled_files.contains(model.file)) continue;
      job.uses.push_back({location,
                          owner.name,
                          "onnx-model " + model.name,
                          Route::kUnchanged,
                          {},
                          "no rank profile uses it"});
    }
  };
  for (const oi::schema::Schema& schema : package.schemas()) {
    report(schema.onnx_models, schema);
    for (const oi::schema::RankProfile& profile : schema.profiles)
      report(profile.onnx_models, profile);
  }
}

}  // namespace

void UpdateGeneratedProfiles(MigrationJob& job) {
  const std::filesystem::path& root = job.copy.root();
  std::set<std::string> compiled_files;
  for (const oi::RecordedImport& import : oi::FindRecordedImports(root, oi::Dialect::kProfile)) {
    const std::optional<RecordedFile> recorded = FindRecordedFile(import.record);
    if (!recorded || !oi::IsSafeRelativePath(recorded->path) || !exists(root / recorded->path))
      continue;
    compiled_files.insert(recorded->path);
    const std::string name = import.path.stem();
    const ModelFile file = *ModelFile::Read(root / recorded->path, job.options.limits);
    const bool is_current =
        StateAccess::GetState(file).DescribeSource().checksum == recorded->checksum;
    if (!is_current) {
      *file.Write(Format::kProfile, root, {.name = name},
                  {.schema = import.schema, .force = job.options.force});
    }
    job.uses.push_back(
        {FormatPath(import.path.lexically_relative(root)) + ":1",
         name,
         recorded->path,
         Route::kExpressions,
         {},
         is_current ? "already migrated" : "the model changed, and was imported again"});
  }
  ReportUnusedModels(job, compiled_files);
}

}  // namespace onnx_import
