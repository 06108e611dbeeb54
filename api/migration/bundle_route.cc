// Runs the embedders on the engine, through the container bundle.
#include <dlfcn.h>

#include <utility>

#include "api/migration/routes.h"
#include "config/migration/embedders.h"
#include "onnx_import/session.h"

namespace onnx_import {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPackagedBundle = "components/onnx-import.jar";

// The lower of the ratios for a float32 embedder in docs/vespa-serving.md, rounded.
constexpr double kEmbedderSpeedup = 1.2;

// Searches the build tree and the installation that contain this library. Returns an empty path if
// neither has the jar.
fs::path FindDefaultBundle() {
  Dl_info library{};
  if (dladdr(kPackagedBundle, &library) == 0) return {};
  const fs::path directory = fs::absolute(library.dli_fname).parent_path();
  for (const char* relative :
       {"../vespa-dist", "../share/onnx-import", "../../share/onnx-import"}) {
    const fs::path jar = directory / relative / "onnx-import.jar";
    if (fs::is_regular_file(jar)) return jar;
  }
  return {};
}

// Returns false if the package needs the jar, and there is none.
bool AddBundle(const MigrationJob& job) {
  const fs::path target = job.copy.root() / kPackagedBundle;
  if (job.options.bundle.empty() && fs::exists(target)) return true;
  const fs::path jar = job.options.bundle.empty() ? FindDefaultBundle() : job.options.bundle;
  if (jar.empty()) return false;
  if (!oi::InputFile(jar).ReadPrefix().starts_with("PK"))
    oi::ThrowFileError(jar, "expected a jar file", oi::ErrorCode::kInvalidOption);
  fs::create_directories(target.parent_path());
  fs::remove(target);
  fs::copy_file(jar, target);
  return true;
}

// Returns why the embedder stays on ONNX Runtime, or "".
std::string FindBundleBlocker(const MigrationJob& job, const oi::migration::Embedder& embedder) {
  if (!embedder.blocker.empty()) return embedder.blocker;
  // A build step may add the file later, and the bundle falls back if it rejects that model.
  if (embedder.edit && fs::exists(job.copy.root() / embedder.model_file) &&
      !embedder.model_file.empty()) {
    try {
      *Session::Load(FindPackageModel(job, embedder.model_file), {.limits = job.options.limits});
    } catch (const std::exception&) {
      return DescribeCurrentRejection();
    }
  }
  if (AddBundle(job)) return "";
  return "onnx-import.jar was not found; build it with scripts/build-vespa, or set its path";
}

}  // namespace

void MigrateToBundle(MigrationJob& job) {
  const fs::path services = job.copy.root() / "services.xml";
  if (!fs::exists(services)) return;
  std::vector<oi::migration::TextEdit> edits;
  for (const oi::migration::Embedder& embedder : oi::migration::FindEmbedders(
           oi::schema::SourceRange::FromFile("services.xml", oi::ReadFile(services)))) {
    MigratedUse& use =
        job.uses.emplace_back(embedder.range.FormatLocation(), embedder.id, embedder.type);
    use.reason = FindBundleBlocker(job, embedder);
    if (!use.reason.empty()) continue;
    use.route = Route::kBundle;
    use.speedup = kEmbedderSpeedup;
    use.reason = embedder.edit ? "the engine runs it in the container" : "already migrated";
    if (embedder.edit) edits.push_back(*embedder.edit);
  }
  job.edited_files.merge(oi::migration::ApplyEdits(std::move(edits)));
}

}  // namespace onnx_import
