// Imports an ONNX model as a Program.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "expression/program.h"
#include "importer/bindings.h"
#include "operations/model.h"

namespace oi {

// An unknown input, output or dimension name is an error, with a spelling suggestion.
struct ImportOptions {
  std::string name = "model";                   // Converted to an identifier.
  std::map<std::string, int64_t> dims;          // Keyed by symbolic dimension name.
  std::map<std::string, int64_t> max_dims;      // The upper bounds of run-time dimensions, by name.
  std::map<std::string, Shape> shapes;          // Keyed by input name.
  std::map<std::string, OnnxTensor> constants;  // Keyed by input name.
  std::vector<BindingRule> bindings;            // The first matching rule applies.
  std::vector<std::string> outputs;  // Any values of the main graph. Empty: its declared outputs.
  Limits limits;

  // The data that will be scored, keyed by input name. It resolves the remaining unknown
  // dimensions. An input whose values determine a shape becomes a constant, and is not an input of
  // the Program.
  std::map<std::string, OnnxTensor> samples;
  // Whether axis 0 of a sample indexes documents, so that the batch axis keeps its default of 1.
  bool per_document = false;

  // Whether the Program may have derived inputs (expression/input_transform.h), for the engine.
  bool allow_derived_inputs = false;
  // Whether a map input becomes a matrix, and a sequence output one output for each item.
  bool flatten_containers = true;
};

// The inferred type of each lowered tensor of the main graph, keyed by value name.
using InferredTypes = std::map<std::string, Port>;

// On failure, throws one Error with all diagnostics. `inferred`, if not null, receives the types
// inferred so far even then. The program has no dead nodes, and is not yet optimised.
Program Import(const Model& model, const ImportOptions& options, InferredTypes* inferred = nullptr);

// Returns the inputs that have no initializer, in declaration order.
std::vector<const OnnxValueInfo*> GetRequiredInputs(const Model& model);

}  // namespace oi
