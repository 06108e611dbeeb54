#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "expression/signature.h"
#include "tensor/tensor.h"

namespace oi {

// A program as ranking expressions, which a manifest or a rank profile stores. config/ emits a
// Program as an ExpressionModule, and the parser converts an ExpressionModule back to a Program.
struct ExpressionModule {
  struct Input {
    Port port;
    std::string feature;
    TensorType type;
    // The index of this feature's cell, if the port is bound to one scalar feature per cell.
    std::optional<int64_t> column;
    bool is_unused = false;  // If true, no output or check depends on this scalar feature.
  };
  struct Constant {
    std::string name;  // Expressions refer to it as `constant(name)`.
    Tensor value;
    std::vector<int32_t> origins;
  };
  struct Function {
    std::string name;
    std::vector<std::string> parameters;
    TensorType type;  // The result type, if there are no parameters.
    std::string expression;
    std::vector<int32_t> origins;
  };
  // Dimension `d<i>` of the function's result is axis i of the port.
  struct Output {
    Port port;
    std::string function;
    // The function that returns the output as a scalar, if it has one cell.
    std::string scalar_function;
    std::vector<std::string> labels;
  };
  struct Check {
    std::string function;
    RangeAssertion bounds;
    int32_t origin = -1;
  };

  std::string name;
  std::vector<Input> inputs;
  std::vector<Constant> constants;
  std::vector<Function> functions;  // In topological order: callees come before callers.
  std::vector<Output> outputs;
  std::vector<Check> checks;
  std::vector<Origin> origins;
  std::vector<std::string> strings;  // The possible values of string outputs.
};

}  // namespace oi
