// Reads a model file, and converts it to a Model with the ONNX importer or the expression parser.
#include "onnx_import/model_file.h"

#include "api/columns.h"
#include "api/exceptions.h"
#include "api/inspection/type_names.h"
#include "api/inspection/variables.h"
#include "api/internal_state.h"
#include "api/manifest_options.h"
#include "api/output_aliases.h"
#include "api/package/bound_sizes.h"
#include "api/tensors/tensors.h"
#include "base/error.h"
#include "base/files.h"
#include "config/manifest.h"
#include "expression/parser.h"
#include "importer/map_inputs.h"
#include "importer/model_reader.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

namespace fs = std::filesystem;
using FileState = StateAccess::FileState;
using ElementTypes = std::map<std::string, ElementType>;

FileState ReadFromPath(const fs::path& path, const Limits& limits) {
  FileState file{path.native(), path.stem(), ToInternal(limits)};
  const oi::InputFile input(path, file.limits);
  file.path = fs::absolute(path);
  if (oi::IsManifest(input)) {
    file.content = oi::ReadManifest(path, file.limits);
  } else {
    file.content = oi::ReadModel(input, file.limits);
  }
  return file;
}

FileState ReadFromBytes(std::string_view bytes, const Limits& limits,
                        const std::optional<fs::path>& directory) {
  FileState file{"", "model", ToInternal(limits)};
  if (!oi::IsManifest(bytes)) {
    file.content = oi::ReadModelBytes(bytes, directory, file.limits);
  } else if (directory) {
    file.content = oi::ParseManifest(bytes, *directory, file.limits);
  } else {
    oi::ThrowError(
        oi::ErrorCode::kInvalidOption,
        "a manifest's constants are separate files; load it from its path, or pass its directory");
  }
  return file;
}

ElementTypes GetInputTypes(const FileState& file) {
  ElementTypes types;
  if (file.onnx() == nullptr) {
    for (const oi::ExpressionModule::Input& input :
         std::get<oi::ExpressionModule>(file.content).inputs) {
      types[input.port.name] = ToPublic(input.port.element);
    }
    return types;
  }
  for (const oi::OnnxValueInfo& input : file.onnx()->graph.inputs) {
    const std::optional<oi::MapInput> map = oi::FindMapInput(file.onnx()->graph, input);
    const auto& [name, type] = map ? map->tensor : input;
    const auto element = static_cast<ElementType>(type.element);
    if (static_cast<int>(element) == type.element && GetElementBytes(element) > 0)
      types[name] = element;
  }
  return types;
}

// Converts `tensors` to the inputs' element types, since JSON has only doubles and integers, and
// NumPy defaults to double.
std::map<std::string, oi::OnnxTensor> ConvertInputs(const Tensors& tensors,
                                                    const ElementTypes& types) {
  std::map<std::string, oi::OnnxTensor> inputs;
  for (const auto& entry : tensors) {
    const auto type = types.find(entry.first);
    inputs[entry.first] = WithErrorContext(oi::ContextKind::kInput, entry.first, [&] {
      return ToOnnx(type == types.end() ? entry.second : ConvertTensor(entry.second, type->second));
    });
  }
  return inputs;
}

oi::BindingRule MakeBindingRule(const Binding& binding) {
  if (!binding.columns.empty()) return {binding.pattern, {.columns = binding.columns}};
  return {binding.pattern, oi::ParseBinding(binding.feature)};
}

// Returns the inputs whose samples became constants of `program`.
std::vector<std::string> FindSpecializedInputs(const Options& options, const oi::Program& program) {
  Tensors samples = options.samples;
  for (const oi::Program::Input& input : program.inputs) samples.erase(input.port.name);
  std::vector<std::string> names;
  for (const auto& [name, sample] : samples) {
    if (!options.constants.contains(name)) names.push_back(name);
  }
  return names;
}

ImportedProgram ImportWithVariables(const FileState& file, const Options& options) {
  const bool has_variables = !options.scoring_only && file.onnx() != nullptr;
  oi::InferredTypes inferred;
  ImportedProgram imported{
      ImportProgram(file, options, has_variables ? &inferred : nullptr, /*for_engine=*/true)};
  if (!imported.program.inputs.empty() &&
      imported.program.inputs.back().port.transform != nullptr) {
    try {
      imported.expressible = ImportProgram(file, options);
    } catch (const oi::Error& error) {
      imported.expressible = std::unexpected(error);
    }
  }
  if (!options.scoring_only) imported.info = {file.DescribeSource(), options};
  imported.info.specialized_inputs = FindSpecializedInputs(options, imported.program);
  if (!has_variables) return imported;
  const auto format_type = [](const oi::OnnxType& type) {
    return type.kind == oi::OnnxType::Kind::kUnknown ? "" : FormatOnnxType(type);
  };
  for (const auto& [name, types] : CollectVariables(file.onnx()->graph, inferred)) {
    imported.variables.push_back({name, format_type(types.declared), format_type(types.inferred)});
  }
  return imported;
}

// Frees the file's contents before optimization and planning, to lower peak memory use.
Model ImportAndReleaseFile(FileState file, const Options& options) {
  ImportedProgram imported = ImportWithVariables(file, options);
  file.content = {};
  return MakeModel(std::move(imported), file.error_context, options, nullptr);
}

}  // namespace

oi::Limits ToInternal(const Limits& limits, oi::Limits defaults) {
  for (const auto& [name, value] : limits) defaults.Set(name, value);
  return defaults;
}

oi::ImportOptions MakeImportOptions(const FileState& file, const Options& options) {
  const ElementTypes types = GetInputTypes(file);
  oi::ImportOptions internal{.name = options.name,
                             .dims = options.dims,
                             .max_dims = options.max_dims,
                             .shapes = {options.shapes.begin(), options.shapes.end()},
                             .constants = ConvertInputs(options.constants, types),
                             .outputs = options.outputs,
                             .limits = ToInternal(options.limits, file.limits),
                             .samples = ConvertInputs(options.samples, types),
                             .per_document = options.per_document};
  if (internal.name.empty() && file.onnx() != nullptr) internal.name = file.name;
  for (const Binding& binding : options.bindings) {
    internal.bindings.push_back(MakeBindingRule(
        ResolveColumns(binding, file.onnx() != nullptr ? file.onnx()->metadata : Metadata())));
  }
  return internal;
}

ModelSource ModelFile::State::DescribeSource() const {
  if (onnx() != nullptr) return onnx_import::DescribeSource(*onnx(), path, name);
  return onnx_import::DescribeSource(std::get<oi::ExpressionModule>(content), path);
}

Options AddSizesFromPackage(const FileState& file, Options options,
                            const oi::ProfileContext& context) {
  if (file.onnx() == nullptr) return options;
  oi::ImportOptions internal = MakeImportOptions(file, options);
  AddBoundSizes(*file.onnx(), &context, internal);
  options.dims = internal.dims;
  for (const auto& [input, shape] : internal.shapes) options.shapes[input] = shape.ToVector();
  return options;
}

void ApplyOptions(const Options& options, oi::Program& program) {
  oi::ExpressionModule signature;
  for (const oi::Program::Input& input : program.inputs) signature.inputs.push_back({input.port});
  for (const oi::Program::Output& output : program.outputs)
    signature.outputs.push_back({output.port});
  const FileState file = {.content = std::move(signature)};
  oi::ImportOptions internal = MakeImportOptions(file, options);
  const std::vector<std::string> aliases = TakeOutputAliases(file, internal.outputs);
  ApplyManifestOptions(internal, program);
  RenameOutputs(aliases, program);
}

oi::Program ImportProgram(const FileState& file, const Options& options,
                          oi::InferredTypes* inferred, bool for_engine) {
  oi::ImportOptions internal = MakeImportOptions(file, options);
  internal.allow_derived_inputs = for_engine;
  const std::vector<std::string> aliases = TakeOutputAliases(file, internal.outputs);
  oi::Program program;
  if (file.onnx() != nullptr) {
    AddBoundSizes(*file.onnx(), nullptr, internal);
    program = oi::Import(*file.onnx(), internal, inferred);
  } else {
    program = oi::ParseModule(std::get<oi::ExpressionModule>(file.content), internal.limits);
    ApplyManifestOptions(internal, program);
  }
  RenameOutputs(aliases, program);
  return program;
}

Result<Model> Model::Load(const fs::path& path, const Options& options) {
  return CatchExceptions(path.native(), [&] {
    return ImportAndReleaseFile(ReadFromPath(path, options.limits), options);
  });
}

Result<Model> Model::FromBytes(std::string_view bytes, const Options& options) {
  return CatchExceptions(
      "", [&] { return ImportAndReleaseFile(ReadFromBytes(bytes, options.limits, {}), options); });
}

Result<ModelFile> ModelFile::Read(const fs::path& path, const Limits& limits) {
  return CatchExceptions(path.native(), [&] {
    return ModelFile(std::make_shared<State>(ReadFromPath(path, limits)));
  });
}

Result<ModelFile> ModelFile::FromBytes(std::string_view bytes, const Limits& limits,
                                       const std::optional<fs::path>& directory) {
  return CatchExceptions("", [&] {
    return ModelFile(std::make_shared<State>(ReadFromBytes(bytes, limits, directory)));
  });
}

Result<Model> ModelFile::Import(const Options& options) const {
  return CatchExceptions(state_->error_context, [&] {
    return MakeModel(ImportWithVariables(*state_, options), state_->error_context, options,
                     state_->cache);
  });
}

}  // namespace onnx_import
