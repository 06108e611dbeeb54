#include "importer/importer.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/strings.h"
#include "importer/batch_independence.h"
#include "importer/graph_lowering.h"
#include "importer/input_shapes.h"
#include "importer/map_inputs.h"
#include "importer/node_resolver.h"
#include "importer/ports.h"
#include "importer/wide_inputs.h"
#include "tensor/vespa_strings.h"

namespace oi {
namespace {

using State = Scope::Slot::State;

// Each retry lowers the whole model again.
constexpr int kMaxPartialBatchRetries = 8;

struct LoweredModel {
  std::vector<Program::Input> inputs;
  std::vector<Program::Output> outputs;
};

class Importer {
 public:
  Importer(const Model& model, const ImportOptions& options)
      : model_(model),
        options_(options),
        input_shapes_(model, options),
        resolver_(model, program_.origins) {
    program_.name = SanitizeIdentifier(options.name);
    program_.graph = Graph(options.limits);
    for (const auto& [name, value] : options.constants) constants_[name] = &value;
    for (const OnnxValueInfo& input : model.graph.inputs) {
      std::optional<MapInput> map = FindMapInput(model.graph, input);
      if (map && options.flatten_containers) map_inputs_[input.name] = *std::move(map);
    }
    BindInputs();
    if (options.allow_derived_inputs) {
      wide_inputs_ = FindWideInputs(model.graph, resolver_.GetGraphIndex(model.graph));
    }
  }

  Program BuildProgram(InferredTypes* inferred) && {
    for (int retry = 0;; ++retry) {
      try {
        if (TryLowerModel(inferred)) break;
      } catch (const SingleDocumentRequired& required) {
        FixBatchSize(retry < kMaxPartialBatchRetries ? required.operands : std::vector<NodeId>());
      }
      program_.graph = Graph(options_.limits);
    }
    EliminateDeadCode(program_);
    return std::move(program_);
  }

 private:
  // An input with an initializer is a constant, unless it is bound by name or has a sample.
  void BindInputs() {
    std::vector<std::string> names;
    for (const OnnxValueInfo& input : model_.graph.inputs) names.push_back(input.name);
    std::vector<Binding> bindings = BindAllInputs(options_.bindings, names);
    const std::vector<std::optional<Binding>> matches = MatchBindings(options_.bindings, names);
    const GraphIndex& index = resolver_.GetGraphIndex(model_.graph);
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) ThrowInvalidInput("input {} has no name", i);
      if (const auto map = map_inputs_.find(names[i]); map != map_inputs_.end() && !matches[i]) {
        bindings[i] = {};
        for (const Binding& column : BindAllInputs({}, map->second.keys)) {
          bindings[i].columns.push_back(column.feature);
        }
      }
      const auto matches_exactly = [&](const BindingRule& rule) {
        return rule.pattern == names[i];
      };
      if (index.sources()[index.FindValueId(names[i])].initializer < 0 ||
          options_.samples.contains(names[i]) ||
          std::ranges::any_of(options_.bindings, matches_exactly)) {
        bindings_[names[i]] = bindings[i];
      }
    }
  }

  // Returns false if the caller should retry, because more inputs have become constants, or
  // because the model needs the wide inputs as nodes, as it does to compute a shape from them.
  bool TryLowerModel(InferredTypes* inferred) {
    const Fix batch_fix = input_shapes_.MakeBatchFix();
    GraphLowering lowering(resolver_, program_.graph, batch_fix);
    LoweredModel lowered = LowerModel(lowering, /*symbolic_batch=*/true);
    if (inferred != nullptr) *inferred = CollectTypes(lowering.main_scope());
    if (!lowering.diagnostics().empty()) {
      if (!std::exchange(wide_inputs_, {}).empty()) return false;
      if (PromoteSamplesToConstants(lowering.context().shape_inputs(), lowered)) return false;
      throw lowering.diagnostics().ToError();
    }
    program_.inputs = std::move(lowered.inputs);
    program_.outputs = std::move(lowered.outputs);
    program_.checks = std::move(lowering.context().checks());
    program_.strings = std::move(lowering.context().strings());
    ops::SymbolTable& symbols = lowering.context().symbols();
    CheckBatchIndependence(program_, symbols, batch_fix);

    const ops::DerivedInputs* derived = lowering.context().derived_inputs();
    if (const std::optional<OriginId> split = symbols.batch_size_split()) {
      GraphLowering single(resolver_, program_.graph, batch_fix);
      const std::vector<Program::Output> outputs =
          LowerModel(single, /*symbolic_batch=*/false).outputs;
      if (inferred != nullptr) *inferred = CollectTypes(single.main_scope());
      if (!single.diagnostics().empty()) throw single.diagnostics().ToError();
      // Derived inputs are numbered in order, so equal nodes are equal values only in this case.
      if (derived != nullptr &&
          derived->GetOrigins() != single.context().derived_inputs()->GetOrigins()) {
        throw MakeListwiseError(ops::BatchDependence::Kind::kBatchSize, batch_fix)
            .AddContext(MakeNodeContext(program_, *split));
      }
      MergeBatchSizeCases(program_, outputs, *split, batch_fix);
    }
    if (derived != nullptr) derived->AppendInputs(program_);
    return true;
  }

  // Fixes the batch size at 1 for the inputs that `nodes` read, and for those with the same batch
  // dimension. If that changes nothing, fixes it for all inputs.
  void FixBatchSize(const std::vector<NodeId>& nodes) {
    const size_t previous_count = single_document_dimensions_.size();
    for (const NodeId id : program_.graph.FindReachable(nodes)) {
      const auto found = batch_dimensions_.find(program_.graph[id].name);
      if (program_.graph[id].As<InputOp>() != nullptr && found != batch_dimensions_.end()) {
        single_document_dimensions_.insert(found->second);
      }
    }
    if (single_document_dimensions_.size() > previous_count) return;
    single_document_dimensions_.insert_range(std::views::values(batch_dimensions_));
  }

  bool PromoteSamplesToConstants(const std::set<std::string>& names, const LoweredModel& lowered) {
    const size_t previous_count = constants_.size();
    for (const Program::Input& input : lowered.inputs) {
      const auto sample = options_.samples.find(input.port.name);
      if (sample == options_.samples.end() || !names.contains(sample->first)) continue;
      if (sample->second.cells.shape() == input.port.shape)
        constants_[sample->first] = &sample->second;
    }
    return constants_.size() > previous_count;
  }

  // The result is complete only if `lowering` has no diagnostics.
  LoweredModel LowerModel(GraphLowering& lowering, bool symbolic_batch) {
    std::vector<ResolvedInput> resolved_inputs;
    for (const OnnxValueInfo& declared : model_.graph.inputs) {
      const auto map = map_inputs_.find(declared.name);
      const OnnxValueInfo& input = map == map_inputs_.end() ? declared : map->second.tensor;
      Scope::Slot& slot = *lowering.main_scope().FindSlot(input.name);
      try {
        if (const auto constant = constants_.find(input.name); constant != constants_.end()) {
          input_shapes_.CheckConstant(input, *constant->second);
          slot = {State::kLowered, ops::Value::FromTensor(lowering.context(), *constant->second)};
        } else if (bindings_.contains(input.name)) {
          ResolvedInput resolved = input_shapes_.ResolveInput(input);
          CheckBinding(bindings_.at(input.name), resolved.port);
          resolved_inputs.push_back(std::move(resolved));
        }
      } catch (const Error& error) {
        slot = {State::kFailed, {}, std::make_shared<const Error>(error)};
      }
    }
    InputBuilder inputs(lowering.context(), resolved_inputs.size());
    for (const ResolvedInput& input : resolved_inputs) {
      *lowering.main_scope().FindSlot(input.port.name) = {State::kLowered,
                                                          AddInput(inputs, input, symbolic_batch)};
    }
    for (const auto& [name, map] : map_inputs_) {
      lowering.main_scope().FindSlot(name)->datum.labels = map.keys;
    }
    std::vector<Program::Input> program_inputs = std::move(inputs).TakeInputs();
    if (options_.allow_derived_inputs) {
      ops::DerivedInputs& derived = lowering.context().EnableDerivedInputs(program_inputs);
      for (int i = 0; i < std::ssize(resolved_inputs); ++i) {
        if (wide_inputs_.contains(resolved_inputs[i].port.name)) derived.MarkWideInput(i);
      }
    }

    OutputBuilder outputs(lowering.context(), program_);
    for (const std::string& name : GetOutputNames()) {
      const ops::Datum* datum = lowering.LowerValue(lowering.main_scope(), name);
      try {
        if (datum != nullptr) AddOutputs(outputs, name, *datum);
      } catch (const Error& error) {
        lowering.diagnostics().AddError(error.AddContext(ContextKind::kOutput, name));
      }
    }
    return {std::move(program_inputs), std::move(outputs).TakeOutputs()};
  }

  void AddOutputs(OutputBuilder& outputs, const std::string& name, const ops::Datum& datum) {
    const OriginId producer = GetProducerOrigin(name);
    if (datum.kind != ops::Datum::Kind::kSequence || datum.values.empty() ||
        !options_.flatten_containers) {
      return outputs.AddOutput(name, datum, producer);
    }
    for (size_t i = 0; i < datum.values.size(); ++i) {
      std::string item_name = absl::StrCat(name, ".", i);
      while (resolver_.GetGraphIndex(model_.graph).FindValueId(item_name) >= 0) item_name += "_";
      outputs.AddOutput(item_name, datum.values[i], producer);
    }
  }

  OriginId GetProducerOrigin(const std::string& name) {
    const GraphIndex& index = resolver_.GetGraphIndex(model_.graph);
    const int value_id = index.FindValueId(name);
    const int node = value_id < 0 ? -1 : index.sources()[value_id].node;
    return node < 0 ? kNoOrigin : resolver_.Resolve(model_.graph.nodes[node], nullptr).origin;
  }

  ops::Value AddInput(InputBuilder& inputs, const ResolvedInput& input, bool symbolic_batch) {
    for (const InputAxis& axis : input.axes) {
      if (axis.kind != InputAxis::Kind::kBatch) continue;
      batch_dimensions_[input.port.name] = axis.name;
      symbolic_batch = symbolic_batch && !single_document_dimensions_.contains(axis.name);
    }
    return inputs.AddInput(input, bindings_.at(input.port.name), symbolic_batch);
  }

  std::vector<std::string> GetOutputNames() {
    std::vector<std::string> declared;
    for (const OnnxValueInfo& output : model_.graph.outputs) declared.push_back(output.name);
    if (options_.outputs.empty() && declared.empty()) ThrowInvalidInput("the model has no outputs");
    for (const std::string& name : options_.outputs) {
      if (resolver_.GetGraphIndex(model_.graph).FindValueId(name) < 0) {
        ThrowError(ErrorCode::kInvalidOption, "the model has no output {}{}", Quoted(name),
                   FormatSuggestion(name, declared));
      }
    }
    return options_.outputs.empty() ? declared : options_.outputs;
  }

  static InferredTypes CollectTypes(Scope& scope) {
    InferredTypes types;
    const auto record_type = [&](const std::string& name) {
      const Scope::Slot* slot = scope.FindSlot(name);
      if (slot == nullptr || slot->datum.kind != ops::Datum::Kind::kTensor) return;
      types[name] = {name, slot->datum.tensor().type(), slot->datum.tensor().storage().shape()};
    };
    for (const OnnxValueInfo& input : scope.graph.inputs) record_type(input.name);
    for (const OnnxTensor& initializer : scope.graph.initializers) record_type(initializer.name);
    for (const OnnxNode& node : scope.graph.nodes) std::ranges::for_each(node.outputs, record_type);
    return types;
  }

  const Model& model_;
  const ImportOptions& options_;
  Program program_;
  InputShapeResolver input_shapes_;
  NodeResolver resolver_;
  std::map<std::string, Binding> bindings_;  // Of the run-time inputs, keyed by input name.
  std::map<std::string, const OnnxTensor*> constants_;
  std::map<std::string, MapInput> map_inputs_;
  std::set<std::string> wide_inputs_;
  std::map<std::string, std::string> batch_dimensions_;  // The name of each input's batch axis.
  std::set<std::string> single_document_dimensions_;     // Those for which only 1 is a valid size.
};

}  // namespace

Program Import(const Model& model, const ImportOptions& options, InferredTypes* inferred) {
  return Importer(model, options).BuildProgram(inferred);
}

std::vector<const OnnxValueInfo*> GetRequiredInputs(const Model& model) {
  std::set<std::string_view> initialized;
  for (const OnnxTensor& initializer : model.graph.initializers)
    initialized.insert(initializer.name);
  std::vector<const OnnxValueInfo*> inputs;
  for (const OnnxValueInfo& input : model.graph.inputs) {
    if (!initialized.contains(input.name)) inputs.push_back(&input);
  }
  return inputs;
}

}  // namespace oi
