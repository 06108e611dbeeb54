// RNN, GRU and LSTM, unrolled. The input projections of all time steps are computed in one matmul.
#include <functional>

#include "operations/lowering.h"
#include "operations/neural/activation.h"
#include "operations/neural/quantization.h"

namespace oi::ops {
namespace {

// The hidden state, followed by the cell state for an LSTM. Each has shape [batch, hidden_size].
using State = std::vector<Value>;

// The parameters of one direction of a layer.
struct RecurrentCell {
  // x . W' and h . R', with all gates concatenated along the last axis.
  std::function<Value(const Value&)> project_input;
  std::function<Value(const Value&)> project_hidden;
  Value recurrent_weights;  // R, of shape [gate_count * hidden_size, hidden_size].
  std::optional<Value> input_bias;
  std::optional<Value> hidden_bias;  // Set only if it cannot be folded into `input_bias`.
  std::optional<Value> peepholes;
  std::vector<Activation> activations;
  std::optional<double> clip;
  int64_t hidden_size = 0;
  bool variant_flag = false;  // The attribute linear_before_reset of GRU, or input_forget of LSTM.

  Value SliceGates(const Value& values, int64_t first, int64_t count = 1) const {
    return Slice(values, -1, first * hidden_size, count * hidden_size);
  }
  Value ApplyActivation(size_t index, const Value& x) const {
    return activations[index](clip ? Clamp(x, -*clip, *clip) : x);
  }
};

Value ApplyWeights(const Value& x, const Value& weights) {
  return MatMul(x, MoveAxis(weights, 0, 1));
}

// In the step functions, `input` is x . W' plus the bias.

State ComputeRnnStep(const RecurrentCell& cell, const Value& input, const State& state) {
  return {cell.ApplyActivation(0, input + cell.project_hidden(state[0]))};
}

State ComputeGruStep(const RecurrentCell& cell, const Value& input, const State& state) {
  const Value& h = state[0];
  const auto slice_weights = [&](int64_t first, int64_t count) {
    return Slice(cell.recurrent_weights, 0, first * cell.hidden_size, count * cell.hidden_size);
  };
  const Value projected = cell.variant_flag ? AddBias(cell.project_hidden(h), cell.hidden_bias)
                                            : ApplyWeights(h, slice_weights(0, 2));
  const Value update =
      cell.ApplyActivation(0, cell.SliceGates(input, 0) + cell.SliceGates(projected, 0));
  const Value reset =
      cell.ApplyActivation(0, cell.SliceGates(input, 1) + cell.SliceGates(projected, 1));
  const Value reset_projection = cell.variant_flag ? reset * cell.SliceGates(projected, 2)
                                                   : ApplyWeights(reset * h, slice_weights(2, 1));
  return {(1 - update) * cell.ApplyActivation(1, cell.SliceGates(input, 2) + reset_projection) +
          update * h};
}

State ComputeLstmStep(const RecurrentCell& cell, const Value& input, const State& state) {
  const Value preactivations = input + cell.project_hidden(state[0]);
  const auto compute_gate = [&](int64_t index, const Value& c) {
    const Value sum = cell.SliceGates(preactivations, index);
    return cell.ApplyActivation(
        0, cell.peepholes ? sum + cell.SliceGates(*cell.peepholes, index) * c : sum);
  };
  const Value input_gate = compute_gate(0, state[1]);
  const Value forget_gate = cell.variant_flag ? 1 - input_gate : compute_gate(2, state[1]);
  const Value c = forget_gate * state[1] +
                  input_gate * cell.ApplyActivation(1, cell.SliceGates(preactivations, 3));
  return {compute_gate(1, c) * cell.activations[2](c), c};
}

struct LayerSpec {
  int64_t gate_count;
  size_t state_count;
  std::vector<std::string> activations;
  State (*step)(const RecurrentCell&, const Value&, const State&);
  bool variant_flag = false;
  bool separate_biases = false;
  bool quantized = false;
};

// Returns the projection by DynamicQuantizeLSTM's W or R, which is stored transposed in input
// `weights_input`. Its scale and zero point are inputs `scale_input` and `scale_input + 1`.
std::function<Value(const Value&)> MakeQuantizedProjection(Node& node, size_t weights_input,
                                                           size_t scale_input, int64_t direction) {
  const QuantizedValue w{SliceAt(node.Input(weights_input), 0, direction),
                         SliceAt(node.Input(scale_input), 0, direction),
                         SliceAt(node.Input(scale_input + 1), 0, direction)};
  return [w](const Value& x) { return ScaledMatMul(QuantizeDynamically(x), w); };
}

RecurrentCell ReadCell(Node& node, const LayerSpec& spec, int64_t direction,
                       int64_t direction_count) {
  const int64_t hidden_size = node.Int("hidden_size", node.Input(2).size(spec.quantized ? 1 : 2));
  const int64_t width = CountCells({spec.gate_count, hidden_size});
  const auto read_input = [&](size_t index, Shape shape, const char* name) {
    if (spec.quantized && shape.size() == 2) std::swap(shape[0], shape[1]);
    shape.insert(shape.begin(), direction_count);
    return SliceAt(node.Input(index).ExpectShape(shape, name), 0, direction);
  };
  const Value w = read_input(1, {width, node.Input(0).size(2)}, "W");
  const Value r = read_input(2, {width, hidden_size}, "R");
  RecurrentCell cell{.project_input = [w](const Value& x) { return ApplyWeights(x, w); },
                     .project_hidden = [r](const Value& h) { return ApplyWeights(h, r); },
                     .recurrent_weights = r,
                     .hidden_size = hidden_size,
                     .variant_flag = spec.variant_flag};
  if (spec.quantized) {
    cell.project_input = MakeQuantizedProjection(node, 1, 8, direction);
    cell.project_hidden = MakeQuantizedProjection(node, 2, 10, direction);
  }
  if (node.HasInput(3)) {
    const std::vector<Value> biases = Split(read_input(3, {2 * width}, "B"), 0, {width, width});
    cell.input_bias = spec.separate_biases ? biases[0] : biases[0] + biases[1];
    if (spec.separate_biases) cell.hidden_bias = biases[1];
  }
  if (node.HasInput(7)) cell.peepholes = read_input(7, {3 * hidden_size}, "P");
  if (node.HasAttribute("clip")) cell.clip = node.Float("clip");
  return cell;
}

std::vector<RecurrentCell> ReadCells(Node& node, const LayerSpec& spec, int64_t direction_count) {
  const std::vector<std::string>& names = node.Strings("activations");
  const size_t activation_count = spec.activations.size();
  if (!names.empty() && names.size() != activation_count * direction_count &&
      names.size() != activation_count * 2) {
    ThrowInvalidInput("attribute \"activations\" must have {} values, got {}",
                      activation_count * direction_count, names.size());
  }
  std::span<const float> alphas = node.Floats("activation_alpha");
  std::span<const float> betas = node.Floats("activation_beta");
  std::vector<RecurrentCell> cells;
  for (int64_t direction = 0; direction < direction_count; ++direction) {
    cells.push_back(ReadCell(node, spec, direction, direction_count));
    for (size_t i = 0; i < activation_count; ++i) {
      cells.back().activations.emplace_back(
          names.empty() ? spec.activations[i] : names[direction * activation_count + i], alphas,
          betas);
    }
  }
  return cells;
}

// Unrolls `cell` over `x`, [step, batch, input]. Returns the hidden states of all steps, followed
// by the final state. `lengths` has shape [batch, 1]. From step `lengths[b]`, sequence b keeps its
// state and outputs zeros.
std::vector<Value> UnrollCell(const LayerSpec& spec, const RecurrentCell& cell, const Value& x,
                              State state, const std::optional<Value>& lengths, bool backwards) {
  const int64_t step_count = x.size(0);
  // A cell costs about twice as much as a loop iteration.
  ConsumeUnrollBudget(x.context(), 2 * step_count);
  // Padding must not affect the quantisation scale, whose range includes 0 in any case.
  const Value unpadded =
      spec.quantized && lengths ? Where(IotaAlongAxis(x, 0) < *lengths, x, 0) : x;
  const Value inputs = AddBias(cell.project_input(unpadded), cell.input_bias);
  std::vector<Value> hidden_states(step_count);
  for (int64_t i = 0; i < step_count; ++i) {
    const int64_t t = backwards ? step_count - 1 - i : i;
    const State next = spec.step(cell, SliceAt(inputs, 0, t), state);
    for (size_t s = 0; s < state.size(); ++s) {
      state[s] = lengths ? Where(*lengths > static_cast<double>(t), next[s], state[s]) : next[s];
    }
    hidden_states[t] = state[0];
  }
  Value y = step_count > 0 ? Stack(hidden_states, 0)
                           : Broadcast(state[0], {0, x.size(1), cell.hidden_size});
  if (lengths) {
    y = Where(IotaAlongAxis(y, 0) < *lengths, y, 0);
    // The specification does not define the state of an empty sequence; this follows ONNX Runtime.
    for (Value& last : state) last = Where(*lengths > 0, last, 0);
  }
  state.insert(state.begin(), y);
  return state;
}

std::optional<Value> ReadLengths(Node& node, const Value& x) {
  if (!node.HasInput(4)) return std::nullopt;
  const Value lengths = ConvertToIndexType(node.Input(4));
  lengths.ExpectShape({x.size(1)}, "sequence_lens")
      .Require(0, static_cast<double>(x.size(0)), "a sequence's length is out of range");
  return Unsqueeze(lengths, 1);
}

DatumList LowerRecurrentLayer(Node& node, const LayerSpec& spec) {
  node.Ignore({"output_sequence"});
  const std::string direction_name =
      node.Choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t direction_count = direction_name == "bidirectional" ? 2 : 1;
  const bool batch_first = node.StrictFlag("layout");
  const auto to_time_major = [&](const Value& x) { return batch_first ? MoveAxis(x, 0, 1) : x; };
  const Value x = to_time_major(node.Input(0).ExpectRank(3, "X"));
  const std::optional<Value> lengths = ReadLengths(node, x);

  std::vector<std::vector<Value>> results(1 + spec.state_count);
  for (int64_t direction = 0; const RecurrentCell& cell : ReadCells(node, spec, direction_count)) {
    const SizeList shape = {direction_count, x.size(1), cell.hidden_size};
    State state;
    for (size_t input = 5; input < 5 + spec.state_count; ++input) {
      const Value initial = node.HasInput(input) ? to_time_major(node.Input(input))
                                                 : Broadcast(x.MakeScalar(0), shape);
      state.push_back(SliceAt(initial.ExpectShape(shape, "an initial state"), 0, direction));
    }
    const std::vector<Value> direction_outputs =
        UnrollCell(spec, cell, x, state, lengths, direction_name == "reverse" || direction == 1);
    for (size_t i = 0; i < direction_outputs.size(); ++i)
      results[i].push_back(direction_outputs[i]);
    ++direction;
  }
  DatumList outputs;
  for (const std::vector<Value>& parts : results) {
    const Value stacked = Stack(parts, -3);
    outputs.emplace_back(batch_first ? MoveAxis(stacked, -2, 0) : stacked);
  }
  return outputs;
}

DatumList Rnn(Node& node) {
  return LowerRecurrentLayer(
      node, {.gate_count = 1, .state_count = 1, .activations = {"Tanh"}, .step = ComputeRnnStep});
}

DatumList Gru(Node& node) {
  const bool linear_before_reset = node.Flag("linear_before_reset");
  return LowerRecurrentLayer(node, {.gate_count = 3,
                                    .state_count = 1,
                                    .activations = {"Sigmoid", "Tanh"},
                                    .step = ComputeGruStep,
                                    .variant_flag = linear_before_reset,
                                    .separate_biases = linear_before_reset});
}

DatumList Lstm(Node& node, bool quantized) {
  return LowerRecurrentLayer(node, {.gate_count = 4,
                                    .state_count = 2,
                                    .activations = {"Sigmoid", "Tanh", "Tanh"},
                                    .step = ComputeLstmStep,
                                    .variant_flag = node.StrictFlag("input_forget"),
                                    .quantized = quantized});
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", 1, Gru},
    {"LSTM", 1, [](Node& node) { return Lstm(node, /*quantized=*/false); }},
    {"RNN", 1, Rnn},
};

constexpr Operator kMicrosoftOperators[] = {
    {"DynamicQuantizeLSTM", 1, [](Node& node) { return Lstm(node, /*quantized=*/true); }},
};

}  // namespace

OperatorList GetRecurrentOperators() { return kRecurrentOperators; }
OperatorList GetMicrosoftRecurrentOperators() { return kMicrosoftOperators; }

}  // namespace oi::ops
