#include "config/codegen/port_emitter.h"

#include <re2/re2.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/strings.h"
#include "config/codegen/cell_liveness.h"
#include "config/codegen/input_usage.h"
#include "config/codegen/query_strings.h"
#include "expression/features.h"
#include "expression/token_features.h"
#include "tensor/vespa_strings.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;

TensorType GetPortType(const Port& port) {
  if (port.element == ElementType::kString && CountCells(port.shape) == 1) return {};
  return TensorType::FromShape(GetComputeCellType(port.element), port.shape);
}

// The config server expands a feature such as `tokenInputIds(...)` at every use, and a dimension
// shadows a feature of the same name.
bool NeedsWrapperFunction(const CodeFragment& feature) {
  static const RE2 kDimension(R"(([cdg]|e+)\d+|other)");
  const bool is_call =
      feature.text.ends_with(')') && !ParseFeatureSource(feature.text).IsDeclared();
  return (is_call && !feature.is_scalar()) || RE2::FullMatch(feature.text, kDimension);
}

// The cell type that Vespa's `onnx()` feature uses, except double where float would round an
// integer.
CellType GetOutputCellType(const Port& port, const ValueRange& range) {
  if (IsInteger(port.element)) return range.IsExactInFloat() ? CellType::kFloat : CellType::kDouble;
  return GetComputeCellType(port.element);
}

CodeFragment EmitFullSum(const CodeFragment& x) {
  return print::Reduce(x, Aggregator::kSum, GetDimensionNames(x.type));
}

std::string FormatZeroOfType(const TensorType& type) {
  return type.is_scalar() ? "0" : ToString(type) + "(0)";
}

}  // namespace

TensorType GetBoundType(const Program::Input& input) {
  if (input.binding.type) return *input.binding.type;
  const bool is_scalar =
      !ParseFeatureSource(input.binding.feature).IsDeclared() && CountCells(input.port.shape) == 1;
  return is_scalar ? TensorType() : GetPortType(input.port);
}

PortEmitter::PortEmitter(const Program& program, ExpressionEmitter& emitter)
    : program_(program), emitter_(emitter), builder_(emitter.builder()) {
  for (const Program::Input& input : program.inputs) DeclareInput(input);
  if (!builder_.for_model_file()) OmitUnusedFeatures();
  for (const Program::Output& output : program.outputs) {
    output_names_.push_back(builder_.AllocateName(output.port.name));
  }
}

void PortEmitter::DeclareInput(const Program::Input& input) {
  std::vector<CodeFragment>& features = features_.emplace_back();
  const auto declare = [&](const std::string& feature, const TensorType& type,
                           std::optional<int64_t> column) {
    builder_.module().inputs.push_back({input.port, feature, type, column});
    features.push_back(print::Feature(feature, type));
  };
  const int64_t cell_count = CountCells(input.port.shape);
  if (builder_.for_model_file()) {
    if (input.node == kNoNode || emitter_.node_info(input.node).use_count == 0) return;
    return declare(builder_.ReserveName(SanitizeIdentifier(input.port.name)),
                   GetPortType(input.port), {});
  }
  if (cell_count == 0) return declare("", {}, {});

  const Binding& binding = input.binding;
  if (const std::optional<TokenFeature> tokens = TokenFeature::Parse(binding.feature)) {
    const TokenFeature expanded = tokens->Expand(input.port);
    declare(expanded.Format(), expanded.type(), {});
  } else if (binding.columns.empty()) {
    declare(binding.feature, GetBoundType(input), {});
  }
  for (const std::string& column : binding.columns) declare(column, {}, std::ssize(features));
  const int64_t bound_cell_count = std::ssize(features) * CountCells(features[0].type.shape());
  if (bound_cell_count != cell_count) {
    ThrowError(ErrorCode::kInvalidOption, "input {}: expected a binding with {} cells, got {}",
               Quoted(input.port.name), cell_count, bound_cell_count);
  }
  for (const CodeFragment& feature : features) RegisterFeature(feature, input.port);
  CheckIdRange(program_.graph, input, features[0].text, features[0].type.cell());
}

void PortEmitter::OmitUnusedFeatures() {
  const std::vector<std::vector<bool>> unused = FindUnusedFeatures(program_);
  auto declarations = builder_.module().inputs.begin();
  for (size_t input = 0; input < features_.size(); ++input) {
    for (size_t i = 0; i < unused[input].size(); ++i) {
      declarations[i].is_unused = unused[input][i];
      if (unused[input][i]) features_[input][i] = print::Number(0);
    }
    declarations += std::ssize(features_[input]);
  }
}

void PortEmitter::RegisterFeature(const CodeFragment& feature, const Port& port) {
  const auto [registered, is_new] = feature_types_.emplace(feature.text, feature.type);
  if (registered->second != feature.type) {
    ThrowError(ErrorCode::kInvalidOption,
               "input {} reads {} as {}, but another input reads it as {}; bind them to different "
               "features, or specify the same type for both",
               Quoted(port.name), feature.text, ToString(feature.type),
               ToString(registered->second));
  }
  const FeatureSource source = ParseFeatureSource(feature.text);
  using enum FeatureSource::Kind;
  if (is_new && (source.kind == kBareName || source.kind == kConstant))
    builder_.ReserveName(source.name);
}

EmittedValue PortEmitter::EmitInput(const InputOp& op) {
  const Node& node = emitter_.node();
  const Program::Input& input = program_.inputs[op.index];
  std::vector<CodeFragment> features = features_[op.index];
  if (features.size() == 1 && features[0].Is(CodeFragment::Kind::kNumber)) return {features[0]};
  for (CodeFragment& feature : features) {
    if (IsQueryString(input.port, feature)) {
      feature =
          EmitQueryStringHash(program_, input, feature, builder_.options().is_deployment, builder_);
    }
    if (!NeedsWrapperFunction(feature)) continue;
    feature = builder_.DefineFunction(builder_.AllocateName(input.port.name), std::move(feature));
  }
  if (features.size() > 1) {
    const DimensionNames& names = emitter_.loop_names();
    const Strides strides = ComputeRowMajorStrides(node.shape);
    std::vector<CodeFragment> cells;
    ForEachCell(emitter_.GetDimensions(), [&](const std::vector<int64_t>& index) {
      cells.push_back(
          features[std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0})]);
    });
    return {print::Literal({node.cell, emitter_.GetDimensions()}, std::move(cells)), names};
  }

  EmittedValue value{std::move(features[0])};
  Shape shape;
  for (const auto& [name, size] : value.term.type.dimensions()) {
    if (size == 1) continue;
    value.names.push_back(name);
    shape.push_back(size);
  }
  if (value.term.type.dimensions() == GetPortType(input.port).dimensions()) {
    value.names = GetPortDimensionNames(input.port.shape);  // d10 sorts before d2.
  } else if (shape != node.shape) {
    value = {
        EmitViewGenerate(value, emitter_.GetDimensions(), {0, ComputeRowMajorStrides(node.shape)}),
        emitter_.loop_names()};
  }
  if (IsFloating(input.port.element) || !value.term.is_scalar()) {
    value.term = EmitRounding(std::move(value.term), node.cell);
  }
  return value;
}

// An output of a `.model` can be evaluated only if it depends on every input. Returns a call that
// evaluates to 1 and reads all inputs, or nullopt if the outputs do not need it.
std::optional<CodeFragment> PortEmitter::EmitAllInputsDependency() {
  const std::vector<ExpressionModule::Input>& inputs = builder_.module().inputs;
  if (!builder_.for_model_file() || inputs.empty()) return std::nullopt;
  const auto is_forest = [&](NodeId id) { return program_.graph[id].As<ForestOp>() != nullptr; };
  bool has_forest = false;  // A forest may read none of its features.
  for (NodeId id = 0; id < program_.graph.size(); ++id) has_forest |= is_forest(id);
  if (program_.outputs.size() == 1 && !has_forest) return std::nullopt;

  std::vector<CodeFragment> ones;
  for (const ExpressionModule::Input& input : inputs) {
    const CodeFragment feature = print::Feature(input.feature, input.type);
    ones.push_back(print::If(EmitFullSum(feature), print::Number(1), print::Number(1)));
  }
  const TensorType type(CellType::kDouble, {{"d0", std::ssize(ones)}});
  return builder_.DefineFunction(
      builder_.AllocateName("all inputs"),
      print::Reduce(print::Literal(type, std::move(ones)), Aggregator::kProd, {"d0"}));
}

// Defines a function that is 0, and that has a type error unless each feature has the expected
// dimensions: Vespa requires the branches of an `if` to have one type. Nothing else would reject a
// feature with other dimensions, since `reduce` and `rename` accept them. A column needs no check,
// because a cell of a tensor literal must be a scalar.
std::optional<CodeFragment> PortEmitter::EmitInputTypeCheck() {
  const CodegenOptions& options = builder_.options();
  if (builder_.for_model_file() || !options.checks_input_types) return std::nullopt;
  std::vector<std::string> checks;
  std::set<std::string> seen = {""};
  for (size_t i = 0; i < features_.size(); ++i) {
    const NodeId node = program_.inputs[i].node;
    if (node == kNoNode || emitter_.node_info(node).use_count == 0 || features_[i].size() != 1)
      continue;
    const CodeFragment& feature = features_[i][0];
    if (feature.Is(CodeFragment::Kind::kNumber)) continue;  // It is unused.
    const auto custom = options.type_checks.find(feature.text);
    const std::string check =
        custom != options.type_checks.end()
            ? custom->second
            : absl::StrCat("if(1, ", feature.text, ", ", FormatZeroOfType(feature.type), ")");
    if (seen.insert(check).second) checks.push_back("reduce(" + check + ", sum)");
  }
  if (checks.empty()) return std::nullopt;
  // The sum is balanced, since Vespa's parsers recurse on brackets.
  for (size_t next = 0; next + 1 < checks.size(); next += 2)
    checks.push_back(absl::StrCat("(", checks[next], " + ", checks[next + 1], ")"));
  return builder_.DefineFunction(builder_.AllocateName("input types"),
                                 {.text = "if(1, 0, " + checks.back() + ")"});
}

void PortEmitter::EmitOutput(const Program::Output& output, const std::string& name,
                             const std::optional<CodeFragment>& inputs_dependency,
                             const std::optional<CodeFragment>& type_check) {
  ExpressionModule::Output entry{.port = output.port, .labels = output.labels};
  if (output.node != kNoNode) {
    emitter_.SetCurrentNode(output.node);
    const CellType cell = GetOutputCellType(output.port, emitter_.node().range);
    const TensorType type = TensorType::FromShape(cell, output.port.shape);
    CodeFragment term = emitter_.stored_value(output.node).term;
    const auto is_output_dimension = [&](const Dimension& d) {
      return type.Find(d.name).has_value();
    };
    const bool is_compatible = emitter_.node().rank() == 0 && !term.is_scalar() &&
                               term.type.cell() == cell &&
                               std::ranges::all_of(term.type.dimensions(), is_output_dimension);
    if (!is_compatible)
      term = emitter_.ReadValue(output.node, GetPortDimensionNames(output.port.shape), cell);
    term = print::Expand(std::move(term), type.dimensions(), cell);
    if (inputs_dependency) term = print::Apply(kMul, {std::move(term), *inputs_dependency});
    if (type_check) {
      // The config server reduces this to the body that the function has without the check.
      term.text = absl::StrCat("if(1, ", term.FormatFunctionBody(), ", ",
                               type.is_scalar() ? "" : FormatZeroOfType(term.type) + " * ",
                               type_check->text, ")");
      term.is_computed_number = term.may_be_tree_sum = false;
      term.feature_depth = std::max(term.feature_depth, type_check->feature_depth);
    }
    term.origins.push_back(emitter_.node().origin);

    entry.function = name;
    CodeFragment call = builder_.DefineFunction(name, std::move(term));
    if (!type.is_scalar() && emitter_.node().rank() == 0) {
      entry.scalar_function = builder_.AllocateName(output.port.name + " scalar");
      call.origins.push_back(emitter_.node().origin);
      call = builder_.DefineFunction(entry.scalar_function, EmitFullSum(call));
    }
    feature_depth_ = std::max(feature_depth_, call.feature_depth);
  }
  builder_.module().outputs.push_back(std::move(entry));
}

void PortEmitter::EmitCheck(const Program::Check& check) {
  if (check.node == kNoNode) return;
  emitter_.SetCurrentNode(check.node);
  const bool is_constant = emitter_.node().As<ConstantOp>() != nullptr;
  CodeFragment term =
      (is_constant ? emitter_.ReadAsFeature(check.node) : emitter_.stored_value(check.node)).term;
  term.origins.push_back(check.origin);
  const std::string name = builder_.AllocateName("check " + emitter_.GetNameHint(check.node));
  builder_.DefineFunction(name, std::move(term));
  builder_.module().checks.push_back({name, check.bounds, check.origin});
}

void PortEmitter::EmitOutputsAndChecks() {
  const std::optional<CodeFragment> inputs_dependency = EmitAllInputsDependency();
  const std::optional<CodeFragment> type_check = EmitInputTypeCheck();
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    EmitOutput(program_.outputs[i], output_names_[i], inputs_dependency, type_check);
  }
  if (builder_.for_model_file()) return;
  for (const Program::Check& check : program_.checks) EmitCheck(check);
}

}  // namespace oi::codegen
