// A session of the C API whose inputs and outputs can be converted to Vespa's tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "integrations/vespa/native/elements.h"
#include "onnx_import/c_api.h"

namespace oi::vespa {

template <auto Free>
struct Deleter {
  void operator()(auto* pointer) const { Free(pointer); }
};

using Outputs = std::unique_ptr<OnnxImportResult, Deleter<OnnxImportFreeResult>>;

struct ModelSettings {
  std::string path;
  std::string precision;
  int threads = 1;
  std::map<std::string, int64_t> limits;
  std::string output = {};  // If it is empty, the model has all outputs.
  std::vector<std::string> query_inputs = {};
};

// Thread-safe. Every function throws a Failure on error.
class Model {
 public:
  explicit Model(const ModelSettings& settings);

  std::span<const OnnxImportTensorInfo> inputs() const { return inputs_; }
  std::span<const OnnxImportTensorInfo> outputs() const { return outputs_; }

  // Decodes one tensor for each input from `bytes`, which tensor_reader.h describes.
  std::vector<InputBuffer> ReadInputs(std::span<const std::byte> bytes) const;

  Outputs Run(std::span<InputBuffer> inputs) const;
  Outputs ScoreDocuments(size_t document_count, std::span<InputBuffer> inputs) const;

 private:
  std::unique_ptr<OnnxImportSession, Deleter<OnnxImportFreeSession>> session_;
  std::vector<OnnxImportTensorInfo> inputs_;
  std::vector<OnnxImportTensorInfo> outputs_;
};

}  // namespace oi::vespa
