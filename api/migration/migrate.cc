// Migrate, and its report.
#include <algorithm>
#include <array>
#include <cmath>
#include <format>

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/json.h"
#include "api/migration/routes.h"
#include "base/strings.h"
#include "config/schema/package.h"

namespace onnx_import {
namespace {

namespace fs = std::filesystem;

const char* GetRouteName(Route route) {
  constexpr std::array kNames = {"unchanged", "expressions", "bundle"};
  return kNames.at(static_cast<size_t>(route));
}

void CheckIsApplication(const fs::path& application) {
  if (!fs::is_directory(application))
    oi::ThrowFileError(application, "expected the directory of an application package");
  if (fs::exists(application / "services.xml") ||
      !oi::schema::ApplicationPackage::ListSchemaNames(application).empty()) {
    return;
  }
  std::string message = "expected an application package, with services.xml or schemas/";
  for (const char* nested : {"src/main/application", "app", "application"}) {
    if (fs::exists(application / nested / "services.xml"))
      message += "; did you mean " + FormatPath(application / nested) + "?";
  }
  oi::ThrowFileError(application, message, oi::ErrorCode::kInvalidInput);
}

Migration MigratePackage(const fs::path& application, const MigrationOptions& options) {
  CheckIsApplication(application);
  ToInternal(options.limits);  // An invalid limit is an error, not the rejection of each model.
  oi::migration::PackageCopy copy(application, options.output);
  MigrationJob job{options, copy};
  UpdateGeneratedProfiles(job);
  MigrateToExpressions(job);
  MigrateToBundle(job);
  copy.SetEditedFiles(job.edited_files);

  Migration migration{std::move(job.uses), copy.FindChangedFiles()};
  migration.diff = copy.FormatDiff(migration.changed_files);
  if (!options.output.empty()) copy.Commit(options.force);
  return migration;
}

}  // namespace

fs::path FindPackageModel(const MigrationJob& job, const std::string& name) {
  if (!oi::IsSafeRelativePath(name) || !fs::is_regular_file(job.copy.root() / name))
    oi::ThrowUnsupported("the package has no file {}", oi::Quoted(name));
  return job.copy.root() / name;
}

std::string DescribeCurrentRejection() {
  using enum oi::ErrorCode;
  oi::Diagnostic diagnostic = GetCurrentError().details().front();
  if (!std::ranges::contains(
          std::array{kInvalidInput, kInvalidOption, kUnsupported, kLimitExceeded},
          diagnostic.code)) {
    throw;
  }
  // The file is in a temporary directory, and only a limit is a setting of a migration.
  std::erase_if(diagnostic.context, [](const oi::ErrorContext& context) {
    return context.kind == oi::ContextKind::kFile;
  });
  if (diagnostic.code != kLimitExceeded) diagnostic.fixes.clear();
  return oi::Error(std::vector{diagnostic}).what();
}

Result<Migration> Migrate(const fs::path& application, const MigrationOptions& options) {
  return CatchExceptions("", [&] { return MigratePackage(application, options); });
}

std::string Migration::FormatText() const {
  if (uses.empty()) return "The application uses no ONNX model.\n";
  using Row = std::array<std::string, 6>;
  std::vector<Row> rows = {{"location", "in", "use", "route", "speedup", "reason"}};
  for (const MigratedUse& use : uses) {
    rows.push_back({use.location, oi::Printable(use.owner), oi::Printable(use.use),
                    GetRouteName(use.route),
                    use.speedup ? std::format("{:.1f}x", *use.speedup) : "-", use.reason});
  }
  std::array<size_t, 5> widths = {};
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) text += std::format("{:{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

std::string Migration::FormatJson() const {
  Json json = {{"uses", Json::array()}, {"changed_files", changed_files}, {"diff", diff}};
  for (const MigratedUse& use : uses) {
    json["uses"].push_back(
        {{"location", use.location},
         {"owner", use.owner},
         {"use", use.use},
         {"route", GetRouteName(use.route)},
         {"speedup", use.speedup ? Json(std::round(*use.speedup * 10) / 10) : Json()},
         {"reason", use.reason}});
  }
  return onnx_import::FormatJson(json, 2) + "\n";
}

}  // namespace onnx_import
