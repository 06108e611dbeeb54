// Emits the interface of a module: its inputs, outputs and checks.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/codegen/expression_emitter.h"

namespace oi::codegen {

// The type of the feature that `input` is bound to. A single-cell feature without a declared type
// is assumed to be a scalar, like `bm25(title)`.
TensorType GetBoundType(const Program::Input& input);

class PortEmitter {
 public:
  // Declares the inputs, and allocates the outputs' function names before any other name.
  PortEmitter(const Program& program, ExpressionEmitter& emitter);

  // Emits the current node, which is an input.
  EmittedValue EmitInput(const InputOp& op);

  // Call after all nodes are emitted.
  void EmitOutputsAndChecks();

  // The maximum feature depth of the emitted outputs.
  int feature_depth() const { return feature_depth_; }

 private:
  void DeclareInput(const Program::Input& input);
  // Replaces each scalar feature that no result depends on by 0.
  void OmitUnusedFeatures();
  // Checks that all uses of `feature` have one type, and reserves its name so that no generated
  // function or constant shadows it.
  void RegisterFeature(const CodeFragment& feature, const Port& port);
  void EmitOutput(const Program::Output& output, const std::string& name,
                  const std::optional<CodeFragment>& inputs_dependency,
                  const std::optional<CodeFragment>& type_check);
  void EmitCheck(const Program::Check& check);
  std::optional<CodeFragment> EmitAllInputsDependency();
  std::optional<CodeFragment> EmitInputTypeCheck();

  const Program& program_;
  ExpressionEmitter& emitter_;
  ModuleBuilder& builder_;
  std::vector<std::vector<CodeFragment>> features_;  // Per input: one, or one per column.
  std::map<std::string, TensorType> feature_types_;  // Keyed by feature.
  std::vector<std::string> output_names_;
  int feature_depth_ = 0;
};

}  // namespace oi::codegen
