#include "config/codegen/module_builder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "expression/features.h"
#include "tensor/vespa_strings.h"

namespace oi::codegen {

std::string NameAllocator::Allocate(const std::string& stem) {
  int& suffix = next_suffix_[absl::AsciiStrToLower(stem)];
  if (suffix == 0) {
    suffix = 2;
    if (!IsBuiltInFunction(stem) && !IsReservedWord(stem)) return stem;
  }
  while (true) {
    std::string name = absl::StrCat(stem, "_", suffix++);
    if (next_suffix_.emplace(absl::AsciiStrToLower(name), 2).second) return name;
  }
}

ModuleBuilder::ModuleBuilder(const Program& program, Dialect dialect, const CodegenOptions& options)
    : limits_(program.graph.limits()),
      options_(options),
      for_model_file_(dialect == Dialect::kModel),
      module_{.name = program.name} {
  for (const std::string& name : options.reserved_names) ReserveName(name);
}

std::string ModuleBuilder::AllocateName(std::string_view hint) {
  const std::string name = SanitizeIdentifier(hint.empty() ? "value" : hint);
  return names_.Allocate(absl::StrCat(module_.name, name.starts_with('_') ? "" : "_", name));
}

CodeFragment ModuleBuilder::DefineFunction(const std::string& name, CodeFragment body) {
  CheckEmittedBytes(body.text.size());
  text_bytes_ += std::ssize(body.text);
  std::vector<int32_t>& origins = body.origins;
  std::erase(origins, kNoOrigin);
  std::ranges::sort(origins);
  origins.erase(std::unique(origins.begin(), origins.end()), origins.end());
  module_.functions.push_back({.name = name,
                               .type = body.type,
                               .expression = body.FormatFunctionBody(),
                               .origins = std::move(origins)});
  CodeFragment call = EmitCall(name, std::move(body.type));
  call.maybe_nan = body.maybe_nan;
  call.feature_depth = body.feature_depth + 1;
  return call;
}

CodeFragment ModuleBuilder::EmitCall(const std::string& name, TensorType type) const {
  if (!for_model_file_) return print::Feature(name, std::move(type));
  CodeFragment call =
      print::Feature(absl::StrCat("rankingExpression(", name, ")"), std::move(type));
  call.has_incomplete_type = !call.is_scalar();
  return call;
}

CodeFragment ModuleBuilder::AddConstant(std::string_view hint, Tensor value, OriginId origin) {
  constant_bytes_ += value.cells.size() * static_cast<int64_t>(GetCellBytes(value.cells.cell()));
  limits_.Check(&Limits::file_bytes, constant_bytes_);
  std::string name = AllocateName(hint);
  CodeFragment term = print::Feature(absl::StrCat("constant(", name, ")"), value.type);
  module_.constants.push_back({std::move(name), std::move(value)});
  if (origin != kNoOrigin) module_.constants.back().origins = {origin};
  return term;
}

void ModuleBuilder::CheckEmittedBytes(size_t bytes) const {
  limits_.Check(&Limits::emitted_bytes, text_bytes_ + static_cast<int64_t>(bytes));
}

}  // namespace oi::codegen
