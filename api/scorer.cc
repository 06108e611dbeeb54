#include "onnx_import/scorer.h"

#include <algorithm>
#include <cstdint>

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/size_ports.h"
#include "base/error.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

// The requirements on one buffer of a SetQuery() or Score() call.
struct BufferSpec {
  size_t size;          // The element count for one document.
  uint32_t port_index;  // Into the signature's ports, and the engine's pointer array.
  ElementType type;
  uint8_t alignment_mask;  // The address bits that must be 0.
  bool is_dynamic;         // Whether `size` is only an upper bound.

  template <typename Void>
  bool HasSize(const Buffer<Void>& buffer, size_t document_count) const {
    size_t expected = 0;
    return (!__builtin_mul_overflow(size, document_count, &expected) && buffer.size == expected) ||
           is_dynamic;
  }

  template <typename Void>
  bool Matches(const Buffer<Void>& buffer, size_t document_count) const {
    return buffer.type == type && HasSize(buffer, document_count) &&
           (reinterpret_cast<uintptr_t>(buffer.data) & alignment_mask) == 0 &&
           (buffer.data != nullptr || buffer.size == 0);
  }
};

std::vector<BufferSpec> MakeBufferSpecs(std::span<const Port> ports, bool per_query) {
  std::vector<BufferSpec> specs;
  for (uint32_t i = 0; i < ports.size(); ++i) {
    const size_t alignment = std::min(GetElementBytes(ports[i].type), alignof(double));
    if (ports[i].per_query == per_query) {
      specs.push_back({ports[i].size, i, ports[i].type, static_cast<uint8_t>(alignment - 1),
                       !ports[i].dynamic_axes.empty()});
    }
  }
  return specs;
}

// Stores each buffer's address in `pointers`. Returns false if any buffer does not match its spec.
template <typename Void>
[[gnu::always_inline]] inline bool BindBuffers(std::span<const BufferSpec> specs,
                                               std::span<const Buffer<Void>> buffers,
                                               size_t document_count, Void** pointers) {
  if (buffers.size() != specs.size()) return false;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (!specs[i].Matches(buffers[i], document_count)) return false;
    pointers[specs[i].port_index] = buffers[i].data;
  }
  return true;
}

// Describes why BindBuffers failed. `role` is "input", "query input" or "output".
template <typename Void>
[[gnu::noinline]] Status MakeBufferMismatchError(const Signature& signature,
                                                 std::span<const Port> ports, const char* role,
                                                 std::span<const BufferSpec> specs,
                                                 std::span<const Buffer<Void>> buffers,
                                                 size_t document_count) {
  return CatchExceptions(signature.error_context, [&] {
    if (buffers.size() != specs.size()) {
      std::string names;
      for (const BufferSpec& spec : specs) names += " " + Quoted(ports[spec.port_index].name);
      oi::ThrowInvalidInput("got {} {} buffers, expected {}{}{}", buffers.size(), role,
                            specs.size(), names.empty() ? "" : ":", names);
    }
    size_t i = 0;
    while (specs[i].Matches(buffers[i], document_count)) ++i;
    const Port& port = ports[specs[i].port_index];
    const std::string name = absl::StrCat(role, " ", Quoted(port.name));
    if (buffers[i].type != port.type) {
      oi::ThrowInvalidInput("{}: expected a buffer of {} elements, got {}", name,
                            ToString(port.type), ToString(buffers[i].type));
    }
    if (!specs[i].HasSize(buffers[i], document_count)) {
      oi::ThrowInvalidInput("{} has the shape {}: expected a buffer of {} x {} elements, got {}",
                            name, ToString(port.shape), document_count, port.size, buffers[i].size);
    }
    oi::ThrowInvalidInput("{}: the buffer is null or not aligned for {}", name,
                          ToString(port.type));
  });
}

// Throws unless each of `buffers` has one entry in `axis_sizes` for each dynamic axis and document.
// An output may instead have none.
template <typename Void>
void CheckAxisSizeCounts(std::span<const Port> ports, std::span<const BufferSpec> specs,
                         std::span<const Buffer<Void>> buffers, size_t document_count) {
  constexpr bool kIsInput = std::is_const_v<Void>;
  if (buffers.size() != specs.size()) {
    oi::ThrowInvalidInput("got {} {} buffers, expected {}", buffers.size(),
                          kIsInput ? "input" : "output", specs.size());
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    const Port& port = ports[specs[i].port_index];
    const size_t actual = buffers[i].axis_sizes.size();
    size_t expected = 0;
    if (!__builtin_mul_overflow(document_count, port.dynamic_axes.size(), &expected) &&
        (actual == expected || (actual == 0 && !kIsInput))) {
      continue;
    }
    throw oi::MakeError(
        oi::ErrorCode::kInvalidInput,
        "expected {} x {} axis_sizes, one for each document and dynamic axis, got {}",
        document_count, port.dynamic_axes.size(), actual)
        .AddContext(kIsInput ? oi::ContextKind::kInput : oi::ContextKind::kOutput, port.name);
  }
}

template <typename Void>
[[noreturn]] void ThrowElementCountError(const Port& port, const Buffer<Void>& buffer,
                                         const char* relation) {
  throw oi::MakeError(oi::ErrorCode::kInvalidInput,
                      "the buffer has {} elements, {} than the sizes of the documents require",
                      buffer.size, relation)
      .AddContext(std::is_const_v<Void> ? oi::ContextKind::kInput : oi::ContextKind::kOutput,
                  port.name);
}

// Points `pointers` to the elements of the current chunk of `sizes`. `offsets` has the elements of
// each port that precede the chunk, and is advanced.
template <typename Void>
void BindChunk(std::span<const Port> ports, std::span<const BufferSpec> specs,
               std::span<const Buffer<Void>> buffers, const SizePorts& sizes,
               std::span<size_t> offsets, std::span<Void*> pointers) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  for (size_t i = 0; i < specs.size(); ++i) {
    const size_t port = specs[i].port_index;
    pointers[port] =
        static_cast<Byte*>(buffers[i].data) + offsets[port] * GetElementBytes(specs[i].type);
    offsets[port] += sizes.CountElements(port);
    if (offsets[port] > buffers[i].size) ThrowElementCountError(ports[port], buffers[i], "fewer");
  }
}

// The state that only a model with run-time sizes needs.
struct DynamicState {
  explicit DynamicState(const oi::Plan& plan)
      : query_sizes(plan.inputs()),
        input_sizes(plan.inputs()),
        output_sizes(plan.outputs()),
        input_offsets(plan.inputs().size()),
        output_offsets(plan.outputs().size()) {}

  SizePorts query_sizes;
  SizePorts input_sizes;
  SizePorts output_sizes;
  std::vector<size_t> input_offsets;
  std::vector<size_t> output_offsets;
};

}  // namespace

struct Scorer::State {
  oi::Scorer engine;
  std::vector<BufferSpec> query_specs;
  std::vector<BufferSpec> document_specs;
  std::vector<BufferSpec> output_specs;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  // Tracked here, since the engine keeps its previous query if SetQuery() rejects the buffers.
  bool has_query;
  oi::Plan plan;
  std::shared_ptr<const Signature> signature;
  std::unique_ptr<DynamicState> dynamic;  // Null if all sizes are static.
  bool is_profiling = false;

  void LoadQuerySizes(std::span<const Input> buffers) const {
    CheckAxisSizeCounts(signature->inputs, query_specs, buffers, 1);
    SizePorts& sizes = dynamic->query_sizes;
    sizes.StartChunk(0, 1);
    for (size_t i = 0; i < buffers.size(); ++i) {
      const size_t port = query_specs[i].port_index;
      sizes.LoadSizes(port, buffers[i].axis_sizes, /*per_query=*/true);
      if (const size_t expected = sizes.CountElements(port); buffers[i].size != expected) {
        ThrowElementCountError(signature->inputs[port], buffers[i],
                               buffers[i].size < expected ? "fewer" : "more");
      }
    }
  }

  // Scores in chunks, so that the buffers of the size ports have a fixed capacity.
  void ScoreDynamic(size_t document_count, std::span<const Input> input_buffers,
                    std::span<const Output> output_buffers, bool only_sizes) {
    CheckAxisSizeCounts(signature->inputs, document_specs, input_buffers, document_count);
    CheckAxisSizeCounts(signature->outputs, output_specs, output_buffers, document_count);
    std::ranges::fill(dynamic->input_offsets, 0);
    std::ranges::fill(dynamic->output_offsets, 0);
    for (size_t first = 0; first < document_count; first += SizePorts::kChunkSize) {
      const size_t count = std::min(SizePorts::kChunkSize, document_count - first);
      const auto throw_if_failed = [&](std::optional<oi::Failure> failure) {
        if (!failure) return;
        if (failure->document != oi::Failure::kQuery)
          failure->document += static_cast<int64_t>(first);
        throw plan.MakeFailureError(*failure);
      };
      dynamic->input_sizes.StartChunk(first, count);
      dynamic->output_sizes.StartChunk(first, count);
      for (size_t i = 0; i < input_buffers.size(); ++i) {
        dynamic->input_sizes.LoadSizes(document_specs[i].port_index, input_buffers[i].axis_sizes,
                                       /*per_query=*/false);
      }
      throw_if_failed(engine.ComputeOutputSizes(static_cast<int64_t>(count), inputs, outputs));
      for (size_t i = 0; i < output_buffers.size(); ++i) {
        if (output_buffers[i].axis_sizes.empty()) continue;
        dynamic->output_sizes.StoreSizes(i, output_buffers[i].axis_sizes);
      }
      if (only_sizes) continue;
      BindChunk<const void>(signature->inputs, document_specs, input_buffers, dynamic->input_sizes,
                            dynamic->input_offsets, inputs);
      BindChunk<void>(signature->outputs, output_specs, output_buffers, dynamic->output_sizes,
                      dynamic->output_offsets, outputs);
      throw_if_failed(engine.Score(static_cast<int64_t>(count), inputs, outputs));
    }
    for (size_t i = 0; !only_sizes && i < input_buffers.size(); ++i) {
      const size_t port = document_specs[i].port_index;
      if (dynamic->input_offsets[port] != input_buffers[i].size) {
        ThrowElementCountError(signature->inputs[port], input_buffers[i], "more");
      }
    }
  }

  [[gnu::noinline]] Status MakeFailureError(const oi::Failure& failure) const {
    return CatchExceptions(signature->error_context, [&] { throw plan.MakeFailureError(failure); });
  }
};

Scorer MakeScorer(const oi::Plan& plan, std::shared_ptr<const Signature> signature) {
  auto state = std::make_unique<StateAccess::ScorerState>(StateAccess::ScorerState{
      .engine = oi::Scorer(plan),
      .query_specs = MakeBufferSpecs(signature->inputs, true),
      .document_specs = MakeBufferSpecs(signature->inputs, false),
      .output_specs = MakeBufferSpecs(signature->outputs, false),
      .inputs = std::vector<const void*>(plan.inputs().size()),
      .outputs = std::vector<void*>(plan.outputs().size()),
      .has_query = std::ranges::none_of(signature->inputs, &Port::per_query),
      .plan = plan,
      .signature = std::move(signature)});
  if (plan.HasRuntimeSizes()) {
    state->dynamic = std::make_unique<DynamicState>(state->plan);
    for (size_t port = state->signature->inputs.size(); port < state->inputs.size(); ++port) {
      state->inputs[port] =
          (plan.IsQueryInput(port) ? state->dynamic->query_sizes : state->dynamic->input_sizes)
              .data(port);
    }
    for (size_t port = state->signature->outputs.size(); port < state->outputs.size(); ++port) {
      state->outputs[port] = state->dynamic->output_sizes.data(port);
    }
  }
  return StateAccess::Make<Scorer>(std::move(state));
}

Scorer::Scorer(std::unique_ptr<State> state) : state_(std::move(state)) {}
Scorer::Scorer(Scorer&& other) noexcept = default;
Scorer& Scorer::operator=(Scorer&& other) noexcept = default;
Scorer::~Scorer() = default;

Status Scorer::SetQuery(std::span<const Input> inputs) {
  State& state = *state_;
  state.has_query = state.query_specs.empty();
  if (!BindBuffers(state.query_specs, inputs, 1, state.inputs.data())) [[unlikely]] {
    const Signature& signature = *state.signature;
    return MakeBufferMismatchError(signature, signature.inputs, "query input", state.query_specs,
                                   inputs, 1);
  }
  if (inputs.empty()) return {};
  if (state.dynamic != nullptr) [[unlikely]] {
    Status status =
        CatchExceptions(state.signature->error_context, [&] { state.LoadQuerySizes(inputs); });
    if (!status) return status;
  }
  if (const auto failure = state.engine.SetQuery(state.inputs))
    return state.MakeFailureError(*failure);
  state.has_query = true;
  return {};
}

Status Scorer::Score(size_t document_count, std::span<const Input> inputs,
                     std::span<const Output> outputs) {
  State& state = *state_;
  const Signature& signature = *state.signature;
  if (!BindBuffers(state.document_specs, inputs, document_count, state.inputs.data()))
      [[unlikely]] {
    return MakeBufferMismatchError(signature, signature.inputs, "input", state.document_specs,
                                   inputs, document_count);
  }
  if (!BindBuffers(state.output_specs, outputs, document_count, state.outputs.data()))
      [[unlikely]] {
    return MakeBufferMismatchError(signature, signature.outputs, "output", state.output_specs,
                                   outputs, document_count);
  }
  if (!state.has_query) [[unlikely]]
    return state.MakeFailureError({.kind = oi::Failure::Kind::kNoQuery});
  if (state.dynamic != nullptr) [[unlikely]] {
    return CatchExceptions(signature.error_context, [&] {
      state.ScoreDynamic(document_count, inputs, outputs, /*only_sizes=*/false);
    });
  }
  if (const auto failure =
          state.engine.Score(static_cast<int64_t>(document_count), state.inputs, state.outputs)) {
    return state.MakeFailureError(*failure);
  }
  return {};
}

Status Scorer::ComputeOutputSizes(size_t document_count, std::span<const Input> inputs,
                                  std::span<const Output> outputs) {
  State& state = *state_;
  if (!state.has_query) return state.MakeFailureError({.kind = oi::Failure::Kind::kNoQuery});
  if (state.dynamic == nullptr) return {};
  return CatchExceptions(state.signature->error_context, [&] {
    state.ScoreDynamic(document_count, inputs, outputs, /*only_sizes=*/true);
  });
}

void ScorerRecycler::operator()(Scorer* scorer) const noexcept {
  std::unique_ptr<Scorer> idle(scorer);
  Scorer::State* state = idle->state_.get();
  if (pool_ == nullptr || state == nullptr || state->is_profiling) return;
  state->has_query = state->query_specs.empty();
  pool_->Release(std::move(idle));
}

void Scorer::StartProfile() {
  state_->is_profiling = true;
  state_->engine.StartProfile();
}

std::vector<StepProfile> Scorer::Profile() const {
  std::vector<StepProfile> steps;
  for (oi::StepProfile& step : state_->engine.GetProfile()) {
    steps.push_back({std::move(step.kernel), std::move(step.nodes),
                     step.stage != oi::Stage::kDocument, step.flops, step.seconds});
  }
  return steps;
}

}  // namespace onnx_import
