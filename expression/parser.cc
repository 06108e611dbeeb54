#include "expression/parser.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/builder.h"
#include "expression/parser/lowering.h"
#include "tensor/vespa_strings.h"

namespace oi {
namespace {

using parser::Lowering;
using parser::Value;

// Runs `action`, and prefixes any Error with `role` and `name`.
template <typename Action>
void RunWithErrorContext(ContextKind kind, const char* role, const std::string& name,
                         Action action) {
  try {
    action();
  } catch (const Error& error) {
    throw error.AddContext({kind, name, absl::StrCat(role, " ", Quoted(name))});
  }
}

// Returns, for each axis of a port, its index among the dimensions of `type`. The two differ where
// d10 sorts before d2. A type with other dimension names has the port's cells in row-major order.
Axes MapAxesToDimensions(const TensorType& type, const Shape& shape) {
  if (CountCells(type.shape()) != CountCells(shape)) {
    ThrowInvalidInput("type {} has {} cells, but the shape {} has {}", ToString(type),
                      CountCells(type.shape()), ToString(shape), CountCells(shape));
  }
  Axes dimension_indexes = MakeAxisRange(0, static_cast<int>(type.dimensions().size()));
  if (type.dimensions() == TensorType::FromShape(type.cell(), shape).dimensions()) {
    for (int& axis : dimension_indexes) axis = *type.Find(absl::StrCat("d", axis));
  }
  return dimension_indexes;
}

Value ConvertFromPort(const Expr& cells, const TensorType& type) {
  const Axes dimension_indexes = MapAxesToDimensions(type, cells.shape());
  if (std::ranges::is_sorted(dimension_indexes)) return {type, Reshape(cells, type.shape())};
  Axes order(dimension_indexes.size());
  for (size_t axis = 0; axis < dimension_indexes.size(); ++axis) {
    order[dimension_indexes[axis]] = static_cast<int>(axis);
  }
  return {type, Transpose(cells, order)};
}

Expr ConvertToPort(const Value& value, const Shape& shape) {
  return Materialize(
      Reshape(Transpose(value.cells, MapAxesToDimensions(value.type, shape)), shape));
}

class ModuleReader {
 public:
  ModuleReader(const ExpressionModule& module, Program& program, bool checks_types)
      : module_(module),
        program_(program),
        graph_(program.graph),
        lowering_(program.graph),
        checks_types_(checks_types) {}

  void Read() {
    ReadInputs();
    for (const ExpressionModule::Constant& constant : module_.constants) {
      RunWithErrorContext(ContextKind::kTensor, "constant", constant.name, [&] { Read(constant); });
    }
    for (const ExpressionModule::Function& function : module_.functions) {
      RunWithErrorContext(ContextKind::kFunction, "function", function.name,
                          [&] { Read(function); });
    }
    for (const ExpressionModule::Output& output : module_.outputs) {
      RunWithErrorContext(ContextKind::kOutput, "output", output.port.name, [&] { Read(output); });
    }
    for (const ExpressionModule::Check& check : module_.checks) {
      RunWithErrorContext(ContextKind::kFunction, "check", check.function, [&] { Read(check); });
    }
  }

 private:
  // A port that is bound to columns has one entry in `module_.inputs` for each column.
  void ReadInputs() {
    std::vector<std::vector<const ExpressionModule::Input*>> ports;
    absl::flat_hash_map<std::string, size_t> port_indexes;
    for (const ExpressionModule::Input& input : module_.inputs) {
      const auto [entry, is_new] = port_indexes.emplace(input.port.name, ports.size());
      if (is_new) ports.emplace_back();
      ports[entry->second].push_back(&input);
    }
    for (const auto& features : ports) {
      RunWithErrorContext(ContextKind::kInput, "input", features[0]->port.name,
                          [&] { ReadInput(features); });
    }
  }

  static Binding MakeBinding(const std::vector<const ExpressionModule::Input*>& features) {
    const auto& [port, feature, type, column, is_unused] = *features[0];
    if (!column) {
      if (features.size() > 1) {
        ThrowInvalidInput("duplicate input: expected 1 entry without \"column\", got {}",
                          features.size());
      }
      if (CountCells(port.shape) == 0) return {feature};
      const bool is_default_type =
          type == TensorType::FromShape(GetComputeCellType(port.element), port.shape);
      return {feature, is_default_type ? std::nullopt : std::optional(type)};
    }
    Binding binding{.columns = std::vector<std::string>(features.size())};
    for (const ExpressionModule::Input* input : features) {
      const int64_t index = input->column.value_or(-1);
      if (CountCells(port.shape) != std::ssize(features) || index < 0 ||
          index >= std::ssize(features) || !binding.columns[index].empty() ||
          !input->type.is_scalar()) {
        ThrowInvalidInput(
            "invalid columns: expected exactly 1 column of type double per cell of shape {}",
            ToString(port.shape));
      }
      binding.columns[index] = input->feature;
    }
    return binding;
  }

  void ReadInput(const std::vector<const ExpressionModule::Input*>& features) {
    const Port& port = features[0]->port;
    graph_.limits().Check(&Limits::rank, std::ssize(port.shape));
    const Binding binding = MakeBinding(features);
    const Expr cells = MakeInput(graph_, static_cast<int>(program_.inputs.size()),
                                 GetComputeCellType(port.element), port.shape,
                                 binding.IsPerQuery() ? Stage::kQuery : Stage::kDocument,
                                 InferRange(port.element));
    graph_.SetNameIfEmpty(cells.id(), port.name);
    program_.inputs.push_back({port, binding, cells.id()});
    if (cells.empty()) return;
    for (const ExpressionModule::Input* input : features) {
      const Expr part =
          input->column ? MakeStridedView(graph_, cells.id(), {}, {*input->column, {}}) : cells;
      lowering_.DefineFeature(input->feature, ConvertFromPort(part, input->type));
    }
  }

  void Read(const ExpressionModule::Constant& constant) {
    SetOrigin(constant.origins);
    graph_.budget().CreditWeights(constant.value.cells.size());
    const Expr cells = Constant(graph_, constant.value.cells);
    SetName(cells, constant.name);
    lowering_.DefineFeature(absl::StrCat("constant(", constant.name, ")"),
                            {constant.value.type, cells});
  }

  void Read(const ExpressionModule::Function& function) {
    SetOrigin(function.origins);
    lowering_.DefineFunction(function.name, function.parameters, function.expression);
    if (!function.parameters.empty()) return;
    const Value& value = lowering_.GetFunctionValue(function.name);
    if (checks_types_ && value.type != function.type) {
      ThrowInvalidInput("type mismatch: the declared type is {}, but the expression has type {}",
                        ToString(function.type), ToString(value.type));
    }
    SetName(value.cells, function.name);
  }

  void Read(const ExpressionModule::Output& output) {
    NodeId node = kNoNode;
    graph_.limits().Check(&Limits::rank, std::ssize(output.port.shape));
    if (CountCells(output.port.shape) > 0) {
      const Value& value = lowering_.GetFunctionValue(output.function);
      graph_.origin_tracker().set_current(value.cells.node().origin);
      node = ConvertToPort(value, output.port.shape).id();
    }
    program_.outputs.push_back({output.port, node, output.labels});
  }

  void Read(const ExpressionModule::Check& check) {
    program_.checks.push_back({lowering_.GetFunctionValue(check.function).cells.id(), check.bounds,
                               ValidateOrigin(check.origin)});
  }

  OriginId ValidateOrigin(OriginId origin) const {
    if (origin < kNoOrigin || origin >= std::ssize(module_.origins)) {
      ThrowInvalidInput("origin index {} is out of range for {} origins", origin,
                        module_.origins.size());
    }
    return origin;
  }

  void SetOrigin(const std::vector<OriginId>& origins) {
    graph_.origin_tracker().set_current(origins.empty() ? kNoOrigin
                                                        : ValidateOrigin(origins.front()));
  }

  // Strips the module's name prefix, which code generation adds again.
  void SetName(const Expr& cells, const std::string& name) {
    if (cells.MatchScalarConstant()) return;
    graph_.SetNameIfEmpty(cells.id(), std::string(absl::StripPrefix(name, module_.name + "_")));
  }

  const ExpressionModule& module_;
  Program& program_;
  Graph& graph_;
  Lowering lowering_;
  bool checks_types_;
};

}  // namespace

Program ParseModule(const ExpressionModule& module, const Limits& limits, bool checks_types) {
  Program program{.name = module.name, .graph = Graph(limits), .origins = module.origins};
  for (const std::string& text : module.strings) program.strings.emplace(HashString(text), text);
  ModuleReader(module, program, checks_types).Read();
  EliminateDeadCode(program);
  return program;
}

Tensor EvaluateExpression(std::string_view text, const std::map<std::string, Tensor>& inputs,
                          const Limits& limits) {
  Graph graph(limits);
  Lowering lowering(graph);
  for (const auto& [feature, tensor] : inputs) {
    graph.budget().CreditWeights(tensor.cells.size());
    lowering.DefineFeature(feature, {tensor.type, Constant(graph, tensor.cells)});
  }
  const Value value = lowering.Lower(text);
  return {value.type, EvaluateConstant(value.cells).ConvertTo(value.type.cell())};
}

Tensor ParseLiteral(std::string_view text) {
  const auto make_scalar = [](double number) {
    return Tensor{{}, Array::FromValues(CellType::kDouble, {}, {&number, 1})};
  };
  return EvaluateExpression(text, {{"Infinity", make_scalar(kInfinity)},
                                   {"inf", make_scalar(kInfinity)},
                                   {"NaN", make_scalar(kNan)},
                                   {"nan", make_scalar(kNan)}});
}

}  // namespace oi
