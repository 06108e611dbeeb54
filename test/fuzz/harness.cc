#include "test/fuzz/harness.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "onnx_import/model_file.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

[[noreturn]] void AbortWithFinding(const char* finding, const std::string& detail) {
  std::fprintf(stderr, "%s: %s\n", finding, detail.c_str());
  std::abort();
}

// Floats, and 1 in 4 integer tensors, get random bits. The others get 0 or 1, which pass the
// run-time checks on indexes.
Tensor MakeRandomTensor(const Port& port, size_t document_count, std::mt19937& random) {
  const size_t element_count = port.size * document_count;
  if (port.type == ElementType::kString) {
    const std::vector<std::string_view> strings(element_count, random() % 2 == 0 ? "a" : "");
    return *Tensor::Copy(strings, port.GetBatchShape(document_count));
  }
  const size_t element_bytes = GetElementBytes(port.type);
  std::vector<uint8_t> bytes(element_count * element_bytes);
  const bool random_bits = IsFloating(port.type) || random() % 4 == 0;
  for (size_t i = 0; i < bytes.size(); i += random_bits ? 1 : element_bytes)
    bytes[i] = random() % (random_bits ? 256 : 2);
  return *Tensor::Copy({port.type, bytes.data(), element_count},
                       port.GetBatchShape(document_count));
}

void ScoreRandomInputs(const Model& model, std::mt19937& random) {
  const size_t document_count = random() % 2 == 0 ? 1 : 3;
  Tensors inputs;
  for (const Port& port : model.inputs())
    inputs.emplace(port.name, MakeRandomTensor(port, document_count, random));
  CheckResult(model.Run(inputs, /*single_query=*/true));
}

}  // namespace

Limits GetFuzzingLimits() {
  return {{"nodes", 5000},
          {"cells", 100'000},
          {"computed_cells", 20'000},
          {"work", 1'000'000},
          {"emitted_bytes", 500'000}};
}

void ValidateError(const Error& error) {
  for (const Diagnostic& diagnostic : error.details()) {
    if (diagnostic.code == ErrorCode::kInternal || diagnostic.code == ErrorCode::kOutOfMemory) {
      AbortWithFinding("unexpected error", error.what());
    }
  }
  for (const std::string& diagnostic : error.diagnostics()) {
    if (diagnostic.empty() || Printable(diagnostic) != diagnostic)
      AbortWithFinding("empty or unprintable diagnostic", Quoted(diagnostic));
  }
}

void FuzzModelFile(std::string_view bytes, const std::optional<std::filesystem::path>& directory) {
  const Result<ModelFile> file = ModelFile::FromBytes(bytes, GetFuzzingLimits(), directory);
  if (!CheckResult(file)) return;
  std::mt19937 random(bytes.size());
  Options options{.limits = GetFuzzingLimits(), .simd = random() % 4 == 0 ? "baseline" : ""};
  if (random() % 8 == 0) {
    CheckResult(file->Inspect(options));
    CheckResult(file->ListRequiredOperators(options));
  }

  Result<Model> model = file->Import(options);
  if (!CheckResult(model)) return;
  if (!model->inputs().empty() && random() % 3 == 0) {
    options.bindings = {{model->inputs()[0].name, "query(fuzzed)"}};
    if (model = file->Import(options); !CheckResult(model)) return;
  }
  ScoreRandomInputs(*model, random);
  if (!CheckResult(model->Emit(random() % 4 == 0 ? Format::kDot : Format::kJson))) return;
  const Result<Model> reparsed = model->Reparse();
  if (CheckResult(reparsed)) {
    ScoreRandomInputs(*reparsed, random);
  } else if (reparsed.error().code() != ErrorCode::kLimitExceeded) {
    AbortWithFinding("the emitted manifest does not parse", reparsed.error().what());
  }
}

}  // namespace onnx_import
