#include "operations/batch_loop.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "operations/lowering.h"
#include "operations/values/elementwise.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

// A Loop's body has the inputs (iteration, condition, state...) and the outputs (condition,
// state..., scan outputs...).
constexpr size_t kFirstStateInput = 2;
constexpr size_t kFirstStateOutput = 1;

// How an iteration changes one value of the loop-carried state.
enum class StateUpdate : uint8_t { kNone, kIncrement, kAppend, kUnknown };

const OnnxNode* FindProducer(const OnnxGraph& graph, const std::string& name) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const OnnxNode& node) {
    return node.domain.empty() && std::ranges::contains(node.outputs, name);
  });
  return found == graph.nodes.end() ? nullptr : &*found;
}

// Follows Identity nodes back from the value `name`.
const std::string& SkipIdentities(const OnnxGraph& graph, const std::string& name) {
  const std::string* source = &name;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const OnnxNode* producer = FindProducer(graph, *source);
    if (producer == nullptr || producer->op != "Identity" || producer->inputs.empty()) break;
    source = producer->inputs.data();
  }
  return *source;
}

int64_t CountUses(const OnnxGraph& graph, const std::string& name) {
  int64_t count = std::ranges::count(graph.outputs, name, &OnnxValueInfo::name);
  for (const OnnxNode& node : graph.nodes) {
    count += std::ranges::count(node.inputs, name);
    for (const OnnxAttribute& attribute : node.attributes) {
      for (const auto& subgraph : attribute.graphs) count += CountUses(*subgraph, name);
    }
  }
  return count;
}

// Returns the node that computes the next value of state `index` from that state and one operand.
const OnnxNode* FindStateUpdate(const OnnxGraph& body, size_t index) {
  const OnnxNode* node =
      FindProducer(body, SkipIdentities(body, body.outputs[kFirstStateOutput + index].name));
  const bool reads_state = node != nullptr && node->inputs.size() == 2 &&
                           node->inputs[0] == body.inputs[kFirstStateInput + index].name;
  return reads_state ? node : nullptr;
}

StateUpdate ClassifyState(const OnnxGraph& body, size_t index, const Datum& initial) {
  if (IsLoopInvariant(body, kFirstStateInput + index, kFirstStateOutput + index)) {
    return StateUpdate::kNone;
  }
  const OnnxNode* update = FindStateUpdate(body, index);
  if (update == nullptr || initial.kind == Datum::Kind::kNone) return StateUpdate::kUnknown;
  const bool is_tensor = initial.kind == Datum::Kind::kTensor;
  if (update->op == "Add" && is_tensor && IsInteger(initial.tensor().type()) &&
      initial.tensor().MatchScalarConstant()) {
    return StateUpdate::kIncrement;
  }
  const auto is_leading_axis = [](const OnnxAttribute& axis) { return axis.ints == IntList{0}; };
  const bool appends = is_tensor ? update->op == "Concat" && initial.tensor().empty() &&
                                       std::ranges::all_of(update->attributes, is_leading_axis)
                                 : update->op == "SequenceInsert" && initial.values.empty();
  const bool is_write_only =
      CountUses(body, update->inputs[0]) == 1 && CountUses(body, update->outputs[0]) == 1;
  return appends && is_write_only ? StateUpdate::kAppend : StateUpdate::kUnknown;
}

// Whether the body continues while `counter < batch size`, for a counter that starts at 0.
bool CountsToBatchSize(Node& node, const OnnxGraph& body, const DatumList& initial,
                       const std::vector<StateUpdate>& updates) {
  const OnnxNode* less = FindProducer(body, SkipIdentities(body, body.outputs[0].name));
  if (less == nullptr || less->op != "Less" || less->inputs.size() != 2) return false;
  for (size_t i = 0; i < updates.size(); ++i) {
    if (updates[i] == StateUpdate::kIncrement && initial[i].tensor().MatchScalarConstant() == 0 &&
        FindStateUpdate(body, i)->outputs[0] == less->inputs[0]) {
      const Datum* limit = node.context().FindCapturedValue(body, less->inputs[1]);
      return limit != nullptr && limit->kind == Datum::Kind::kTensor &&
             IsSizeTensor(limit->tensor()) && HasBatchTerm(limit->tensor()) &&
             IsBatchSize(limit->tensor().ToSize());
    }
  }
  return false;
}

Size GetIterationNumber(Context& context) { return Size(context.symbols().document_index()); }

}  // namespace

bool IsBatchSize(const Size& size) {
  return !size.is_static() && AreIdentical(size, Size(size.table().batch_size()));
}

Value SelectDocument(const Value& x) { return SliceAt(x, 0, GetIterationNumber(x.context())); }

Value StackDocuments(const Value& x) {
  TensorLayout layout = x.layout();
  layout.emplace(layout.begin(), Size(x.symbols().batch_size()), AxisFactor::Kind::kDocuments);
  const Value stacked = ReshapeStorage(x, layout);
  return PairsDocuments(x.symbols(), layout) ? MakeBatchPlaceholder(stacked, x.range()) : stacked;
}

DatumList InlineForDocument(Context& context, const OnnxGraph& body, const DatumList& inputs) {
  SymbolTable& symbols = context.symbols();
  if (symbols.in_batch_loop()) symbols.ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
  symbols.set_in_batch_loop(true);
  const absl::Cleanup leave_loop = [&] { symbols.set_in_batch_loop(false); };
  return context.InlineSubgraph(body, inputs);
}

Datum MakeUnknownState(const Datum& state) {
  if (state.kind == Datum::Kind::kNone) return state;
  return MakeBatchPlaceholder(state.tensor(), InferRange(state.tensor().type()));
}

bool IsLoopInvariant(const OnnxGraph& body, size_t input, size_t output) {
  return input < body.inputs.size() && output < body.outputs.size() &&
         SkipIdentities(body, body.outputs[output].name) == body.inputs[input].name;
}

DatumList MakeIterationArguments(const OnnxGraph& body, const Value& iteration) {
  DatumList arguments = {iteration, iteration.MakeScalar(1).WithType(ElementType::kBool)};
  for (size_t i = 0; i < std::min(arguments.size(), body.inputs.size()); ++i) {
    if (const auto& shape = body.inputs[i].type.shape; shape && shape->size() == 1) {
      arguments[i] = Unsqueeze(arguments[i].tensor(), 0);
    }
  }
  return arguments;
}

std::optional<DatumList> LowerBatchLoop(Node& node, const OnnxGraph& body) {
  Context& context = node.context();
  const DatumList initial(node.AllInputs().begin() + kFirstStateInput, node.AllInputs().end());
  if (body.inputs.size() != kFirstStateInput + initial.size() ||
      body.outputs.size() < kFirstStateOutput + initial.size() ||
      (node.HasInput(1) && node.Input(1).MatchScalarConstant() != 1)) {
    return std::nullopt;
  }
  const bool has_trip_count = node.HasInput(0) && HasBatchTerm(node.Input(0));
  const bool is_unlimited =
      !node.HasInput(0) || node.Input(0).range().low >= SymbolTable::kMaxBatchSize;
  if (has_trip_count ? !IsBatchSize(node.Input(0).ToSize()) : !is_unlimited) return std::nullopt;
  std::vector<StateUpdate> updates;
  for (size_t i = 0; i < initial.size(); ++i) updates.push_back(ClassifyState(body, i, initial[i]));
  if (!has_trip_count && !CountsToBatchSize(node, body, initial, updates)) return std::nullopt;

  const Size document = GetIterationNumber(context);
  DatumList arguments = MakeIterationArguments(body, MakeSizeTensor(context, {}, {&document, 1}));
  for (size_t i = 0; i < initial.size(); ++i) {
    arguments.push_back(updates[i] == StateUpdate::kIncrement ? initial[i].tensor() + document
                        : updates[i] == StateUpdate::kUnknown ? MakeUnknownState(initial[i])
                                                              : initial[i]);
  }
  const DatumList outputs = InlineForDocument(context, body, arguments);

  // Neither the condition nor the step of a counter may vary between documents.
  bool is_independent = !has_trip_count || outputs[0].tensor().MatchScalarConstant() == 1;
  DatumList results(outputs.begin() + kFirstStateOutput, outputs.end());
  for (size_t i = 0; i < results.size(); ++i) {
    Datum& result = results[i];
    if (i >= initial.size()) {
      result = StackDocuments(result.tensor());
    } else if (updates[i] == StateUpdate::kIncrement) {
      const Value step = result.tensor() - arguments[kFirstStateInput + i].tensor();
      is_independent = is_independent && step.MatchScalarConstant() == 1;
      result = initial[i].tensor() + Size(context.symbols().batch_size());
    } else if (updates[i] == StateUpdate::kUnknown) {
      result = MakeUnknownState(result);
    } else if (updates[i] == StateUpdate::kAppend && result.kind == Datum::Kind::kTensor) {
      result = MergeAxes(StackDocuments(result.tensor()), 0, 2);
    } else if (updates[i] == StateUpdate::kAppend) {
      result = Datum::MakeBatchSequence(result.sequence()[0]);
    }
  }
  if (!is_independent) {
    context.symbols().ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
  }
  return results;
}

}  // namespace oi::ops
