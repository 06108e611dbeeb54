// Reads the model file and the import options, for the commands that have a MODEL argument.
#include "commands.h"
#include "onnx_import/text.h"
#include "terminal.h"

namespace onnx_import::cli {

Options ReadOptions(const Arguments& arguments) {
  Options options = arguments.options;
  for (const auto& [input, path] : arguments.constants) {
    options.constants.emplace(input, *Tensor::Read(path));
  }
  return arguments.config.empty() ? options : *options.WithConfig(arguments.config);
}

ImportRequest ReadImportRequest(const Arguments& arguments) {
  const ProgressIndicator progress("reading");
  Options options = ReadOptions(arguments);
  const ModelFile file = *ModelFile::Read(arguments.model, options.limits);
  if (!arguments.data_directory.empty())
    options.samples = *file.ReadInputs(arguments.data_directory);
  for (const auto& [input, value] : options.constants) options.samples.erase(input);
  for (const auto& [input, path] : arguments.inputs) {
    options.samples.insert_or_assign(input, *Tensor::Read(path));
  }
  return {file, std::move(options)};
}

Model ImportModel(ImportRequest request) {
  const ProgressIndicator progress("importing");
  const ModelFile file = std::move(request.file);
  return *file.Import(request.options);
}

std::string FormatSpecialization(std::span<const std::string> inputs) {
  std::string names;
  for (const std::string& input : inputs) names += (names.empty() ? "" : ", ") + Quoted(input);
  return "specialised on the values of " + names +
         ", which determine a shape; emitting the model requires --const";
}

Tensors SelectRuntimeInputs(const Model& model, const Tensors& samples) {
  Tensors inputs;
  for (const Port& port : model.inputs()) {
    if (samples.contains(port.name)) inputs.emplace(port.name, samples.at(port.name));
  }
  return inputs;
}

}  // namespace onnx_import::cli
