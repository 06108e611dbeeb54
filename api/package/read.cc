// Lists and parses the models of an application package.
#include <algorithm>
#include <utility>

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/package/import_record.h"
#include "api/package/import_sizes.h"
#include "base/files.h"
#include "config/application/definition_reader.h"
#include "config/application/fitted_profile.h"
#include "expression/parser.h"

namespace onnx_import {
namespace {

// Returns what an import would write now. It relates the written functions to the model's ports.
oi::ExpressionModule EmitForPackage(const oi::Program& program, const PackageImport& request) {
  if (request.dialect == oi::Dialect::kModel) return oi::EmitModule(program, request.dialect);
  const oi::ProfileContext context = oi::ProfileContext::Read(
      request.application,
      {request.write_options.schema, program.name, request.write_options.inherits});
  return oi::FitProfile(program, context, GetAxisSources(request)).code.module;
}

}  // namespace

Result<std::vector<PackagedModel>> ListPackagedModels(const std::filesystem::path& application) {
  return CatchExceptions("", [&] {
    if (!std::filesystem::is_directory(application))
      oi::ThrowFileError(application, "no such directory");
    std::vector<PackagedModel> models;
    for (const oi::Dialect dialect : {oi::Dialect::kProfile, oi::Dialect::kModel}) {
      for (const oi::RecordedImport& recorded : oi::FindRecordedImports(application, dialect)) {
        if (auto model = DescribeImport(application, recorded)) models.push_back(*std::move(model));
      }
    }
    return models;
  });
}

Result<PackageContents> ModelFile::ReadPackaged(const PackagedModel& packaged,
                                                const Options& options) const {
  return CatchExceptions(packaged.definition.native(), [&] {
    PackageImport request = {state_->DescribeSource(),
                             options,
                             {},
                             packaged.schema.empty() ? oi::Dialect::kModel : oi::Dialect::kProfile,
                             packaged.application};
    request.options.name = packaged.name;
    const std::vector imports = oi::FindRecordedImports(request.application, request.dialect);
    const auto recorded =
        std::ranges::find(imports, packaged.definition, &oi::RecordedImport::path);
    if (recorded == imports.end() || !DescribeImport(request.application, *recorded))
      oi::ThrowInvalidInput("the file has no record of an import");
    ApplyRecordedSettings(request, *recorded);

    const Model imported = ImportForPackage(*this, request);
    const oi::Program& program = StateAccess::GetState(imported).GetEmittableProgram();
    const oi::Limits& limits = program.graph.limits();
    const oi::ExpressionModule written =
        oi::ReadDefinition(request.application, packaged.definition, request.dialect,
                           EmitForPackage(program, request), limits);
    return PackageContents{MakeModel({oi::ParseModule(written, limits, /*checks_types=*/false)},
                                     packaged.definition.native(), {.simd = options.simd}, nullptr),
                           StateAccess::GetState(imported).info.options};
  });
}

}  // namespace onnx_import
