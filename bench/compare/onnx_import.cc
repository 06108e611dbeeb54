#include <utility>

#include "bench/compare/engines.h"

namespace bench {
namespace {

using namespace onnx_import;

class OnnxImportCalls : public PreparedCalls {
 public:
  OnnxImportCalls(const Model& model, const Workload& workload, size_t batch_size)
      : scorer_(model.NewScorer().value()),
        batch_size_(batch_size),
        inputs_(workload.CountCalls(batch_size)) {
    for (size_t i = 0; i < workload.ports().size(); ++i) {
      const Port& port = workload.ports()[i];
      if (port.per_query) query_inputs_.emplace_back(port.type, workload.GetRows(i, 0), port.size);
      for (size_t call_index = 0; !port.per_query && call_index < inputs_.size(); ++call_index) {
        inputs_[call_index].emplace_back(port.type, workload.GetRows(i, call_index * batch_size),
                                         batch_size * port.size);
      }
    }
    for (const Port& port : model.outputs()) {
      output_buffers_.push_back(AllocateBuffer(batch_size * GetRowBytes(port)));
      outputs_.emplace_back(port.type, output_buffers_.back().get(), batch_size * port.size);
    }
  }

  void RunCall(size_t call_index) override {
    if (!query_inputs_.empty()) scorer_.SetQuery(query_inputs_).ThrowIfError();
    scorer_.Score(batch_size_, inputs_[call_index], outputs_).ThrowIfError();
  }

  std::vector<std::vector<double>> GetOutputs() const override {
    std::vector<std::vector<double>> results;
    for (const auto& [type, data, size, axis_sizes] : outputs_) {
      results.emplace_back();
      if (type == ElementType::kString) continue;
      results.back() = Tensor::Copy({type, data, size}, {static_cast<int64_t>(size)})->ToDoubles();
    }
    return results;
  }

 private:
  Scorer scorer_;
  size_t batch_size_;
  std::vector<Input> query_inputs_;
  std::vector<std::vector<Input>> inputs_;  // Indexed by call.
  std::vector<std::shared_ptr<std::byte>> output_buffers_;
  std::vector<Output> outputs_;
};

class OnnxImportEngine : public Engine {
 public:
  explicit OnnxImportEngine(Model model)
      : model_(std::move(model)), scorer_(model_.NewScorer().value()) {}

  std::unique_ptr<PreparedCalls> PrepareCalls(const Workload& workload,
                                              size_t batch_size) override {
    return std::make_unique<OnnxImportCalls>(model_, workload, batch_size);
  }

  double CountFlops() const override {
    double flops = 0;
    for (const StepProfile& step : scorer_.Profile()) flops += step.flops;
    return flops;
  }

 private:
  Model model_;
  Scorer scorer_;  // Creating the first scorer packs the weights, so it counts as loading.
};

}  // namespace

std::unique_ptr<Engine> LoadOnnxImport(const std::filesystem::path& path, const Options& options) {
  return std::make_unique<OnnxImportEngine>(Model::Load(path, options).value());
}

}  // namespace bench
