// Measures one model on both engines. bench/worker.py runs this program, which takes a JSON request
// as its only argument, and prints a JSON response.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <format>
#include <functional>
#include <latch>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <thread>

#include "bench/compare/engines.h"
#include "onnx_import/model_file.h"

namespace bench {
namespace {

using Json = nlohmann::json;
using Action = std::function<void()>;
constexpr size_t kBatchSize = Workload::kMaxBatchSize;
constexpr int kMinRounds = 3;

double MeasureSeconds(const Action& action, size_t repeat_count) {
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < repeat_count; ++i) action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Returns the seconds per run of each action in its fastest round. The actions' rounds are
// interleaved, so that noise affects all of them equally. bench/python_calls.py computes the same
// statistic.
std::vector<double> MeasureMinSeconds(const std::vector<Action>& actions, double budget_seconds) {
  constexpr double kRoundSeconds = 2e-3;
  std::vector<double> min_seconds(actions.size(), INFINITY);
  std::vector<size_t> repeat_counts(actions.size(), 1);
  double total_seconds = 0;
  for (int round = 0; round < kMinRounds || total_seconds < budget_seconds; ++round) {
    for (size_t i = 0; i < actions.size(); ++i) {
      const double elapsed = MeasureSeconds(actions[i], repeat_counts[i]);
      total_seconds += elapsed;
      min_seconds[i] = std::min(min_seconds[i], elapsed / static_cast<double>(repeat_counts[i]));
      repeat_counts[i] = static_cast<size_t>(std::ceil(kRoundSeconds / min_seconds[i]));
    }
  }
  return min_seconds;
}

// Returns an action that scores every document once, in order.
Action MakeScoringPass(PreparedCalls& calls, size_t call_count) {
  return [&calls, call_count] {
    for (size_t call_index = 0; call_index < call_count; ++call_index) calls.RunCall(call_index);
  };
}

// Compares onnx-import (the engine) with ONNX Runtime (the baseline). Pairs are in that order.
class Comparison {
 public:
  explicit Comparison(const Json& request)
      : request_(request), model_path_(request.at("model").get<std::string>()) {
    options_.simd = request.at("simd");
    options_.dims = request.at("dims").get<decltype(options_.dims)>();
    options_.scoring_only = true;
    for (const std::string name : request.at("query_inputs")) {
      options_.bindings.push_back({name, std::format("query(q{})", options_.bindings.size())});
    }
  }

  // Returns the fields of bench/report.py's Measurement.
  Json MeasureSpeed() {
    const Workload workload = ReadWorkload();
    const std::unique_ptr<Engine> engine = LoadOnnxImport(model_path_, options_);
    const std::unique_ptr<Engine> baseline = LoadOnnxRuntime(model_path_);
    const std::vector<double> single_us = MeasureMicroseconds(*engine, baseline.get(), workload, 1);
    Json response = {{"single_us", single_us},
                     {"gflops", engine->CountFlops() / single_us[0] / 1e3}};
    if (IsEnabled("measure_batch")) {
      const bool batched = std::ranges::all_of(workload.ports(), &onnx_import::Port::batched);
      const std::vector<double> batch_us =
          MeasureMicroseconds(*engine, batched ? baseline.get() : nullptr, workload, kBatchSize);
      // The baseline is the faster of one batched call and one call per document.
      response["batch_us"] = {batch_us[0],
                              batched ? std::min(batch_us[1], single_us[1]) : single_us[1]};
    }
    if (IsEnabled("measure_threads"))
      response["two_thread_speedup"] = MeasureTwoThreadSpeedup(*engine, workload);
    if (IsEnabled("measure_load")) response["load_ms"] = MeasureLoadMilliseconds();
    return response;
  }

  // Returns the process's peak resident megabytes, after loading the model and one call.
  double MeasurePeakMemory() const {
    std::vector<onnx_import::Port> ports;
    onnx_import::Tensors samples;
    for (const std::string file : request_.at("inputs")) {
      const onnx_import::Tensor tensor = onnx_import::Tensor::Read(file).value();
      ports.push_back({tensor.name(), tensor.type(), tensor.shape(), tensor.elements().size});
      samples.emplace(tensor.name(), tensor);
    }
    const Workload workload(ports, samples, /*synthetic_document_count=*/0);
    const std::unique_ptr<Engine> engine = request_.at("engine") == "onnx_import"
                                               ? LoadOnnxImport(model_path_, options_)
                                               : LoadOnnxRuntime(model_path_);
    engine->PrepareCalls(workload, /*batch_size=*/1)->RunCall(0);
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<double>(usage.ru_maxrss) / 1024;
  }

  // Writes the workload as one .pb file per input, so that other benchmarks score the same
  // documents.
  void WriteDocuments() const {
    const std::string directory = request_.at("output_directory");
    onnx_import::WriteOutputs(ReadWorkload().CopyDocuments(), directory).ThrowIfError();
  }

 private:
  double budget_seconds() const { return request_.at("seconds"); }
  bool IsEnabled(const char* key) const { return request_.value(key, false); }

  Workload ReadWorkload() const {
    const onnx_import::ModelFile file = onnx_import::ModelFile::Read(model_path_).value();
    return {file.Import(options_)->inputs(),
            file.ReadInputs(request_.at("data_set").get<std::string>()).value(),
            request_.at("synthetic_document_count")};
  }

  void VerifyOutputs(PreparedCalls& engine_calls, PreparedCalls& baseline_calls,
                     size_t call_count) const {
    const double rtol = request_.at("rtol");
    const double atol = request_.at("atol");
    const auto is_close = [&](double actual, double expected) {
      return actual == expected ||
             std::abs(actual - expected) <= atol + rtol * std::abs(expected) ||
             (std::isnan(actual) && std::isnan(expected));
    };
    const auto all_close = [&](const auto& actual, const auto& expected) {
      return std::ranges::equal(actual, expected, is_close);
    };
    for (size_t call_index = 0; call_index < call_count; ++call_index) {
      engine_calls.RunCall(call_index);
      baseline_calls.RunCall(call_index);
      if (!std::ranges::equal(engine_calls.GetOutputs(), baseline_calls.GetOutputs(), all_close)) {
        throw std::runtime_error(
            std::format("the outputs of call {} differ from ONNX Runtime's (rtol={}, atol={})",
                        call_index, rtol, atol));
      }
    }
  }

  // Returns the microseconds per document of `engine`, then of `baseline` unless it is null.
  std::vector<double> MeasureMicroseconds(Engine& engine, Engine* baseline,
                                          const Workload& workload, size_t batch_size) const {
    const size_t call_count = workload.CountCalls(batch_size);
    const std::unique_ptr<PreparedCalls> engine_calls = engine.PrepareCalls(workload, batch_size);
    const std::unique_ptr<PreparedCalls> baseline_calls =
        baseline ? baseline->PrepareCalls(workload, batch_size) : nullptr;
    std::vector<Action> actions = {MakeScoringPass(*engine_calls, call_count)};
    if (baseline_calls != nullptr) {
      // Dynamic quantisation uses one scale per batch, so batched scores differ from per-document
      // scores.
      if (batch_size == 1 || !IsEnabled("rows_coupled")) {
        const std::unique_ptr<Engine> exact = LoadOnnxRuntime(model_path_, /*is_exact=*/true);
        VerifyOutputs(*engine_calls, *exact->PrepareCalls(workload, batch_size), call_count);
      }
      actions.push_back(MakeScoringPass(*baseline_calls, call_count));
    }
    std::vector<double> times = MeasureMinSeconds(actions, budget_seconds());
    for (double& time : times) time *= 1e6 / static_cast<double>(call_count * batch_size);
    return times;
  }

  // Returns the minimum load time of each engine, excluding its destruction.
  std::vector<double> MeasureLoadMilliseconds() const {
    std::vector<double> min_milliseconds(2, INFINITY);
    double total_seconds = 0;
    for (int round = 0; round < kMinRounds || total_seconds < budget_seconds() / 2; ++round) {
      for (size_t i = 0; i < min_milliseconds.size(); ++i) {
        std::unique_ptr<Engine> engine;
        const auto load = [&] {
          engine = i == 0 ? LoadOnnxImport(model_path_, options_) : LoadOnnxRuntime(model_path_);
        };
        const double elapsed = MeasureSeconds(load, /*repeat_count=*/1);
        total_seconds += elapsed;
        min_milliseconds[i] = std::min(min_milliseconds[i], elapsed * 1e3);
      }
    }
    return min_milliseconds;
  }

  // Returns the throughput of two threads that share `engine`, divided by that of one thread.
  double MeasureTwoThreadSpeedup(Engine& engine, const Workload& workload) const {
    constexpr double kRoundSeconds = 0.02;
    const size_t batch_size = IsEnabled("measure_batch") ? kBatchSize : 1;
    const std::unique_ptr<PreparedCalls> calls[] = {engine.PrepareCalls(workload, batch_size),
                                                    engine.PrepareCalls(workload, batch_size)};
    const Action main_pass = MakeScoringPass(*calls[0], workload.CountCalls(batch_size));
    const Action worker_pass = MakeScoringPass(*calls[1], workload.CountCalls(batch_size));
    const double pass_seconds = MeasureMinSeconds({main_pass}, /*budget_seconds=*/0)[0];
    const auto repeat_count = static_cast<size_t>(std::ceil(kRoundSeconds / pass_seconds));
    double one_thread_seconds = INFINITY;
    double two_thread_seconds = INFINITY;
    for (double total_seconds = 0; total_seconds < budget_seconds();
         total_seconds += one_thread_seconds + two_thread_seconds) {
      one_thread_seconds = std::min(one_thread_seconds, MeasureSeconds(main_pass, repeat_count));
      std::latch start_latch(2);
      double worker_seconds = 0;
      std::thread worker([&] {
        worker_pass();
        start_latch.arrive_and_wait();
        worker_seconds = MeasureSeconds(worker_pass, repeat_count);
      });
      start_latch.arrive_and_wait();
      const double main_seconds = MeasureSeconds(main_pass, repeat_count);
      worker.join();
      two_thread_seconds = std::min(two_thread_seconds, std::max(main_seconds, worker_seconds));
    }
    return 2 * one_thread_seconds / two_thread_seconds;
  }

  const Json& request_;
  std::filesystem::path model_path_;
  onnx_import::Options options_;
};

Json HandleRequest(const Json& request) {
  const std::string operation = request.at("operation");
  if (operation == "machine") {
    return {{"onnx_runtime", GetOnnxRuntimeVersion()},
            {"peak_gflops", MeasurePeakFlops(request.at("simd") == "avx2") / 1e9}};
  }
  if (operation == "speed") return Comparison(request).MeasureSpeed();
  if (operation == "memory") return Comparison(request).MeasurePeakMemory();
  if (operation == "documents") {
    Comparison(request).WriteDocuments();
    return nullptr;
  }
  throw std::invalid_argument(std::format("unknown operation \"{}\"", operation));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (argc != 2)
    throw std::invalid_argument("expected 1 argument, a JSON request; run scripts/bench");
  std::puts(bench::HandleRequest(bench::Json::parse(argv[1])).dump().c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
