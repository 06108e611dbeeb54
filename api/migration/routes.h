// The two routes off ONNX Runtime. Each edits the working copy, and reports on the uses it covers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/migration/package_copy.h"
#include "onnx_import/migration.h"

namespace onnx_import {

struct MigrationJob {
  const MigrationOptions& options;
  oi::migration::PackageCopy& copy;
  std::map<std::string, std::string> edited_files = {};  // The new contents, keyed by path.
  std::vector<MigratedUse> uses = {};
};

// Imports each generated profile again whose model file in the package has changed.
void UpdateGeneratedProfiles(MigrationJob& job);

// Replaces references to models by calls into generated rank profiles.
void MigrateToExpressions(MigrationJob& job);

// Adds the bundle to the embedders of services.xml.
void MigrateToBundle(MigrationJob& job);

// Returns the model file `name` of the package. Throws kUnsupported if there is none.
std::filesystem::path FindPackageModel(const MigrationJob& job, const std::string& name);

// Returns why the exception that is being handled keeps a use unchanged. Rethrows it if it is not
// caused by the model or its inputs.
std::string DescribeCurrentRejection();

}  // namespace onnx_import
