// Times loading, and scoring with a serving node's call pattern: one query, then N documents.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "commands.h"
#include "onnx_import/text.h"
#include "terminal.h"

namespace onnx_import::cli {
namespace {

constexpr double kLoadBudgetSeconds = 0.3;
constexpr double kScoreBudgetSeconds = 0.5;
constexpr double kMinRoundSeconds = 0.005;
constexpr double kMaxCycleSeconds = 2;
constexpr int kMinRounds = 3;

template <typename Work>
double MeasureSeconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Calls `round` for at least `seconds`, and returns its minimum, since system noise only adds time.
template <typename Round>
double MeasureMinimum(double seconds, Round round) {
  double best = std::numeric_limits<double>::infinity();
  for (int rounds = 0; rounds < kMinRounds || seconds > 0; ++rounds) {
    seconds -= MeasureSeconds([&] { best = std::min(best, round()); });
  }
  return best;
}

// Floating-point inputs are uniform in [0, 1), integers equal `integer`, and strings are empty.
Tensors MakeSyntheticInputs(const Model& model, double integer) {
  size_t cells = 1;
  for (const Port& port : model.inputs()) cells += port.size;
  const size_t rows = std::clamp<size_t>(100'000 / cells, 1, 1000);
  std::mt19937 random(1);
  Tensors inputs;
  for (const Port& port : model.inputs()) {
    std::vector<double> values(rows * port.size, integer);
    if (IsFloating(port.type)) std::ranges::generate(values, [&] { return random() * 0x1p-32; });
    const std::vector<std::string_view> strings(values.size());
    const Input elements = port.type == ElementType::kString ? Input(strings) : Input(values);
    inputs.emplace(port.name, *Tensor::Copy(elements, port.GetBatchShape(rows)));
  }
  return inputs;
}

// Prefers integer inputs of 1, which mask no token. If the model rejects them, uses 0, which is a
// valid index into every table.
Batch MakeSyntheticBatch(const Model& model) {
  const Tensors ones = MakeSyntheticInputs(model, 1);
  Tensors first_rows;
  for (const Port& port : model.inputs()) {
    first_rows.emplace(port.name,
                       *Tensor::Copy(ones.at(port.name).GetRow(0, port.size), port.shape));
  }
  return *model.PrepareBatch(model.Run(first_rows) ? ones : MakeSyntheticInputs(model, 0),
                             /*single_query=*/true);
}

// A sequence of Score() calls that covers every row of a batch, with preallocated buffers.
class CallCycle {
 public:
  CallCycle(const Model& model, Batch batch, size_t documents)
      : batch_(std::move(batch)),
        documents_per_call_(documents),
        calls_((batch_.document_count + documents - 1) / documents) {
    for (size_t i = 0; i < batch_.inputs.size(); ++i) AddInput(model.inputs()[i], batch_.inputs[i]);
    for (const Port& port : model.outputs()) {
      outputs_.emplace_back(port.type, Allocate(port, documents), documents * port.size);
    }
  }

  size_t call_count() const { return calls_.size(); }

  void RunCall(Scorer& scorer, size_t call) const {
    if (!query_.empty()) scorer.SetQuery(query_).ThrowIfError();
    scorer.Score(documents_per_call_, calls_[call], outputs_).ThrowIfError();
  }

 private:
  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  std::byte* Allocate(const Port& port, size_t rows) {
    const size_t lines = rows * port.size * GetElementBytes(port.type) / sizeof(CacheLine) + 1;
    return memory_.emplace_back(lines).front().bytes;
  }

  void AddInput(const Port& bounded_port, const Tensor& rows) {
    const Shape row_sizes = bounded_port.GetAxisSizes(rows.shape());
    const Port port = bounded_port.WithAxisSizes(row_sizes);
    Shape& axis_sizes = axis_sizes_.emplace_back();
    for (size_t i = 0; i < (port.per_query ? 1 : documents_per_call_); ++i) {
      axis_sizes.append_range(row_sizes);
    }
    if (port.per_query) {
      query_.emplace_back(port.type, rows.elements().data, port.size, axis_sizes);
      return;
    }
    const size_t bytes = port.size * GetElementBytes(port.type);
    std::byte* next = Allocate(port, call_count() * documents_per_call_);
    size_t row = 0;
    for (std::vector<Input>& call : calls_) {
      call.emplace_back(port.type, next, documents_per_call_ * port.size, axis_sizes);
      for (size_t i = 0; i < documents_per_call_; ++i, next += bytes) {
        std::memcpy(next, rows.GetRow(row++ % batch_.document_count, port.size).data, bytes);
      }
    }
  }

  Batch batch_;
  size_t documents_per_call_;
  std::vector<std::vector<Input>> calls_;
  std::vector<Input> query_;
  std::vector<Shape> axis_sizes_;  // By input.
  std::vector<Output> outputs_;
  std::vector<std::vector<CacheLine>> memory_;
};

// Each round runs complete cycles, so that the fastest round is not biased to cheap documents.
double MeasureSecondsPerCall(Scorer& scorer, const CallCycle& cycle) {
  cycle.RunCall(scorer, 0);
  double first_cycle_seconds = 0;
  for (size_t call = 0; call < cycle.call_count();) {
    first_cycle_seconds += MeasureSeconds([&] { cycle.RunCall(scorer, call++); });
    if (first_cycle_seconds > kMaxCycleSeconds)
      return first_cycle_seconds / static_cast<double>(call);
  }
  const auto cycles =
      static_cast<size_t>(kMinRoundSeconds / std::max(first_cycle_seconds, 1e-8)) + 1;
  const auto round = [&] {
    for (size_t i = 0; i < cycles; ++i) {
      for (size_t call = 0; call < cycle.call_count(); ++call) cycle.RunCall(scorer, call);
    }
  };
  return MeasureMinimum(kScoreBudgetSeconds, [&] { return MeasureSeconds(round); }) /
         static_cast<double>(cycles * cycle.call_count());
}

// Returns each step's seconds and floating-point operations for one call.
std::vector<StepProfile> ProfileCall(Scorer& scorer, const CallCycle& cycle, size_t documents,
                                     double seconds_per_call) {
  const auto calls = static_cast<size_t>(kScoreBudgetSeconds / 2 / (seconds_per_call + 1e-6)) + 1;
  scorer.StartProfile();
  for (size_t call = 0; call < calls; ++call) cycle.RunCall(scorer, call % cycle.call_count());
  std::vector<StepProfile> steps = scorer.Profile();
  for (StepProfile& step : steps) {
    step.seconds /= static_cast<double>(calls);
    step.flops *= step.per_query ? 1 : static_cast<double>(documents);
  }
  return steps;
}

struct Timing {
  double load_seconds = 0;
  double call_seconds = 0;
  std::vector<StepProfile> steps;
};

Timing MeasureTiming(const Arguments& arguments) {
  Options options = ReadImportRequest(arguments).options;
  options.per_document = true;
  options.scoring_only = true;
  const ProgressIndicator progress("timing");
  std::optional<Model> model;
  std::optional<Scorer> scorer;
  Timing timing;
  timing.load_seconds = MeasureMinimum(kLoadBudgetSeconds, [&] {
    scorer.reset();
    model.reset();
    return MeasureSeconds([&] {
      model = *Model::Load(arguments.model, options);
      scorer = *model->NewScorer();
    });
  });

  Batch batch = options.samples.empty()
                    ? MakeSyntheticBatch(*model)
                    : *model->PrepareBatch(SelectRuntimeInputs(*model, options.samples),
                                           /*single_query=*/true);
  if (batch.document_count == 0)
    throw Error(Printable(arguments.data_directory) + ": the data has no rows");
  const CallCycle cycle(*model, std::move(batch), arguments.documents_per_call);
  timing.call_seconds = MeasureSecondsPerCall(*scorer, cycle);
  if (arguments.profile) {
    timing.steps = ProfileCall(*scorer, cycle, arguments.documents_per_call, timing.call_seconds);
  }
  return timing;
}

std::string FormatGigaflops(const StepProfile& step) {
  return FormatMeasurement(step.seconds > 0 ? step.flops / step.seconds / 1e9 : 0);
}

std::string FormatColumn(const std::string& text, size_t width) {
  return std::string(width - std::min(width, text.size()), ' ') + text + "  ";
}

std::string FormatStepLine(const StepProfile& step) {
  constexpr size_t kMaxListedNodes = 4;
  std::string line = FormatColumn(FormatMeasurement(step.seconds * 1e6), 9) +
                     FormatColumn(FormatGigaflops(step), 8) +
                     (step.per_query ? "query     " : "document  ") + step.kernel;
  for (size_t i = 0; i < std::min(step.nodes.size(), kMaxListedNodes); ++i) {
    line += (i == 0 ? ": " : ", ") + step.nodes[i];
  }
  if (step.nodes.size() > kMaxListedNodes) {
    line += " and " + std::to_string(step.nodes.size() - kMaxListedNodes) + " more";
  }
  return line + "\n";
}

std::string FormatStepJson(const StepProfile& step) {
  std::string nodes;
  for (const std::string& node : step.nodes)
    nodes += (nodes.empty() ? "" : ", ") + JsonString(node);
  return "{\"kernel\": " + JsonString(step.kernel) +
         ", \"per_query\": " + (step.per_query ? "true" : "false") +
         ", \"us_per_call\": " + FormatMeasurement(step.seconds * 1e6) +
         ", \"gflops\": " + FormatGigaflops(step) + ", \"nodes\": [" + nodes + "]}";
}

}  // namespace

int ExecuteBench(const Arguments& arguments) {
  const Timing timing = MeasureTiming(arguments);
  const std::string load_ms = FormatMeasurement(timing.load_seconds * 1e3);
  const std::string us_per_document = FormatMeasurement(
      timing.call_seconds * 1e6 / static_cast<double>(arguments.documents_per_call));
  const std::string documents = std::to_string(arguments.documents_per_call);
  std::string steps;
  if (arguments.json) {
    for (const StepProfile& step : timing.steps)
      steps += (steps.empty() ? "\n " : ",\n ") + FormatStepJson(step);
    Print("{\"load_ms\": " + load_ms + ", \"us_per_document\": " + us_per_document +
          ", \"documents\": " + documents +
          (arguments.profile ? ", \"steps\": [" + steps + "]}\n" : "}\n"));
    return kExitSuccess;
  }
  if (arguments.profile) steps = "\n  us/call   GFLOP/s  stage     kernel: nodes\n";
  for (const StepProfile& step : timing.steps) steps += FormatStepLine(step);
  Print("load   " + load_ms + " ms\nscore  " + us_per_document + " us per document, at " +
        documents + " per call\n" + steps);
  return kExitSuccess;
}

}  // namespace onnx_import::cli
