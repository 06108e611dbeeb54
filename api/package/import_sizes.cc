#include "api/package/import_sizes.h"

#include <format>

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "config/application/profile_context.h"
#include "tensor/vespa_strings.h"

namespace onnx_import {

oi::AxisSources GetAxisSources(const PackageImport& request) {
  oi::AxisSources sources;
  for (const auto& [name, input] : request.source.inputs) {
    const bool has_shape = request.options.shapes.contains(name);
    for (const std::optional<std::string>& symbol : input.symbols) {
      sources[name].push_back(
          {symbol.has_value(), has_shape || (symbol && request.options.dims.contains(*symbol))});
    }
  }
  return sources;
}

Model ImportForPackage(const ModelFile& file, const PackageImport& request) {
  if (request.dialect != oi::Dialect::kProfile ||
      oi::schema::ApplicationPackage::ListSchemaNames(request.application).empty()) {
    return *file.Import(request.options);
  }
  const std::string& name =
      request.options.name.empty() ? request.source.default_name : request.options.name;
  const Options options = AddSizesFromPackage(
      StateAccess::GetState(file), request.options,
      oi::ProfileContext::Read(request.application,
                               {request.write_options.schema, oi::SanitizeIdentifier(name),
                                request.write_options.inherits}));
  try {
    return *file.Import(options);
  } catch (const std::exception&) {
    oi::Error error = GetCurrentError();
    for (const auto& [symbol, size] : options.dims) {
      if (request.options.dims.contains(symbol)) continue;
      error = error.AddFix(
          std::format("replace the size {}, which the bound features imply, with", size),
          {"dims", symbol, "N"});
    }
    throw oi::Error(error.details());
  }
}

}  // namespace onnx_import
