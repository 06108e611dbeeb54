// Collects the functions and constants of a module under valid, unique names.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "config/codegen.h"
#include "expression/printer.h"

namespace oi::codegen {

// Allocates identifiers that are unique ignoring case, since some become file names.
class NameAllocator {
 public:
  // Returns `stem`, with a numeric suffix if it is already allocated or reserved by Vespa.
  std::string Allocate(const std::string& stem);

 private:
  std::unordered_map<std::string, int> next_suffix_;  // Keyed by allocated name, in lower case.
};

class ModuleBuilder {
 public:
  ModuleBuilder(const Program& program, Dialect dialect, const CodegenOptions& options);

  bool for_model_file() const { return for_model_file_; }
  const CodegenOptions& options() const { return options_; }
  ExpressionModule& module() { return module_; }

  // Prevents a generated function or constant from taking the user-defined `name`.
  std::string ReserveName(const std::string& name) { return names_.Allocate(name); }

  // Returns a unique identifier composed of the program's name and `hint`.
  std::string AllocateName(std::string_view hint);

  // Adds the function `name`, and returns a call of it.
  CodeFragment DefineFunction(const std::string& name, CodeFragment body);

  // Returns a call of `name`, which need not be defined yet. Its feature_depth is not set.
  CodeFragment EmitCall(const std::string& name, TensorType type) const;

  CodeFragment AddConstant(std::string_view hint, Tensor value, OriginId origin);

  // Throws if the defined functions plus `bytes` of pending text exceed Limits::emitted_bytes.
  void CheckEmittedBytes(size_t bytes) const;

 private:
  const Limits& limits_;
  const CodegenOptions& options_;
  bool for_model_file_;
  ExpressionModule module_;
  NameAllocator names_;  // Constants and functions share one namespace in a profile.
  int64_t text_bytes_ = 0;
  int64_t constant_bytes_ = 0;
};

}  // namespace oi::codegen
