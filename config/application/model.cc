#include "base/error.h"
#include "base/strings.h"
#include "config/application.h"
#include "config/application/definition.h"
#include "config/codegen.h"
#include "config/phase_cost.h"

namespace oi {
namespace {

// The `.model` grammar has no `double` type.
std::string FormatInputType(const TensorType& type) {
  return type.is_scalar() ? "tensor()" : ToString(type);
}

std::string FormatModelUsage(const ExpressionModule& module) {
  std::string text =
      "Add <model-evaluation/> to the container in services.xml. Then evaluate with\n\n";
  for (const ExpressionModule::Output& output : module.outputs) {
    absl::StrAppend(&text, "    modelsEvaluator.evaluatorOf(\"", module.name, "\", \"",
                    output.function, "\")\n");
    for (const ExpressionModule::Input& input : module.inputs) {
      if (input.feature.empty()) continue;
      absl::StrAppend(&text, "        .bind(\"", input.feature, "\", ...)  // ",
                      Quoted(input.port.name), ": ", FormatInputType(input.type), "\n");
    }
    text += "        .evaluate()\n";
  }
  return text + FormatChecksWarning(module);
}

// Vespa also imports each .onnx file in models/, and rejects two models with one name.
void CheckModelNameIsFree(const Path& application, const std::string& name) {
  const Path onnx_model = application / "models" / (name + ".onnx");
  if (!std::filesystem::exists(onnx_model)) return;
  throw MakeError(ErrorCode::kFileConflict, "Vespa already calls {} the model {}",
                  Printable(onnx_model.native()), Quoted(name))
      .AddFix({"move that file out of models/"})
      .AddFix("choose another model name with", {"name", "", name + "_model"});
}

}  // namespace

Deployment WriteModel(const Program& program, const Path& application,
                      const DeploymentOptions& options) {
  if (options.binary_constants) {
    ThrowError(ErrorCode::kInvalidOption,
               "a .model supports only JSON constants, not binary (.tbf) constants");
  }
  CheckModelNameIsFree(application, program.name);
  const CodegenResult code = EmitModuleWithDepth(program, Dialect::kModel);
  const ExpressionModule& module = code.module;
  std::vector<std::string> inputs;
  for (const ExpressionModule::Input& input : module.inputs) {
    if (!input.feature.empty())
      inputs.push_back(input.feature + ": " + FormatInputType(input.type));
  }
  const std::string directory = "models/";
  const DefinitionFile definition = {
      .path = directory + module.name + ".model",
      .keyword = "model",
      .preamble = {FormatBlock("inputs", inputs)},
      .make_constant_part =
          [&](const ExpressionModule::Constant& constant) {
            return MakeConstantPart(directory + constant.name, constant.value,
                                    ConstantFormat::kJson);
          },
      .format_constant_name =
          [](const ExpressionModule::Constant& constant) { return constant.name; },
      .expression_prefix = directory,
      .constant_base_directory = directory,
      .expression_base_directory = directory};
  const std::string cost =
      "\nEstimated CPU time for each evaluation: " +
      FormatPhaseCost(EstimatePhaseCosts(program, Dialect::kModel).global_phase) + "\n";
  return {WriteDefinition(code, definition, application, options), FormatModelUsage(module) + cost};
}

}  // namespace oi
