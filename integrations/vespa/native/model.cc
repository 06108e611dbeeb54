#include "integrations/vespa/native/model.h"

#include <algorithm>
#include <iterator>

#include "integrations/vespa/native/failure.h"
#include "integrations/vespa/native/tensor_reader.h"

namespace oi::vespa {
namespace {

constexpr int kMaxThreads = 256;  // Vespa derives its setting from the number of CPUs.

void ThrowIfError(OnnxImportError* error) {
  if (error == nullptr) return;
  const std::unique_ptr<OnnxImportError, Deleter<OnnxImportFreeError>> owner(error);
  throw Failure(OnnxImportGetErrorCode(error), OnnxImportGetErrorMessage(error),
                OnnxImportGetErrorDocument(error));
}

OnnxImportSession* LoadSession(const ModelSettings& settings) {
  OnnxImportOptions* options = nullptr;
  ThrowIfError(OnnxImportCreateOptions(&options));
  const std::unique_ptr<OnnxImportOptions, Deleter<OnnxImportFreeOptions>> owner(options);
  ThrowIfError(OnnxImportSetPrecision(options, settings.precision.c_str()));
  ThrowIfError(OnnxImportSetThreads(options, std::min(settings.threads, kMaxThreads)));
  for (const auto& [name, value] : settings.limits) {
    ThrowIfError(OnnxImportSetLimit(options, name.c_str(), value));
  }
  if (!settings.output.empty()) ThrowIfError(OnnxImportAddOutput(options, settings.output.c_str()));
  for (const std::string& name : settings.query_inputs) {
    ThrowIfError(OnnxImportAddQueryInput(options, name.c_str()));
  }
  OnnxImportSession* session = nullptr;
  ThrowIfError(OnnxImportLoadSession(settings.path.c_str(), options, &session));
  return session;
}

const OnnxImportTensorInfo& RequireNumeric(const char* kind, const OnnxImportTensorInfo& info) {
  if (!IsNumeric(info.type)) {
    throw Failure(kOnnxImportUnsupported,
                  std::format("{} {:?} has ONNX element type {}, which has no Vespa cell type",
                              kind, info.name, info.type));
  }
  return info;
}

std::vector<OnnxImportTensor> GetTensors(std::span<InputBuffer> inputs) {
  std::vector<OnnxImportTensor> tensors;
  std::ranges::transform(inputs, std::back_inserter(tensors), &InputBuffer::GetTensor);
  return tensors;
}

}  // namespace

Model::Model(const ModelSettings& settings) : session_(LoadSession(settings)) {
  for (size_t i = 0; i < OnnxImportGetInputCount(session_.get()); ++i) {
    inputs_.push_back(RequireNumeric("input", *OnnxImportGetInputInfo(session_.get(), i)));
  }
  for (size_t i = 0; i < OnnxImportGetOutputCount(session_.get()); ++i) {
    outputs_.push_back(RequireNumeric("output", *OnnxImportGetOutputInfo(session_.get(), i)));
  }
}

std::vector<InputBuffer> Model::ReadInputs(std::span<const std::byte> bytes) const {
  TensorReader reader(bytes);
  DenseTensor tensor;
  std::vector<InputBuffer> buffers;
  for (const OnnxImportTensorInfo& input : inputs_) {
    WithContext("input", input.name, [&] {
      reader.Read(tensor);
      buffers.emplace_back(input.type, 1).Append(tensor.shape, tensor.cells);
    });
  }
  return buffers;
}

Outputs Model::Run(std::span<InputBuffer> inputs) const {
  const std::vector<OnnxImportTensor> tensors = GetTensors(inputs);
  OnnxImportResult* result = nullptr;
  ThrowIfError(OnnxImportRun(session_.get(), tensors.data(), tensors.size(), &result));
  return Outputs(result);
}

Outputs Model::ScoreDocuments(size_t document_count, std::span<InputBuffer> inputs) const {
  const std::vector<OnnxImportTensor> tensors = GetTensors(inputs);
  OnnxImportResult* result = nullptr;
  ThrowIfError(OnnxImportScoreDocuments(session_.get(), document_count, tensors.data(),
                                        tensors.size(), &result));
  return Outputs(result);
}

}  // namespace oi::vespa
