#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "bench/compare/engines.h"

static_assert(ORT_API_VERSION >= 24, "requires the headers of ONNX Runtime 1.24 or newer");

namespace bench {
namespace {

using onnx_import::ElementType;

// `rows` repeats a query input for each document, because the model's batch axis requires it.
Ort::Value MakeInputValue(const onnx_import::Port& port, std::byte* rows, size_t batch_size) {
  onnx_import::Shape shape = port.shape;
  if (port.batched) shape[0] = static_cast<int64_t>(batch_size);
  const auto type = static_cast<ONNXTensorElementDataType>(port.type);
  if (port.type != ElementType::kString) {
    return Ort::Value::CreateTensor(
        Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault), rows,
        batch_size * GetRowBytes(port), shape.data(), shape.size(), type);
  }
  Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                              shape.size(), type);
  for (size_t i = 0; i < batch_size * port.size; ++i) {
    value.FillStringTensorElement(std::string(reinterpret_cast<std::string_view*>(rows)[i]).c_str(),
                                  i);
  }
  return value;
}

void AppendElements(const Ort::Value& tensor, std::vector<double>& elements) {
  const Ort::TensorTypeAndShapeInfo info = tensor.GetTensorTypeAndShapeInfo();
  const auto type = static_cast<ElementType>(info.GetElementType());
  if (type == ElementType::kString) return;
  const std::vector<double> converted =
      onnx_import::Tensor::Copy({type, tensor.GetTensorRawData(), info.GetElementCount()},
                                info.GetShape())
          ->ToDoubles();
  elements.insert(elements.end(), converted.begin(), converted.end());
}

// ONNX Runtime rejects a preallocated output that is a sequence, such as ZipMap's, or a tensor
// whose shape differs from the declared one.
bool CanPreallocate(const Ort::Value& output, const Ort::TypeInfo& declared) {
  const auto size_matches = [](int64_t size, int64_t declared_size) {
    return declared_size < 0 || size == declared_size;
  };
  return output.IsTensor() &&
         std::ranges::equal(output.GetTensorTypeAndShapeInfo().GetShape(),
                            declared.GetTensorTypeAndShapeInfo().GetShape(), size_matches);
}

class OnnxRuntimeCalls : public PreparedCalls {
 public:
  OnnxRuntimeCalls(Ort::Session& session, const Workload& workload, size_t batch_size)
      : session_(session),
        inputs_(workload.CountCalls(batch_size)),
        output_name_storage_(session.GetOutputNames()) {
    for (size_t i = 0; i < workload.ports().size(); ++i) {
      const onnx_import::Port& port = workload.ports()[i];
      input_names_.push_back(port.name.c_str());
      for (size_t call_index = 0; call_index < inputs_.size(); ++call_index) {
        inputs_[call_index].push_back(
            MakeInputValue(port, workload.GetRows(i, call_index * batch_size), batch_size));
      }
    }
    for (const std::string& name : output_name_storage_) output_names_.push_back(name.c_str());
    // Later runs reuse the outputs that this run allocates.
    outputs_ = session_.Run(options_, input_names_.data(), inputs_[0].data(), input_names_.size(),
                            output_names_.data(), output_names_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!CanPreallocate(outputs_[i], session_.GetOutputTypeInfo(i)))
        reallocated_outputs_.push_back(&outputs_[i]);
    }
  }

  void RunCall(size_t call_index) override {
    for (Ort::Value* output : reallocated_outputs_) *output = Ort::Value(nullptr);
    session_.Run(options_, input_names_.data(), inputs_[call_index].data(), input_names_.size(),
                 output_names_.data(), outputs_.data(), outputs_.size());
  }

  std::vector<std::vector<double>> GetOutputs() const override {
    const Ort::AllocatorWithDefaultOptions allocator;
    std::vector<std::vector<double>> results;
    for (const Ort::Value& output : outputs_) {
      results.emplace_back();
      if (output.IsTensor()) AppendElements(output, results.back());
      for (size_t i = 0; !output.IsTensor() && i < output.GetCount(); ++i) {
        const Ort::Value map = output.GetValue(static_cast<int>(i), allocator);
        AppendElements(map.GetValue(1, allocator), results.back());
      }
    }
    return results;
  }

 private:
  Ort::Session& session_;
  Ort::RunOptions options_;
  std::vector<std::vector<Ort::Value>> inputs_;  // Indexed by call.
  std::vector<std::string> output_name_storage_;
  std::vector<const char*> input_names_;
  std::vector<const char*> output_names_;
  std::vector<Ort::Value> outputs_;
  std::vector<Ort::Value*> reallocated_outputs_;  // The outputs that each run must allocate.
};

class OnnxRuntimeEngine : public Engine {
 public:
  OnnxRuntimeEngine(const std::filesystem::path& path, bool is_exact) {
    static const Ort::Env kEnvironment(ORT_LOGGING_LEVEL_ERROR);
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1).SetInterOpNumThreads(1).SetGraphOptimizationLevel(
        ORT_ENABLE_ALL);
    if (is_exact) options.AddConfigEntry("session.x64quantprecision", "1");
    session_ = Ort::Session(kEnvironment, path.c_str(), options);
  }

  std::unique_ptr<PreparedCalls> PrepareCalls(const Workload& workload,
                                              size_t batch_size) override {
    return std::make_unique<OnnxRuntimeCalls>(session_, workload, batch_size);
  }

 private:
  Ort::Session session_{nullptr};
};

}  // namespace

std::unique_ptr<Engine> LoadOnnxRuntime(const std::filesystem::path& path, bool is_exact) {
  return std::make_unique<OnnxRuntimeEngine>(path, is_exact);
}

const char* GetOnnxRuntimeVersion() { return OrtGetApiBase()->GetVersionString(); }

}  // namespace bench
