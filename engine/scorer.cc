#include "engine/scorer.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/strings.h"
#include "engine/packed_block.h"
#include "engine/schedule.h"
#include "engine/steps/io_steps.h"
#include "engine/steps/port_layout.h"
#include "engine/thread_pool.h"

namespace oi {
namespace {

constexpr int64_t kNoDocument = std::numeric_limits<int64_t>::max();

std::string FormatMissingQueryError(const Schedule& schedule) {
  std::string message = "Score() requires a successful SetQuery()";
  for (size_t i = 0; i < schedule.inputs.size(); ++i) {
    if (!schedule.is_query_input[i]) continue;
    return absl::StrCat(message, ": query input ", Quoted(schedule.inputs[i].name), " is not set");
  }
  return message;
}

}  // namespace

Plan::Plan(const Program& program, const PlanOptions& options)
    : schedule_(std::make_shared<const Schedule>(MakeSchedule(program, options))) {}

Plan::Plan(std::shared_ptr<const Schedule> schedule) : schedule_(std::move(schedule)) {}

std::span<const Port> Plan::inputs() const { return schedule_->inputs; }
std::span<const Port> Plan::outputs() const { return schedule_->outputs; }
bool Plan::IsQueryInput(size_t input) const { return schedule_->is_query_input[input]; }
bool Plan::HasRuntimeSizes() const { return schedule_->HasRuntimeSizes(); }
size_t Plan::scorer_bytes() const { return schedule_->arena_bytes; }

Error Plan::MakeFailureError(const Failure& failure) const {
  const Schedule& schedule = *schedule_;
  const auto add_document = [&](const Error& error) {
    if (failure.document == Failure::kQuery) return error.AddContext("query");
    return error.AddContext(ContextKind::kDocument, std::to_string(failure.document));
  };
  switch (failure.kind) {
    case Failure::Kind::kInvalidSize:
      return add_document(
          MakeError(ErrorCode::kInvalidInput, "dimension {} has size {}, which is not in [1, {}]",
                    Quoted(schedule.inputs[failure.index].name), DoubleToString(failure.value),
                    schedule.max_sizes[failure.index]));
    case Failure::Kind::kInexactInteger: {
      const std::string& name = schedule.inputs[failure.index].name;
      if (schedule.inputs[failure.index].is_internal()) {
        return add_document(
            MakeError(ErrorCode::kUnsupported,
                      "the value {} contains an integer whose magnitude exceeds 2^53", Quoted(name))
                .AddFix({"reduce it with Mod or BitwiseAnd before any other operator reads it"}));
      }
      return add_document(MakeError(ErrorCode::kUnsupported,
                                    "input {} contains an integer whose magnitude exceeds 2^53, "
                                    "which a ranking expression cannot represent exactly",
                                    Quoted(name))
                              .AddFix({"map such ids to a smaller range"})
                              .AddSubject(ContextKind::kInput, name));
    }
    case Failure::Kind::kInvalidUtf8:
      return add_document(
          MakeError(ErrorCode::kInvalidInput,
                    "the value {} is computed from a string that is not valid UTF-8",
                    Quoted(schedule.inputs[failure.index].name)));
    case Failure::Kind::kCheck:
      return add_document(MakeCheckError(
          schedule.check_metadata, schedule.check_metadata.checks[failure.index], failure.value));
    case Failure::Kind::kUnknownString: {
      const std::string& name = schedule.outputs[failure.index].name;
      return add_document(
          MakeError(ErrorCode::kCheckFailed,
                    "output {} contains a hash that matches no string in the model or its inputs",
                    Quoted(name))
              .AddSubject(ContextKind::kOutput, name));
    }
    case Failure::Kind::kNoQuery:
      return Error(FormatMissingQueryError(schedule));
  }
  std::unreachable();
}

std::vector<StepProfile> Plan::GetStepProfiles() const {
  std::vector<StepProfile> steps;
  for (const Stage stage : {Stage::kQuery, Stage::kDocument}) {
    for (const Schedule::Entry& entry :
         stage == Stage::kQuery ? schedule_->query_steps : schedule_->document_steps) {
      steps.push_back({.kernel = entry.kernel, .stage = stage, .flops = entry.flops});
      for (const int node : entry.nodes) {
        steps.back().nodes.push_back(Printable(schedule_->node_names[node]));
      }
    }
  }
  return steps;
}

class Scorer::State {
 public:
  explicit State(const Plan& plan)
      : plan_(plan),
        schedule_(*plan.schedule_),
        arena_(AllocateAligned(schedule_.arena_bytes + kCacheLineBytes)) {
    if (schedule_.thread_count > 1) pool_ = std::make_unique<ThreadPool>(schedule_.thread_count);
    for (const Schedule::Buffer& buffer : schedule_.buffers) {
      buffers_.push_back(buffer.arena_offset ? arena_.get() + *buffer.arena_offset
                                             : CastToMutable(buffer.constant.get()));
    }
    for (size_t i = 0; i < schedule_.inputs.size(); ++i) {
      if (!schedule_.is_query_input[i])
        AddDocumentPort(schedule_.inputs[i], GetInputBufferId(0), i);
    }
    for (size_t i = 0; i < schedule_.outputs.size(); ++i) {
      AddDocumentPort(schedule_.outputs[i], GetOutputBufferId(schedule_.inputs.size(), 0), i);
    }
    // The other ports advance by sizes that they read from the size ports.
    std::ranges::stable_partition(ports_, [](const DocumentPort& port) { return !port.is_size; });
    if (schedule_.packing) block_ = std::make_unique<PackedBlock>(schedule_, buffers_);
    if (schedule_.output_sizes) {
      output_sizes_ = std::make_unique<State>(Plan(schedule_.output_sizes));
    }
    for (const Schedule::Entry& entry : schedule_.query_steps) steps_.push_back(entry.step.get());
    first_document_step_ = steps_.size();
    for (const Schedule::Entry& entry : schedule_.document_steps)
      steps_.push_back(entry.step.get());
    if (!std::ranges::contains(schedule_.is_query_input, true)) has_query_ = !RunQuery();
  }

  std::optional<Failure> SetQuery(std::span<const void* const> inputs) {
    std::optional<Failure> failure = FindInvalidSize(Stage::kQuery, 1, inputs);
    if (!failure && output_sizes_) failure = output_sizes_->SetQuery(inputs);
    if (!failure && first_document_step_ > 0) {
      std::ranges::transform(inputs, buffers_.begin() + GetInputBufferId(0), CastToMutable);
      failure = RunQuery();
    }
    has_query_ = !failure;
    return failure;
  }

  // Also writes the sizes of the documents that precede a failing one.
  std::optional<Failure> ComputeOutputSizes(int64_t document_count,
                                            std::span<const void* const> inputs,
                                            std::span<void* const> outputs) {
    if (!has_query_) return Failure{.kind = Failure::Kind::kNoQuery};
    const std::optional<Failure> failure =
        FindInvalidSize(Stage::kDocument, document_count, inputs);
    // A size program has no checks, so it cannot fail on valid sizes.
    if (output_sizes_) {
      output_sizes_->Score(failure ? failure->document : document_count, inputs, outputs);
    }
    return failure;
  }

  std::optional<Failure> Score(int64_t document_count, std::span<const void* const> inputs,
                               std::span<void* const> outputs) {
    if (!has_query_) return Failure{.kind = Failure::Kind::kNoQuery};
    if (!has_runtime_sizes_) return ScoreBlocks(document_count, inputs, outputs);
    const std::optional<Failure> size_failure = ComputeOutputSizes(document_count, inputs, outputs);
    const std::optional<Failure> failure =
        ScoreBlocks(size_failure ? size_failure->document : document_count, inputs, outputs);
    return failure ? failure : size_failure;
  }

  void StartProfile() { seconds_.assign(steps_.size(), 0); }

  std::vector<StepProfile> GetProfile() const {
    std::vector<StepProfile> steps = plan_.GetStepProfiles();
    for (size_t i = 0; i < seconds_.size(); ++i) steps[i].seconds = seconds_[i];
    return steps;
  }

 private:
  // A port whose buffer has elements for each document.
  struct DocumentPort {
    BufferId buffer = 0;
    PortLayout layout;
    int64_t element_bytes = 0;
    bool is_size = false;
  };

  // Inputs and constants share the mutable pointer table `buffers_`, but no step writes to them.
  static std::byte* CastToMutable(const void* buffer) {
    return static_cast<std::byte*>(const_cast<void*>(buffer));
  }

  // Requires valid sizes.
  std::optional<Failure> ScoreBlocks(int64_t document_count, std::span<const void* const> inputs,
                                     std::span<void* const> outputs) {
    std::ranges::transform(inputs, buffers_.begin() + GetInputBufferId(0), CastToMutable);
    std::ranges::transform(outputs, buffers_.begin() + GetOutputBufferId(inputs.size(), 0),
                           CastToMutable);
    Failure failure{.document = kNoDocument};
    Frame frame{buffers_.data(), 1, &failure, pool_.get()};
    for (int64_t scored_count = 0, block_size = 0; scored_count < document_count;
         scored_count += block_size) {
      if (block_) {
        block_size = ScorePackedBlock(document_count - scored_count, frame);
      } else {
        if (scored_count > 0) AdvancePortBuffers(block_size);
        frame.document_count = block_size = ChooseNextBlockSize(document_count - scored_count);
        RunSteps(first_document_step_, steps_.size(), frame);
      }
      if (failure.document != kNoDocument) {
        failure.document += scored_count;
        return failure;
      }
    }
    return std::nullopt;
  }

  // Splits the last two blocks evenly if the last would be too small to amortise its overhead.
  int64_t ChooseNextBlockSize(int64_t remaining) const {
    if (remaining <= schedule_.block_size) return remaining;
    return remaining < schedule_.block_size + schedule_.block_size / 2 ? remaining / 2
                                                                       : schedule_.block_size;
  }

  // Scores as many of `remaining` documents as fit in a block, and returns their number.
  int64_t ScorePackedBlock(int64_t remaining, const Frame& prototype) {
    size_t first = first_document_step_ + schedule_.packing->prologue_step_count;
    block_->Clear(prototype);
    while (std::ssize(block_->documents()) < remaining && !block_->IsFull()) {
      const Failure earlier_failure = *prototype.failure;
      RunSteps(first_document_step_, first, block_->StartDocument());
      if (!block_->TryAddDocument()) {
        *prototype.failure = earlier_failure;
        break;
      }
      AdvancePortBuffers(1);
    }
    const Frame packed = block_->MakePackedFrame();
    const auto is_packed = [&](size_t step) {
      return schedule_.document_steps[step - first_document_step_].is_packed;
    };
    for (size_t end = first; first < steps_.size(); first = end) {
      while (end < steps_.size() && is_packed(end) == is_packed(first)) ++end;
      for (const Frame& frame : is_packed(first) ? std::span(&packed, 1) : block_->documents()) {
        RunSteps(first, end, frame);
      }
    }
    return std::ssize(block_->documents());
  }

  void AddDocumentPort(const Port& port, BufferId first_buffer, size_t index) {
    const PortLayout layout(port, first_buffer);
    ports_.push_back({first_buffer + static_cast<BufferId>(index), layout,
                      static_cast<int64_t>(GetElementBytes(port.element)), port.is_size});
  }

  void AdvancePortBuffers(int64_t document_count) {
    for (const DocumentPort& port : ports_) {
      if (buffers_[port.buffer] == nullptr) continue;
      buffers_[port.buffer] +=
          document_count * port.layout.CountElements(buffers_.data()) * port.element_bytes;
    }
  }

  // Checks the size inputs of `stage`.
  std::optional<Failure> FindInvalidSize(Stage stage, int64_t document_count,
                                         std::span<const void* const> inputs) const {
    if (!has_runtime_sizes_) return std::nullopt;
    const bool is_query = stage == Stage::kQuery;
    for (int64_t document = 0; document < document_count; ++document) {
      for (int i = 0; i < std::ssize(inputs); ++i) {
        if (schedule_.max_sizes[i] == 0 || schedule_.is_query_input[i] != is_query) continue;
        const int64_t size = static_cast<const int64_t*>(inputs[i])[document];
        if (size >= 1 && size <= schedule_.max_sizes[i]) continue;
        return Failure{is_query ? Failure::kQuery : document, Failure::Kind::kInvalidSize, i,
                       static_cast<double>(size)};
      }
    }
    return std::nullopt;
  }

  std::optional<Failure> RunQuery() {
    Failure failure{.document = kNoDocument};
    RunSteps(0, first_document_step_, {buffers_.data(), 1, &failure, pool_.get()});
    if (std::exchange(failure.document, Failure::kQuery) == kNoDocument) return std::nullopt;
    return failure;
  }

  void RunSteps(size_t first, size_t end, const Frame& frame) {
    if (!seconds_.empty()) return RunStepsTimed(first, end, frame);
    for (const Step* step : std::span(steps_).subspan(first, end - first)) step->Run(frame);
  }

  void RunStepsTimed(size_t first, size_t end, const Frame& frame) {
    auto before = std::chrono::steady_clock::now();
    for (size_t i = first; i < end; ++i) {
      steps_[i]->Run(frame);
      const auto after = std::chrono::steady_clock::now();
      seconds_[i] += std::chrono::duration<double>(after - std::exchange(before, after)).count();
    }
  }

  Plan plan_;
  const Schedule& schedule_;
  std::shared_ptr<std::byte> arena_;
  std::unique_ptr<ThreadPool> pool_;
  std::vector<std::byte*> buffers_;
  std::vector<DocumentPort> ports_;
  bool has_runtime_sizes_ = schedule_.HasRuntimeSizes();
  std::unique_ptr<State> output_sizes_;  // Runs `schedule_.output_sizes`.
  std::unique_ptr<PackedBlock> block_;   // Null unless the plan packs tokens.
  std::vector<const Step*> steps_;
  size_t first_document_step_ = 0;
  bool has_query_ = false;
  std::vector<double> seconds_;  // Elapsed time per step. Empty unless profiling.
};

Scorer::Scorer(const Plan& plan) : state_(std::make_unique<State>(plan)) {}
Scorer::Scorer(Scorer&&) noexcept = default;
Scorer& Scorer::operator=(Scorer&&) noexcept = default;
Scorer::~Scorer() = default;

std::optional<Failure> Scorer::SetQuery(std::span<const void* const> inputs) {
  return state_->SetQuery(inputs);
}

std::optional<Failure> Scorer::ComputeOutputSizes(int64_t document_count,
                                                  std::span<const void* const> inputs,
                                                  std::span<void* const> outputs) {
  return state_->ComputeOutputSizes(document_count, inputs, outputs);
}

std::optional<Failure> Scorer::Score(int64_t document_count, std::span<const void* const> inputs,
                                     std::span<void* const> outputs) {
  return state_->Score(document_count, inputs, outputs);
}

void Scorer::StartProfile() { state_->StartProfile(); }
std::vector<StepProfile> Scorer::GetProfile() const { return state_->GetProfile(); }

}  // namespace oi
