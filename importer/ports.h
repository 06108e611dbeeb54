// Converts between the ports of a Program and the values of a lowering.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "expression/program.h"
#include "importer/input_shapes.h"
#include "importer/lowering_context.h"

namespace oi {

class InputBuilder {
 public:
  // The inputs that contain run-time sizes follow the model's `input_count` inputs.
  InputBuilder(LoweringContext& context, size_t input_count)
      : context_(context), input_count_(input_count) {}

  // With `symbolic_batch`, a batch axis has the symbolic batch size, and otherwise the size 1.
  ops::Value AddInput(const ResolvedInput& input, const Binding& binding, bool symbolic_batch);

  std::vector<Program::Input> TakeInputs() &&;

 private:
  // Returns the index in `size_inputs_` of the input for `dimension`, which it adds if necessary.
  size_t GetSizeInput(const std::string& dimension, int64_t max_size, bool per_query);

  LoweringContext& context_;
  size_t input_count_;
  std::vector<Program::Input> inputs_;
  std::vector<Program::Input> size_inputs_;
};

class OutputBuilder {
 public:
  OutputBuilder(LoweringContext& context, const Program& program)
      : context_(context), program_(program) {}

  void AddOutput(const std::string& name, const ops::Datum& datum, OriginId producer);

  // The outputs that contain run-time sizes follow the model's outputs.
  std::vector<Program::Output> TakeOutputs() &&;

 private:
  // Returns the index in `size_outputs_` of the output that contains `size`, which it adds if
  // necessary.
  int GetSizeOutput(const ops::Size& size);

  LoweringContext& context_;
  const Program& program_;
  std::vector<Program::Output> outputs_;
  std::vector<Program::Output> size_outputs_;
};

}  // namespace oi
