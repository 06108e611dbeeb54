// The commands that are thin wrappers around the library.
#include "commands.h"

#include "onnx_import/migration.h"
#include "onnx_import/text.h"
#include "terminal.h"

namespace onnx_import::cli {
namespace {

void EmitOperators(const Arguments& arguments) {
  const ImportRequest request = ReadImportRequest(arguments);
  const std::string text = *request.file.ListRequiredOperators(request.options);
  if (arguments.writes_to_stdout()) return Print(text);
  WriteText(arguments.output_path, text, arguments.write_options.force).ThrowIfError();
}

// Formats a JSON object with one output per line.
std::string FormatOutputs(const std::vector<Tensor>& outputs) {
  std::string text;
  for (const Tensor& output : outputs) {
    text += (text.empty() ? "" : ",\n ") + JsonString(output.name()) + ": " + output.ToString();
  }
  return "{" + text + "}\n";
}

}  // namespace

int ExecuteEmit(const Arguments& arguments) {
  if (!arguments.format) {
    EmitOperators(arguments);
    return kExitSuccess;
  }
  if (arguments.writes_to_stdout()) {
    const Model model = ImportModel(ReadImportRequest(arguments));
    Print(RunWithProgress("emitting", [&] { return *model.Emit(*arguments.format); }));
    return kExitSuccess;
  }
  const ImportRequest request = ReadImportRequest(arguments);
  const WriteResult result = RunWithProgress("importing and writing", [&] {
    return *request.file.Write(*arguments.format, arguments.output_path, request.options,
                               arguments.write_options);
  });
  PrintDiagnostic(result.summary);
  Print(result.usage);
  return kExitSuccess;
}

int ExecuteInspect(const Arguments& arguments) {
  const ImportRequest request = ReadImportRequest(arguments);
  const Inspection inspection =
      RunWithProgress("importing", [&] { return *request.file.Inspect(request.options); });
  Print(arguments.json ? inspection.json : inspection.text);
  if (inspection.blockers.empty()) return kExitSuccess;
  PrintDiagnostic(Printable(arguments.model) + ": the import failed; see the errors in the report");
  return kExitFailure;
}

int ExecuteRun(const Arguments& arguments) {
  ImportRequest request = ReadImportRequest(arguments);
  const Tensors samples = request.options.samples;
  const Model model = ImportModel(std::move(request));
  if (!model.specialized_inputs().empty()) {
    PrintDiagnostic(Printable(arguments.model) + ": " +
                    FormatSpecialization(model.specialized_inputs()));
  }
  const std::vector<Tensor> outputs = RunWithProgress("scoring", [&] {
    return *model.Run(SelectRuntimeInputs(model, samples), arguments.options.per_document);
  });
  if (arguments.writes_to_stdout()) {
    Print(FormatOutputs(outputs));
  } else {
    WriteOutputs(outputs, arguments.output_path, arguments.write_options.force).ThrowIfError();
  }
  return kExitSuccess;
}

int ExecuteMigrate(const Arguments& arguments) {
  const Migration migration = RunWithProgress("migrating", [&] {
    return *Migrate(arguments.application,
                    {arguments.output_path, arguments.bundle, arguments.write_options.force,
                     arguments.options.limits});
  });
  const bool is_dry_run = arguments.output_path.empty();
  if (is_dry_run && !arguments.json && !migration.diff.empty()) Print(migration.diff + "\n");
  Print(arguments.json ? migration.FormatJson() : migration.FormatText());
  if (!is_dry_run) {
    PrintDiagnostic("wrote " + Printable(arguments.output_path) +
                    "; changed files: " + std::to_string(migration.changed_files.size()));
  }
  return kExitSuccess;
}

int ExecuteEval(const Arguments& arguments) {
  Print(*Evaluate(arguments.expression, arguments.inputs, arguments.options.limits) + "\n");
  return kExitSuccess;
}

}  // namespace onnx_import::cli
