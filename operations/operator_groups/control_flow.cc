// If, Loop and Scan. Subgraphs are inlined and loops unrolled, so every trip count must
// have a bound that is known at import.
#include <algorithm>
#include <utility>

#include "operations/batch_loop.h"
#include "operations/lowering.h"
#include "operations/values/selection.h"

namespace oi::ops {
namespace {

// The maximum number of iterations that are unrolled while the loop condition is not constant.
constexpr int64_t kMaxConditionalIterations = 4096;

Value ExpectScalarBool(const Value& condition) {
  return ReshapeToScalar(condition.ExpectType(ElementType::kBool, "a condition"), "a condition");
}

bool HaveSameTypeAndRank(const Datum& a, const Datum& b) {
  return a.kind == b.kind && a.labels == b.labels &&
         std::ranges::equal(a.values, b.values, [](const Value& x, const Value& y) {
           return x.type() == y.type() && x.rank() == y.rank();
         });
}

// Selects between two lists of values. If their types or ranks differ, `condition` determines a
// shape and must be known at import.
DatumList SelectValues(const Value& condition, DatumList then, const DatumList& otherwise) {
  if (condition.is_constant() || !std::ranges::equal(then, otherwise, HaveSameTypeAndRank)) {
    return condition.KnownInt() != 0 ? then : otherwise;
  }
  for (size_t i = 0; i < then.size(); ++i) {
    for (size_t j = 0; j < then[i].values.size(); ++j) {
      then[i].values[j] = SelectTensor(condition, then[i].values[j], otherwise[i].values[j]);
    }
  }
  return then;
}

DatumList If(Node& node) {
  const Value condition = ExpectScalarBool(node.Input(0));
  const OnnxGraph& then = node.Subgraph("then_branch");
  const OnnxGraph& otherwise = node.Subgraph("else_branch");
  Context& context = node.context();
  if (condition.is_constant())
    return context.InlineSubgraph(condition.KnownInt() != 0 ? then : otherwise, {});
  DatumList then_results = context.InlineSubgraph(then, {}, condition.expr());
  return SelectValues(condition, std::move(then_results),
                      context.InlineSubgraph(otherwise, {}, (!condition).expr()));
}

// Collects the scan outputs: the body's outputs from index `first`, one slice for each iteration.
class ScanOutputs {
 public:
  ScanOutputs(Context& context, const OnnxGraph& body, size_t first)
      : context_(context), body_(body), first_(first) {
    if (body.outputs.size() < first) {
      ThrowInvalidInput("the body must have at least {} outputs, got {}", first,
                        body.outputs.size());
    }
    slices_.resize(body.outputs.size() - first);
  }

  size_t size() const { return slices_.size(); }

  // Moves one iteration's scan outputs from the end of `outputs` into this object.
  void ExtractSlices(DatumList& outputs) {
    for (size_t i = 0; i < size(); ++i) slices_[i].push_back(outputs[first_ + i].tensor());
    outputs.resize(first_);
  }

  Value StackSlices(size_t i) const {
    return slices_[i].empty() ? MakeEmptyOutput(i) : Stack(slices_[i], 0);
  }

 private:
  // With zero iterations, the type and the shape come from the body's declared output.
  Value MakeEmptyOutput(size_t i) const {
    const OnnxType& declared = body_.outputs[first_ + i].type;
    Shape shape = {0};
    if (declared.shape) {
      for (const OnnxType::Dimension& size : *declared.shape)
        shape.push_back(size.value.value_or(0));
    }
    return {context_, Expr::Empty(context_.graph(), shape),
            declared.element == 0 ? ElementType::kFloat : ElementTypeFromOnnx(declared.element)};
  }

  Context& context_;
  const OnnxGraph& body_;
  size_t first_;
  std::vector<std::vector<Value>> slices_;
};

// A loop whose condition is not constant executes all iterations, and selects the state at which
// the condition became false. Each iteration reads the previous iteration's state before that
// selection, so a counter in the state stays constant.
DatumList Loop(Node& node) {
  Context& context = node.context();
  const OnnxGraph& body = node.Subgraph("body");
  const Value true_value = Value::FromNumbers(context, ElementType::kBool, {}, std::vector{1.0});
  const std::optional<Value> max_trip_count = node.OptionalInput(0);
  if (node.input_count() < 2)
    ThrowInvalidInput("expected at least 2 inputs, got {}", node.input_count());
  if (std::optional<DatumList> results = LowerBatchLoop(node, body)) return *std::move(results);
  DatumList state(node.AllInputs().begin() + 2, node.AllInputs().end());
  ScanOutputs scan_outputs(context, body, 1 + state.size());
  bool has_scan_outputs = false;
  for (size_t i = 0; i < scan_outputs.size(); ++i)
    has_scan_outputs |= node.HasOutput(state.size() + i);

  // Without a small bound, scan outputs would have too large a capacity.
  const bool is_bounded =
      max_trip_count && max_trip_count->range().high <= kMaxConditionalIterations;
  const bool needs_known_count = has_scan_outputs && !is_bounded;

  DatumList result = state;
  Value trip_count = true_value.WithType(ElementType::kInt64).MakeScalar(0);
  Value is_running = node.HasInput(1) ? ExpectScalarBool(node.Input(1)) : true_value;
  for (int64_t iteration = 0;; ++iteration) {
    const Value index =
        true_value.WithType(ElementType::kInt64).MakeScalar(static_cast<double>(iteration));
    if (max_trip_count) is_running = is_running && ExpectScalarBool(index < *max_trip_count);
    if (is_running.is_constant() || needs_known_count || iteration >= kMaxConditionalIterations) {
      if (is_running.KnownInt() == 0) break;
      is_running = true_value;
    }
    ConsumeUnrollBudget(context, 1);
    state.insert_range(state.begin(), MakeIterationArguments(body, index));
    state = context.InlineSubgraph(
        body, state, is_running.is_constant() ? std::nullopt : std::optional(is_running.expr()));
    scan_outputs.ExtractSlices(state);
    const Value next_condition = ExpectScalarBool(state[0].tensor());
    if (!node.HasInput(1) && next_condition.MatchScalarConstant() != 1) {
      ThrowUnsupported(
          "the loop has no condition input, but its body may return a false condition, which the "
          "specification ignores and ONNX Runtime obeys; add a condition input");
    }
    state.erase(state.begin());
    result = SelectValues(is_running, state, result);
    if (has_scan_outputs) trip_count = trip_count + is_running.WithType(ElementType::kInt64);
    is_running = is_running && next_condition;
  }
  for (size_t i = 0; i < scan_outputs.size(); ++i) {
    result.push_back(
        has_scan_outputs ? Slice(scan_outputs.StackSlices(i), 0, 0, trip_count.ToSize()) : Datum());
  }
  return result;
}

// Reads a list attribute of `count` entries, which default to 0.
IntList ReadListOrZeros(Node& node, const char* name, size_t count) {
  const IntList& list = node.Ints(name);
  if (list.empty()) return IntList(count);
  if (list.size() != count)
    ThrowInvalidInput("attribute \"{}\" must have {} values, got {}", name, count, list.size());
  return list;
}

size_t ReadScanInputCount(Node& node, size_t input_count) {
  const int64_t count = node.Int("num_scan_inputs");
  if (count < 1 || std::cmp_greater(count, input_count)) {
    ThrowInvalidInput("attribute \"num_scan_inputs\" must be in [1, {}], got {}", input_count,
                      count);
  }
  return count;
}

// A Scan along the batch. The state is known only if the body leaves it unchanged.
DatumList ScanDocuments(Node& node, const OnnxGraph& body, const std::vector<Value>& inputs,
                        size_t state_count) {
  const auto get_state = [&](size_t i, const Datum& state) {
    return IsLoopInvariant(body, i, i) ? state : MakeUnknownState(state);
  };
  DatumList arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments.push_back(i < state_count ? get_state(i, inputs[i]) : SelectDocument(inputs[i]));
  }
  DatumList results = InlineForDocument(node.context(), body, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = i < state_count ? get_state(i, results[i]) : StackDocuments(results[i].tensor());
  }
  return results;
}

// Scans the last `count` of `inputs` forwards along axis 0; the others are the initial state.
// Returns the final state, followed by the scan outputs stacked along axis 0.
DatumList UnrollScan(Node& node, const std::vector<Value>& inputs, size_t count) {
  const OnnxGraph& body = node.Subgraph("body");
  const std::span<const Value> rows = std::span(inputs).last(count);
  const Size trip_count = rows[0].size(0);
  for (const Value& x : rows) {
    if (!RequireEqualSizes(x.size(0), trip_count)) {
      ThrowInvalidInput("the scan inputs must have the same length, got {} and {}", trip_count,
                        x.size(0));
    }
  }
  DatumList state(inputs.begin(), inputs.end() - std::ssize(rows));
  ScanOutputs scan_outputs(node.context(), body, state.size());
  if (IsBatchSize(trip_count)) return ScanDocuments(node, body, inputs, state.size());
  ConsumeUnrollBudget(node.context(), trip_count);
  for (int64_t iteration = 0; iteration < trip_count; ++iteration) {
    for (const Value& x : rows) state.emplace_back(SliceAt(x, 0, iteration));
    state = node.context().InlineSubgraph(body, state);
    scan_outputs.ExtractSlices(state);
  }
  for (size_t i = 0; i < scan_outputs.size(); ++i) state.emplace_back(scan_outputs.StackSlices(i));
  return state;
}

DatumList Scan(Node& node) {
  std::vector<Value> inputs = node.Inputs();
  const size_t count = ReadScanInputCount(node, inputs.size());
  const size_t state_count = inputs.size() - count;
  const IntList input_axes = ReadListOrZeros(node, "scan_input_axes", count);
  const IntList input_directions = ReadListOrZeros(node, "scan_input_directions", count);
  for (size_t i = 0; i < count; ++i) {
    const Value rows = MoveAxis(inputs[state_count + i], input_axes[i], 0);
    inputs[state_count + i] = input_directions[i] != 0 ? Reverse(rows, 0) : rows;
  }
  DatumList outputs = UnrollScan(node, inputs, count);
  const size_t scan_output_count = outputs.size() - state_count;
  const IntList output_axes = ReadListOrZeros(node, "scan_output_axes", scan_output_count);
  const IntList output_directions =
      ReadListOrZeros(node, "scan_output_directions", scan_output_count);
  for (size_t i = 0; i < scan_output_count; ++i) {
    const Value rows = outputs[state_count + i].tensor();
    outputs[state_count + i] =
        MoveAxis(output_directions[i] != 0 ? Reverse(rows, 0) : rows, 0, output_axes[i]);
  }
  return outputs;
}

// In opset 8, every value has a batch axis, and each batch entry has its own sequence length.
DatumList ScanV8(Node& node) {
  const std::vector<Value> inputs = node.Inputs(1);
  const size_t count = ReadScanInputCount(node, inputs.size());
  const size_t state_count = inputs.size() - count;
  const IntList input_directions = ReadListOrZeros(node, "directions", count);
  const bool is_batch = IsBatchSize(inputs.back().size(0));
  const int64_t batch_size = is_batch ? Size(1) : inputs.back().size(0);
  const int64_t max_length = inputs.back().size(1);
  if (batch_size == 0) ThrowUnsupported("a batch size of 0 is not supported");
  ConsumeUnrollBudget(node.context(), batch_size);

  std::vector<std::vector<Value>> batch_outputs(node.Subgraph("body").outputs.size());
  for (int64_t row = 0; row < batch_size; ++row) {
    const auto select_row = [&](const Value& x) {
      return is_batch ? SelectDocument(x) : SliceAt(x, 0, row);
    };
    const int64_t length = node.HasInput(0) ? select_row(node.Input(0)).KnownInt() : max_length;
    std::vector<Value> parts;
    for (const Value& input : inputs) parts.push_back(select_row(input));
    for (size_t i = 0; i < count; ++i) {
      const Value rows = Slice(parts[state_count + i], 0, 0, length);
      parts[state_count + i] = input_directions[i] != 0 ? Reverse(rows, 0) : rows;
    }
    const DatumList outputs = UnrollScan(node, parts, count);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value& y = outputs[i].tensor();
      batch_outputs[i].push_back(i < state_count ? y : Pad(y, 0, 0, max_length - length, 0));
    }
  }
  DatumList outputs;
  for (const std::vector<Value>& column : batch_outputs) {
    outputs.emplace_back(is_batch ? StackDocuments(column[0]) : Stack(column, 0));
  }
  return outputs;
}

DatumList SequenceMap(Node& node) {
  const OnnxGraph& body = node.Subgraph("body");
  if (node.input_count() == 0) ThrowInvalidInput("required input 0 is missing");
  if (node.AllInputs()[0].kind == Datum::Kind::kBatchSequence) {
    DatumList items;
    for (const Datum& input : node.AllInputs()) {
      items.emplace_back(input.kind == Datum::Kind::kBatchSequence ? input.values[0]
                                                                   : input.tensor());
    }
    DatumList results = InlineForDocument(node.context(), body, items);
    for (Datum& result : results) result = Datum::MakeBatchSequence(result.tensor());
    return results;
  }
  const size_t length = node.AllInputs()[0].sequence().size();
  DatumList results(body.outputs.size(), Datum::MakeSequence({}));
  for (size_t item = 0; item < length; ++item) {
    ConsumeUnrollBudget(node.context(), 1);
    DatumList inputs;
    for (const Datum& input : node.AllInputs()) {
      const bool is_sequence = input.kind == Datum::Kind::kSequence;
      if (is_sequence && input.values.size() != length) {
        ThrowInvalidInput("the input sequences must have the same length, got {} and {}", length,
                          input.values.size());
      }
      inputs.emplace_back(is_sequence ? input.values[item] : input.tensor());
    }
    const DatumList outputs = node.context().InlineSubgraph(body, inputs);
    for (size_t i = 0; i < results.size(); ++i) results[i].values.push_back(outputs[i].tensor());
  }
  return results;
}

constexpr Operator kControlFlowOperators[] = {
    {"If", 1, If},
    {"Loop", 1, Loop},
    {"Scan", 8, ScanV8},
    {"Scan", 9, Scan},
    {"SequenceMap", 17, SequenceMap},
};

}  // namespace

OperatorList GetControlFlowOperators() { return kControlFlowOperators; }

}  // namespace oi::ops
