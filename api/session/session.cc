#include "onnx_import/session.h"

#include <algorithm>
#include <ranges>

#include "api/exceptions.h"
#include "api/object_pool.h"
#include "api/output_aliases.h"
#include "api/session/executor.h"
#include "api/session/owned_outputs.h"
#include "api/session/specialization_cache.h"
#include "api/tensors/tensors.h"
#include "base/strings.h"

namespace onnx_import {
namespace {

using OutputLayout = Executor::OutputLayout;

// The second size applies to a model with so many dynamic axes that the first exceeds a limit.
constexpr int64_t kProbeSize = 32;
constexpr int64_t kMinProbeSize = 2;

// Only an input that could be a shape, a list of axes or a similar parameter may become a constant.
// For any other, each call would compile a plan.
bool CanBeShapeParameter(const TensorView& input) {
  constexpr size_t kMaxElements = 64;
  return input.shape.size() <= 1 && input.elements.size <= kMaxElements &&
         input.elements.type != ElementType::kString;
}

Tensor CopyToTensor(const TensorView& view) {
  return *Tensor::Copy(view.elements, {view.shape.begin(), view.shape.end()});
}

SessionSource MakeSessionSource(const ModelFile& file, const Options& options) {
  const StateAccess::FileState& state = StateAccess::GetState(file);
  if (state.onnx() == nullptr) {
    throw oi::MakeError(oi::ErrorCode::kUnsupported, "a manifest has fixed sizes")
        .AddFix({"create the session from the ONNX model"});
  }
  oi::ImportOptions import_options = MakeImportOptions(state, options);
  std::vector<std::string> aliases = TakeOutputAliases(state, import_options.outputs);
  import_options.samples.clear();
  import_options.per_document = false;
  InputDeclarations declarations = DeclareInputs(*state.onnx(), import_options);
  import_options.bindings.clear();
  MakePlanOptions(options);  // Validates them, even if the first compilation is deferred.
  return {file,
          std::move(import_options),
          {.scoring_only = true,
           .simd = options.simd,
           .precision = options.precision,
           .threads = options.threads},
          std::move(declarations),
          std::move(aliases)};
}

// Returns the largest size of each axis among the documents of each input.
std::vector<Shape> ComputeEnvelopes(size_t document_count, std::span<const TensorView> inputs) {
  std::vector<Shape> envelopes;
  for (const TensorView& input : inputs) {
    Shape& envelope =
        envelopes.emplace_back(std::from_range, GetDocumentShape(input, 0, document_count));
    for (size_t document = 1; input.has_document_shapes && document < document_count; ++document) {
      std::ranges::transform(envelope, GetDocumentShape(input, document, document_count),
                             envelope.begin(), std::ranges::max);
    }
  }
  return envelopes;
}

// Passes the concatenation of each output of `documents` to `allocator`.
void ConcatenateOutputs(std::span<const TensorInfo> outputs,
                        std::span<const std::vector<Tensor>> documents,
                        OutputAllocator& allocator) {
  std::vector<Shape> shapes(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Input elements(documents.empty() ? outputs[i].type : documents[0][i].type(), nullptr, 0);
    for (const std::vector<Tensor>& document : documents) {
      if (document[i].shape().size() != documents[0][i].shape().size()) {
        throw oi::MakeError(oi::ErrorCode::kUnsupported, "its rank differs between documents")
            .AddContext(oi::ContextKind::kOutput, outputs[i].name);
      }
      shapes[i].append_range(document[i].shape());
      elements.size += document[i].elements().size;
    }
    auto* next = static_cast<std::byte*>(allocator.Allocate(i, {elements, shapes[i], true}));
    for (const std::vector<Tensor>& document : documents) {
      const Input part = document[i].elements();
      next = std::copy_n(static_cast<const std::byte*>(part.data),
                         part.size * GetElementBytes(part.type), next);
    }
  }
  allocator.Finish();
}

}  // namespace

struct Session::State {
  State(const ModelFile& file, const Options& options)
      : source(MakeSessionSource(file, options)),
        error_context(StateAccess::GetState(source.file).error_context) {
    const SpecializationCache::Pointer probe = CompileProbe(kProbeSize);
    outputs = DeclareOutputs(*StateAccess::GetState(file).onnx(), source.import_options,
                             probe ? probe->model().outputs() : std::span<const Port>());
    for (auto [output, alias] : std::views::zip(outputs, source.output_aliases)) {
      if (!alias.empty()) output.name = alias;
    }
  }

  // Compiles for plausible inputs, so that loading detects an unsupported model. Returns null if
  // the import fails in a way that other shapes or values could avoid.
  SpecializationCache::Pointer CompileProbe(int64_t size) {
    const std::vector<Shape> shapes = MakeProbeShapes(source.declarations, size);
    std::vector<TensorView> inputs;
    std::vector<Tensor> samples;
    bool is_speculative = false;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const TensorInfo& info = source.declarations.inputs[i];
      TensorView& input = inputs.emplace_back(
          Input(info.type, nullptr, static_cast<size_t>(oi::CountCells(shapes[i]))), shapes[i]);
      is_speculative |= info.shape != shapes[i];
      if (!CanBeShapeParameter(input) || GetElementBytes(info.type) == 0) continue;
      is_speculative = true;
      // A flag such as Dropout's `training_mode` is usually false.
      const std::vector<double> values(input.elements.size,
                                       info.type == ElementType::kBool ? 0 : 1);
      const Tensor sample = ConvertTensor(*Tensor::Copy(values, shapes[i]), info.type);
      input.elements = samples.emplace_back(sample).elements();
    }
    try {
      return FindSpecialization(inputs);
    } catch (const oi::Error& error) {
      if (is_speculative && error.code() == oi::ErrorCode::kLimitExceeded && size > kMinProbeSize) {
        return CompileProbe(kMinProbeSize);
      }
      const auto depends_on_inputs = [](const oi::Diagnostic& diagnostic) {
        return diagnostic.code == oi::ErrorCode::kInvalidInput ||
               diagnostic.code == oi::ErrorCode::kCheckFailed;
      };
      if (!is_speculative || !std::ranges::all_of(error.details(), depends_on_inputs)) throw;
      return nullptr;
    }
  }

  SpecializationCache::Pointer FindSpecialization(std::span<const TensorView> inputs) {
    const SpecializationCache::Pointer general = cache.FindOrCompile(
        [&](const Specialization& plan) { return plan.MatchBatch(inputs).has_value(); },
        [&] { return ListGeneralCandidates(source.declarations, inputs, false); });
    return general ? general : FindExactSpecialization(inputs);
  }

  SpecializationCache::Pointer FindExactSpecialization(std::span<const TensorView> inputs) {
    Tensors samples;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (CanBeShapeParameter(inputs[i]) && GetElementBytes(inputs[i].elements.type) > 0) {
        samples.emplace(source.declarations.inputs[i].name, CopyToTensor(inputs[i]));
      }
    }
    return cache.FindOrCompileExact(
        [&](const Specialization& plan) {
          return !plan.has_size_checks() && plan.MatchBatch(inputs).has_value();
        },
        MakeExactCandidate(source.declarations, inputs), samples);
  }

  // An executor remains usable after an exception.
  template <typename Action>
  Status WithExecutor(Action action) {
    std::unique_ptr<Executor> executor = executors.Acquire();
    Status status = CatchExceptions(error_context, [&] {
      if (executor == nullptr) executor = std::make_unique<Executor>();
      action(*executor);
    });
    if (executor != nullptr) executors.Release(std::move(executor));
    return status;
  }

  void Run(Executor& executor, std::span<const TensorView> inputs, OutputAllocator& allocator) {
    std::optional<size_t> document_count;
    if (executor.specialization()) document_count = executor.specialization()->MatchBatch(inputs);
    if (!document_count) [[unlikely]] {
      ValidateInputs(source.declarations, inputs, std::nullopt);
      executor.Use(FindSpecialization(inputs));
      document_count = executor.specialization()->MatchBatch(inputs);
    }
    try {
      return executor.Execute(document_count.value(), inputs, OutputLayout::kBatch, allocator);
    } catch (const std::exception&) {
      if (!executor.specialization()->has_size_checks()) throw;
    }
    executor.Use(FindExactSpecialization(inputs));
    executor.Execute(executor.specialization()->MatchBatch(inputs).value(), inputs,
                     OutputLayout::kBatch, allocator);
  }

  void Score(Executor& executor, size_t document_count, std::span<const TensorView> inputs,
             OutputAllocator& allocator) {
    ValidateInputs(source.declarations, inputs, document_count);
    if (document_count > 0 && SelectPackedSpecialization(executor, document_count, inputs)) {
      try {
        return executor.Execute(document_count, inputs, OutputLayout::kDocuments, allocator);
      } catch (const std::exception&) {
        if (!executor.specialization()->has_size_checks()) throw;
      }
    }
    ScoreSeparately(executor, document_count, inputs, allocator);
  }

  // Returns whether one plan accepts all documents, and then makes it that of `executor`.
  bool SelectPackedSpecialization(Executor& executor, size_t document_count,
                                  std::span<const TensorView> inputs) {
    const auto accepts_all = [&](const Specialization* plan) {
      return plan != nullptr && plan->MatchesDocuments(document_count, inputs);
    };
    if (accepts_all(executor.specialization())) return true;
    const std::vector<Shape> envelopes = ComputeEnvelopes(document_count, inputs);
    std::vector<TensorView> largest;
    for (size_t i = 0; i < inputs.size(); ++i)
      largest.push_back({inputs[i].elements, envelopes[i]});
    SpecializationCache::Pointer found = cache.FindOrCompile(
        [&](const Specialization& plan) { return plan.MatchesDocuments(1, largest); },
        [&] { return ListGeneralCandidates(source.declarations, largest, true); });
    if (!accepts_all(found.get())) return false;
    executor.Use(std::move(found));
    return true;
  }

  // Runs each document as a batch of its own, on the plan for its shapes.
  void ScoreSeparately(Executor& executor, size_t document_count,
                       std::span<const TensorView> inputs, OutputAllocator& allocator) {
    std::vector<TensorView> views;
    for (const TensorView& input : inputs) views.push_back({input.elements, input.shape});
    std::vector<std::vector<Tensor>> results;
    for (size_t document = 0; document < document_count; ++document) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (source.declarations.inputs[i].per_query) continue;
        Input& elements = views[i].elements;
        elements.data = static_cast<const std::byte*>(elements.data) +
                        (document == 0 ? 0 : elements.size * GetElementBytes(elements.type));
        views[i].shape = GetDocumentShape(inputs[i], document, document_count);
        elements.size = std::ranges::fold_left(views[i].shape, size_t{1}, std::multiplies());
      }
      OwnedOutputs result(outputs);
      const Status status = CatchExceptions("", [&] { Run(executor, views, result); });
      if (!status) throw ReplaceDocument(status.error(), document);
      results.push_back(std::move(result.tensors()));
    }
    ConcatenateOutputs(outputs, results, allocator);
  }

  const SessionSource source;
  const std::string error_context;
  std::vector<TensorInfo> outputs;
  SpecializationCache cache{source};
  ObjectPool<Executor> executors;
};

Result<Session> Session::Create(const ModelFile& file, const Options& options) {
  return CatchExceptions(StateAccess::GetState(file).error_context,
                         [&] { return Session(std::make_shared<State>(file, options)); });
}

Result<Session> Session::Load(const std::filesystem::path& path, const Options& options) {
  const Result<ModelFile> file = ModelFile::Read(path, options.limits);
  return file ? Create(*file, options) : file.error();
}

std::span<const TensorInfo> Session::inputs() const { return state_->source.declarations.inputs; }

std::span<const TensorInfo> Session::outputs() const { return state_->outputs; }

Result<std::vector<Tensor>> Session::Run(const Tensors& inputs) const {
  return CatchExceptions(state_->error_context, [&] {
    std::vector<std::string> names;
    for (const TensorInfo& info : this->inputs()) names.push_back(info.name);
    CheckInputNames(names, std::views::keys(inputs) | std::ranges::to<std::vector>());
    std::vector<Tensor> converted;
    std::vector<TensorView> views;
    for (const TensorInfo& info : this->inputs()) {
      converted.push_back(ConvertInput(info.name, inputs.at(info.name), info.type));
      views.push_back({converted.back().elements(), converted.back().shape()});
    }
    return *Run(views);
  });
}

Result<std::vector<Tensor>> Session::Run(std::span<const TensorView> inputs) const {
  return CatchExceptions(state_->error_context, [&] {
    OwnedOutputs result(outputs());
    Run(inputs, result).ThrowIfError();
    return std::move(result.tensors());
  });
}

Status Session::Run(std::span<const TensorView> inputs, OutputAllocator& allocator) const {
  return state_->WithExecutor(
      [&](Executor& executor) { state_->Run(executor, inputs, allocator); });
}

Status Session::Score(size_t document_count, std::span<const TensorView> inputs,
                      OutputAllocator& allocator) const {
  return state_->WithExecutor(
      [&](Executor& executor) { state_->Score(executor, document_count, inputs, allocator); });
}

SessionStatistics Session::GetStatistics() const { return state_->cache.GetStatistics(); }

}  // namespace onnx_import
