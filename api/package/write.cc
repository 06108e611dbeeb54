// Model::Write and ModelFile::Write.
#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "api/columns.h"
#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/package/import_record.h"
#include "api/package/import_sizes.h"
#include "api/settings.h"
#include "base/error.h"
#include "base/settings.h"
#include "config/application.h"
#include "config/codegen.h"
#include "expression/rewrites.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

namespace fs = std::filesystem;

bool IsPackageFormat(Format format) {
  return format == Format::kProfile || format == Format::kModel;
}

PackageImport MakePackageImport(const ImportInfo& info, Format format, const fs::path& application,
                                const WriteOptions& write_options) {
  PackageImport request = {info.source, info.options, write_options,
                           format == Format::kModel ? oi::Dialect::kModel : oi::Dialect::kProfile,
                           application};
  ReuseRecordedSettings(request);
  return request;
}

// Returns the reused settings in the syntax of the user's interface: `--dim, --bind`.
std::string FormatReusedSettings(const PackageImport& request) {
  std::vector<std::string> settings;
  const Json reused = EncodeSettings(request.reused);
  for (const auto& setting : reused.items()) settings.push_back(oi::FormatSetting({setting.key()}));
  return absl::StrJoin(settings, ", ");
}

// Returns `apply()`. Its errors may be caused by a setting that the user did not pass.
template <typename Action>
auto ApplyReusedSettings(const PackageImport& request, Action apply) {
  try {
    return apply();
  } catch (const std::exception&) {
    const oi::Error error = GetCurrentError();
    const std::string settings = FormatReusedSettings(request);
    if (settings.empty() || error.code() != oi::ErrorCode::kInvalidOption) throw;
    throw error.AddFix(std::format("ignore the settings that {} records ({}) with",
                                   FormatPath(request.earlier_import), settings),
                       {"reset_settings"});
  }
}

// Applies the reused settings to a program that was imported without them.
oi::Program AdaptProgram(oi::Program program, const PackageImport& request) {
  Options options = request.reused;
  for (const auto& [name, size] : options.dims) {
    throw oi::MakeError(oi::ErrorCode::kInvalidOption,
                        "the model was loaded without the recorded size of dimension {}",
                        Quoted(name))
        .AddFix("load it with", {"dims", name, std::to_string(size)});
  }
  if (!options.bindings.empty()) options.bindings = request.options.bindings;
  std::erase_if(options.bindings, [&](const Binding& binding) {
    return request.options.constants.contains(binding.pattern);
  });
  for (Binding& binding : options.bindings)
    binding = ResolveColumns(binding, request.source.metadata);
  ApplyOptions(options, program);
  oi::Optimize(program);
  return program;
}

WriteResult MakeWriteResult(const oi::Deployment& deployment, const fs::path& directory) {
  WriteResult result{.summary = oi::FormatWriteSummary(deployment.written, directory),
                     .usage = deployment.usage};
  for (const std::string& file : deployment.written.files) result.files.push_back(directory / file);
  return result;
}

WriteResult WriteToPackage(const oi::Program& program, const PackageImport& request) {
  const WriteOptions& write_options = request.write_options;
  oi::DeploymentOptions options = {{write_options.force, write_options.binary_constants},
                                   MakeImportRecord(request, program)};
  options.parent = write_options.inherits;
  options.axis_sources = GetAxisSources(request);
  // Another process may have imported a model of this name since the package was read.
  if (!options.force) options.check_existing_record = std::bind_front(CheckSameModel, request);
  WriteResult result = MakeWriteResult(
      request.dialect == oi::Dialect::kModel
          ? oi::WriteModel(program, request.application, options)
          : oi::WriteProfile(program, request.application, write_options.schema, options),
      request.application);
  if (const std::string settings = FormatReusedSettings(request); !settings.empty())
    result.summary += "; reused " + settings + " of the earlier import";
  return result;
}

}  // namespace

Result<WriteResult> Model::Write(Format format, const fs::path& path,
                                 const WriteOptions& options) const {
  return CatchExceptions(state_->signature->error_context, [&] {
    const oi::Program& program = state_->GetEmittableProgram();
    if (format == Format::kJson) {
      return MakeWriteResult(
          {oi::WriteManifest(oi::EmitModule(program), path,
                             {options.force, options.binary_constants}, state_->variables)},
          path);
    }
    if (!IsPackageFormat(format)) {
      WriteText(path, *Emit(format), options.force).ThrowIfError();
      return WriteResult{{path}, "wrote " + FormatPath(path)};
    }
    const PackageImport request = MakePackageImport(state_->info, format, path, options);
    if (EncodeSettings(request.reused).empty()) return WriteToPackage(program, request);
    return WriteToPackage(
        ApplyReusedSettings(request, [&] { return AdaptProgram(program, request); }), request);
  });
}

Result<WriteResult> ModelFile::Write(Format format, const fs::path& path, const Options& options,
                                     const WriteOptions& write_options) const {
  return CatchExceptions(state_->error_context, [&] {
    if (!IsPackageFormat(format)) return *Import(options)->Write(format, path, write_options);
    const PackageImport request =
        MakePackageImport({state_->DescribeSource(), options}, format, path, write_options);
    const Model model =
        ApplyReusedSettings(request, [&] { return ImportForPackage(*this, request); });
    return WriteToPackage(StateAccess::GetState(model).GetEmittableProgram(), request);
  });
}

}  // namespace onnx_import
