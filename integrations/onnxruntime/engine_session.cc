#include "engine_session.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory_resource>
#include <utility>

namespace onnx_import::ort {
namespace {

// A model with run-time sizes needs a few plans. Only one with a plan for each shape needs more.
constexpr size_t kMaxCompileCount = 100;

// ONNX Runtime stores strings as std::string, and packs the types that follow the 8-bit floats.
bool HasCommonLayout(OnnxImportElementType type) {
  return type != kOnnxImportString && type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2FNUZ &&
         OnnxImportGetElementBytes(type) > 0;
}

bool IsTensorOutput(const OrtApi& api, const OrtSession* session, size_t index) {
  OrtTypeInfo* info = nullptr;
  if (!CheckStatus(api, api.SessionGetOutputTypeInfo(session, index, &info))) return false;
  ONNXType type = ONNX_TYPE_UNKNOWN;
  CheckStatus(api, api.GetOnnxTypeFromTypeInfo(info, &type));
  api.ReleaseTypeInfo(info);
  return type == ONNX_TYPE_TENSOR;
}

bool CheckError(OnnxImportError* error) {
  const bool succeeded = error == nullptr;
  OnnxImportFreeError(error);
  return succeeded;
}

}  // namespace

// Views of the tensors of one call, on the stack unless they are many.
class EngineSession::TensorList {
 public:
  TensorList(const RealLibrary& real, size_t count) : real_(real), tensors_(count, &memory_) {}

  const OnnxImportTensor* data() const { return tensors_.data(); }
  size_t size() const { return tensors_.size(); }

  // Returns false unless `value` is a dense tensor in CPU memory, and `index` is valid and unbound.
  bool Bind(size_t index, const OrtValue* value) {
    if (value == nullptr || index >= size() || tensors_[index].type != 0) return false;
    const OrtApi& api = *real_.api;
    OnnxImportTensor& tensor = tensors_[index];
    int is_tensor = 0;
    const OrtMemoryInfo* memory_info = nullptr;
    if (!CheckStatus(api, api.IsTensor(value, &is_tensor)) || is_tensor == 0 ||
        !CheckStatus(api, api.GetTensorMemoryInfo(value, &memory_info))) {
      return false;
    }
    OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_CPU;
    api.MemoryInfoGetDeviceType(memory_info, &device);
    if (device != OrtMemoryInfoDeviceType_CPU || !ReadTypeAndShape(value, tensor)) return false;
    tensor.size =
        std::ranges::fold_left(std::span(tensor.shape, tensor.rank), size_t{1}, std::multiplies());
    return CheckStatus(api, api.GetTensorMutableData(const_cast<OrtValue*>(value), &tensor.data));
  }

 private:
  bool ReadTypeAndShape(const OrtValue* value, OnnxImportTensor& tensor) {
    const OrtApi& api = *real_.api;
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    if (real_.has_shape_references) {
      CheckStatus(api, api.GetTensorElementTypeAndShapeDataReference(value, &type, &tensor.shape,
                                                                     &tensor.rank));
    } else if (OrtTensorTypeAndShapeInfo* raw_info = nullptr;
               CheckStatus(api, api.GetTensorTypeAndShape(value, &raw_info))) {
      const std::unique_ptr<OrtTensorTypeAndShapeInfo, decltype(api.ReleaseTensorTypeAndShapeInfo)>
          info(raw_info, api.ReleaseTensorTypeAndShapeInfo);
      CheckStatus(api, api.GetDimensionsCount(raw_info, &tensor.rank));
      int64_t* shape = std::pmr::polymorphic_allocator<int64_t>(&memory_).allocate(tensor.rank);
      CheckStatus(api, api.GetDimensions(raw_info, shape, tensor.rank));
      CheckStatus(api, api.GetTensorElementType(raw_info, &type));
      tensor.shape = shape;
    }
    // For a preallocated output, a null shape would match any shape.
    static constexpr int64_t kScalarShape = 0;
    if (tensor.shape == nullptr) tensor.shape = &kScalarShape;
    tensor.type = type;
    return HasCommonLayout(tensor.type);
  }

  const RealLibrary& real_;
  std::array<std::byte, 2048> stack_bytes_;
  std::pmr::monotonic_buffer_resource memory_{stack_bytes_.data(), stack_bytes_.size()};
  std::pmr::vector<OnnxImportTensor> tensors_;
};

EngineSession::EngineSession(OnnxImportSession* session, const OrtSession* real_session,
                             std::string name)
    : session_(session, OnnxImportFreeSession), name_(std::move(name)) {
  while (const OnnxImportTensorInfo* info = OnnxImportGetInputInfo(session, inputs_.size())) {
    inputs_.push_back({info->name, HasCommonLayout(info->type)});
  }
  while (const OnnxImportTensorInfo* info = OnnxImportGetOutputInfo(session, outputs_.size())) {
    outputs_.push_back({info->name, HasCommonLayout(info->type) &&
                                        IsTensorOutput(*real_.api, real_session, outputs_.size())});
  }
}

size_t EngineSession::FindPort(std::span<const Port> ports, const char* name, size_t likely_index) {
  const auto matches = [&](const Port& port) {
    return name != nullptr && port.is_supported && std::strcmp(port.name, name) == 0;
  };
  if (likely_index < ports.size() && matches(ports[likely_index])) return likely_index;
  return std::ranges::find_if(ports, matches) - ports.begin();
}

bool EngineSession::TryRun(std::span<const char* const> input_names, const OrtValue* const* inputs,
                           std::span<const char* const> output_names, OrtValue** outputs) const {
  if (input_names.size() != inputs_.size() || output_names.empty() || CompilesTooOften()) {
    return false;
  }
  TensorList input_tensors(real_, inputs_.size());
  for (size_t i = 0; i < input_names.size(); ++i) {
    if (!input_tensors.Bind(FindPort(inputs_, input_names[i], i), inputs[i])) return false;
  }
  if (output_names.size() != outputs_.size() ||
      std::ranges::contains(std::span(outputs, output_names.size()), nullptr)) {
    return RunAndCopy(input_tensors, output_names, outputs);
  }
  TensorList output_tensors(real_, outputs_.size());
  for (size_t i = 0; i < output_names.size(); ++i) {
    if (!output_tensors.Bind(FindPort(outputs_, output_names[i], i), outputs[i])) return false;
  }
  return CheckError(OnnxImportRunInto(session_.get(), input_tensors.data(), input_tensors.size(),
                                      output_tensors.data(), output_tensors.size()));
}

bool EngineSession::RunAndCopy(const TensorList& inputs, std::span<const char* const> output_names,
                               OrtValue** outputs) const {
  for (size_t i = 0; i < output_names.size(); ++i) {
    if (FindPort(outputs_, output_names[i], i) == outputs_.size()) return false;
  }
  OnnxImportResult* raw_result = nullptr;
  if (!CheckError(OnnxImportRun(session_.get(), inputs.data(), inputs.size(), &raw_result))) {
    return false;
  }
  const std::unique_ptr<OnnxImportResult, decltype(&OnnxImportFreeResult)> result(
      raw_result, OnnxImportFreeResult);
  const OrtApi& api = *real_.api;
  OrtAllocator* allocator = nullptr;
  if (!CheckStatus(api, api.GetAllocatorWithDefaultOptions(&allocator))) return false;

  std::vector<std::unique_ptr<OrtValue, decltype(api.ReleaseValue)>> created;
  created.reserve(output_names.size());
  TensorList targets(real_, output_names.size());
  for (size_t i = 0; i < output_names.size(); ++i) {
    const OnnxImportTensor& source =
        *OnnxImportGetOutput(raw_result, FindPort(outputs_, output_names[i], i));
    OrtValue* value = nullptr;
    if (outputs[i] == nullptr) {
      const auto type = static_cast<ONNXTensorElementDataType>(source.type);
      CheckStatus(api,
                  api.CreateTensorAsOrtValue(allocator, source.shape, source.rank, type, &value));
    }
    created.emplace_back(value, api.ReleaseValue);
    if (!targets.Bind(i, outputs[i] != nullptr ? outputs[i] : value)) return false;
    const OnnxImportTensor& target = targets.data()[i];
    if (target.type != source.type || !std::ranges::equal(std::span(target.shape, target.rank),
                                                          std::span(source.shape, source.rank))) {
      return false;
    }
    std::copy_n(static_cast<const std::byte*>(source.data),
                source.size * OnnxImportGetElementBytes(source.type),
                static_cast<std::byte*>(target.data));
  }
  for (size_t i = 0; i < created.size(); ++i) {
    if (created[i] != nullptr) outputs[i] = created[i].release();
  }
  return true;
}

bool EngineSession::CompilesTooOften() const {
  if (OnnxImportGetCompileCount(session_.get()) <= kMaxCompileCount) return false;
  if (!has_logged_fallback_.load(std::memory_order_relaxed) &&
      !has_logged_fallback_.exchange(true)) {
    LogLine(name_ +
            " now runs on ONNX Runtime: it needs a plan for each input shape, and compiled " +
            std::to_string(kMaxCompileCount));
  }
  return true;
}

}  // namespace onnx_import::ort
