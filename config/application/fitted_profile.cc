#include "config/application/fitted_profile.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "config/application/definition.h"
#include "config/application/forest_setting.h"
#include "config/application/input_resolution.h"
#include "config/application/mapped_axes.h"
#include "config/codegen/input_usage.h"
#include "config/codegen/module_builder.h"
#include "config/codegen/port_emitter.h"
#include "expression/features.h"
#include "expression/rewrites.h"
#include "expression/token_features.h"
#include "tensor/vespa_strings.h"

namespace oi {
namespace {

// Moves `input_nodes`, and all that depends only on the query, to the query stage.
void MoveToQueryStage(Program& program, const std::set<NodeId>& input_nodes) {
  if (input_nodes.empty()) return;
  for (Program::Input& input : program.inputs)
    input.binding.reads_only_query |= input_nodes.contains(input.node);
  Graph graph(program.graph.limits());
  graph.budget() = program.graph.budget();
  // The nodes are distinct, so each keeps its id.
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    Node node = program.graph.TakeNode(id);
    if (input_nodes.contains(id)) node.stage = Stage::kQuery;
    if (!node.operands.empty()) node.stage = Stage::kConstant;
    for (const Operand& operand : node.operands)
      node.stage = std::max(node.stage, graph[operand.node].stage);
    graph.AddNode(std::move(node));
  }
  program.graph = std::move(graph);
  Optimize(program);
}

// A container evaluates a global phase, and accepts only numbers and tensors as query inputs.
void CheckGlobalPhaseInputs(const ExpressionModule& module, const ProfileContext& context) {
  const auto input = std::ranges::find_if(module.inputs, [](const ExpressionModule::Input& input) {
    return input.port.element == ElementType::kString && input.type.is_scalar() &&
           input.feature.starts_with("query(");
  });
  if (input == module.inputs.end()) return;
  std::set<std::string> outputs;
  for (const ExpressionModule::Output& output : module.outputs)
    outputs.insert({output.function, output.scalar_function});
  for (const schema::ProfileScope& scope : context.descendants()) {
    for (const schema::Reference& call : scope.FindPhaseReferences(schema::Phase::Kind::kGlobal)) {
      if (!outputs.contains(call.name)) continue;
      throw MakeError(ErrorCode::kUnsupported,
                      "a global phase cannot read the string {}, and that of {} calls {} in {}",
                      input->feature, Quoted(scope.lineage()[0]->name), call.name,
                      call.range.FormatLocation())
          .AddFix({"list " + call.name + " in match-features"})
          .AddFix("send the hash of the string instead, with",
                  {"bindings", input->port.name, input->feature + ":tensor(d0[1])"})
          .AddContext(ContextKind::kInput, input->port.name);
    }
  }
}

class ProfileFitter {
 public:
  ProfileFitter(Program program, const ProfileContext& context, const AxisSources& axis_sources)
      : program_(std::move(program)),
        context_(context),
        axis_sources_(axis_sources),
        resolved_(ResolveInputs(program_, context)) {}

  FittedProfile Fit() && {
    ReserveNames();
    MoveToQueryStage(program_, FindPerQueryInputs());
    SelectMappedFeatures();
    for (size_t i = 0; i < resolved_.size(); ++i) {
      Program::Input& input = program_.inputs[i];
      const bool is_per_query = input.binding.IsPerQuery();
      BindInput(input, resolved_[i]);
      input.binding.reads_only_query = is_per_query;
    }

    CodegenResult code = EmitModuleWithDepth(program_, Dialect::kProfile, options_);
    CheckGlobalPhaseInputs(code.module, context_);
    SchemaRequirements requirements = GetSchemaRequirements(code.module, context_, sources_);
    std::vector<std::string> preamble = requirements.placeholders;
    preamble.insert(preamble.end(), adapters_.begin(), adapters_.end());
    preamble.push_back(FormatBlock("inputs", requirements.query_inputs));
    if (ShouldUseFastForest(program_)) {
      ForestSetting setting = SelectForestSetting(context_);
      preamble.push_back(std::move(setting.block));
      notes_.push_back(std::move(setting.note));
    }
    for (const std::string& note : notes_) {
      if (!note.empty() && !requirements.notes.contains(note)) requirements.notes += note + "\n";
    }
    return {std::move(program_), std::move(code), std::move(preamble), std::move(requirements)};
  }

 private:
  // A generated function must not override one that the parent's expressions call.
  void ReserveNames() {
    std::set<std::string>& reserved = options_.reserved_names;
    if (const schema::ProfileScope* inherited = context_.inherited()) {
      for (const auto& [name, function] : inherited->functions()) reserved.insert(name);
      for (const auto& [name, constant] : inherited->constants()) reserved.insert(name);
    }
    for (const Program::Input& input : program_.inputs) {
      if (const FeatureSource source = ParseFeatureSource(input.binding.feature);
          source.kind == FeatureSource::Kind::kBareName) {
        reserved.insert(source.name);
      }
    }
    for (const std::string& name : reserved) names_.Allocate(name);
  }

  std::set<NodeId> FindPerQueryInputs() const {
    const auto is_per_query = [&](const std::string& feature) {
      const FeatureDeclaration declaration = context_.FindFeature(feature);
      return Binding{feature}.IsPerQuery() ||
             (declaration.is_per_query &&
              declaration.scope != FeatureDeclaration::Scope::kUnrelated);
    };
    std::set<NodeId> nodes;
    for (const auto& [port, binding, node] : program_.inputs) {
      if (node == kNoNode || program_.graph[node].stage != Stage::kDocument) continue;
      const std::optional<TokenFeature> tokens = TokenFeature::Parse(binding.feature);
      const std::vector<std::string> features = tokens ? tokens->sources
                                                : binding.columns.empty()
                                                    ? std::vector{binding.feature}
                                                    : binding.columns;
      if (std::ranges::all_of(features, is_per_query)) nodes.insert(node);
    }
    return nodes;
  }

  // Decides which mapped features stay mapped. Each of the others needs a bound.
  void SelectMappedFeatures() {
    std::map<std::string, MappedAxis> axes;  // Keyed by feature.
    std::set<std::string> bounded;
    for (int i = 0; i < std::ssize(resolved_); ++i) {
      const std::optional<ShapeMatch>& match = resolved_[i].match;
      if (!match || !match->mapped_axis) continue;
      const auto& [port, binding, node] = program_.inputs[i];
      const auto entry = axis_sources_.find(port.name);
      const bool has_source =
          entry != axis_sources_.end() && *match->mapped_axis < std::ssize(entry->second);
      const AxisSource source = has_source ? entry->second[*match->mapped_axis] : AxisSource();
      if (source.is_stated || binding.type) bounded.insert(binding.feature);
      MappedAxis& axis =
          axes.try_emplace(binding.feature, MappedAxis{.is_symbolic = true}).first->second;
      axis.uses.push_back({i, *match->mapped_axis, resolved_[i].is_mask});
      axis.is_symbolic &= source.is_symbolic;
      axis.has_exact_size |= !source.is_symbolic || bounded.contains(binding.feature);
      mapped_features_.insert(binding.feature);
    }
    // A feature that becomes dense has padding, which may in turn affect another.
    for (size_t previous_count = 0;
         std::exchange(previous_count, mapped_features_.size()) != mapped_features_.size();) {
      options_.mapped_nodes.clear();
      for (const auto& [feature, axis] : axes) {
        if (!mapped_features_.contains(feature)) continue;
        if (auto nodes = FindMappedNodes(program_, axis, FindOtherMasks(axes, feature))) {
          options_.mapped_nodes.merge(*nodes);
        } else if (bounded.contains(feature)) {
          mapped_features_.erase(feature);
        } else {
          ThrowMissingBound(axis);
        }
      }
    }
  }

  std::set<NodeId> FindOtherMasks(const std::map<std::string, MappedAxis>& axes,
                                  const std::string& feature) const {
    std::set<NodeId> masks;
    for (const std::string& other : mapped_features_) {
      for (const MappedAxis::Use& use : axes.at(other).uses) {
        if (use.is_mask && other != feature) masks.insert(program_.inputs[use.input].node);
      }
    }
    return masks;
  }

  [[noreturn]] void ThrowMissingBound(const MappedAxis& axis) const {
    const MappedAxis::Use use = *std::ranges::find(axis.uses, false, &MappedAxis::Use::is_mask);
    const auto& [port, binding, node] = program_.inputs[use.input];
    Shape example = port.shape;
    if (axis.is_symbolic) example[use.axis] = 128;
    throw MakeError(ErrorCode::kInvalidOption,
                    "{}, but the model needs a fixed size on axis {}, which would drop any further "
                    "tokens",
                    DescribeDeclaration(binding.feature, resolved_[use.input].declaration),
                    use.axis)
        .AddFix(
            "state the largest token count with",
            {"bindings", port.name,
             binding.feature + ":" + ToString(TensorType::FromShape(CellType::kFloat, example))})
        .AddContext(ContextKind::kInput, port.name);
  }

  // `feature` also gets the type checks of the adapters among its `sources`.
  void RegisterDerivedFeature(const std::string& feature, std::string type_check,
                              std::vector<TypedFeature> sources) {
    for (const TypedFeature& source : sources) {
      const auto nested = options_.type_checks.find(source.name);
      if (nested == options_.type_checks.end() || nested->second.empty()) continue;
      type_check = type_check.empty() ? nested->second
                                      : std::format("(reduce({}, sum) + reduce({}, sum))",
                                                    type_check, nested->second);
    }
    options_.type_checks[feature] = std::move(type_check);
    sources_[feature] = std::move(sources);
  }

  // Returns the name of a new function that reads `sources`.
  std::string DefineAdapter(const std::string& hint, const std::string& expression,
                            const std::string& type_check, std::vector<TypedFeature> sources) {
    const auto [entry, is_new] = adapter_names_.try_emplace(expression);
    if (!is_new) return entry->second;
    const std::string& name = entry->second =
        names_.Allocate(SanitizeIdentifier(program_.name + "_" + hint));
    options_.reserved_names.insert(name);
    RegisterDerivedFeature(name, type_check, std::move(sources));
    adapters_.push_back(FormatBlock("function " + name + "()", {"expression: " + expression}));
    return name;
  }

  // Returns the feature through which the profile can read `source`.
  TypedFeature MakeReadable(const Port& port, const TypedFeature& source,
                            const FeatureDeclaration& declaration) {
    if (!declaration.forbids_placeholder || source.type.is_scalar() ||
        declaration.scope == FeatureDeclaration::Scope::kVisible) {
      return source;
    }
    const std::optional<TensorType> type = source.type.ToDense();
    if (!type) {
      throw MakeError(ErrorCode::kInvalidOption,
                      "{}, and the generated profile does not inherit it",
                      DescribeDeclaration(source.name, declaration))
          .AddFix("inherit the profile that defines it with", {"inherits"})
          .AddContext(ContextKind::kInput, port.name);
    }
    const FeatureAdapter adapter = MakeForwardingAdapter(source.name, *type);
    return {DefineAdapter(source.name + "_copy", adapter.expression, adapter.type_check, {source}),
            schema::FeatureType::FromDense(adapter.type)};
  }

  void BindInput(Program::Input& input, const InputFeature& resolved) {
    Binding& binding = input.binding;
    if (input.node == kNoNode) return;
    if (!binding.columns.empty()) return BindColumns(input);
    if (const std::optional<TokenFeature> tokens = TokenFeature::Parse(binding.feature)) {
      return BindTokens(input, tokens->Expand(input.port));
    }
    const schema::FeatureType type =
        resolved.match ? *resolved.declaration.type
                       : schema::FeatureType::FromDense(codegen::GetBoundType(input));
    // Checked here, so that the error names the feature rather than its adapter.
    if (resolved.match && !resolved.match->is_packed && !resolved.is_mask) {
      codegen::CheckIdRange(program_.graph, input, binding.feature, type.cell);
    }
    const TypedFeature source =
        MakeReadable(input.port, {binding.feature, type}, resolved.declaration);
    std::optional<FeatureAdapter> adapter;
    if (resolved.match && resolved.match->mapped_axis) {
      adapter = AdaptMappedFeature(input, resolved, source);
    } else if (resolved.match && resolved.match->is_packed) {
      adapter = MakeUnpackAdapter(source);
    }
    if (adapter) {
      binding = {DefineAdapter(input.port.name + "_input", adapter->expression, adapter->type_check,
                               {source}),
                 adapter->type};
    } else {
      binding = {source.name, source.type.ToDense()};
    }
  }

  FeatureAdapter AdaptMappedFeature(const Program::Input& input, const InputFeature& resolved,
                                    TypedFeature source) {
    const bool keeps_mapped = mapped_features_.contains(input.binding.feature);
    const ShapeMatch& match = *resolved.match;
    if (resolved.is_mask) {
      notes_.push_back(
          std::format("Input {} is 1 for each token of {}.", Quoted(input.port.name), source.name));
      const TypedFeature ones = MakeMaskExpression(source);
      source = {DefineAdapter(input.port.name + "_tokens", ones.name, "", {source}), ones.type};
    } else if (keeps_mapped) {
      notes_.push_back(
          std::format("Input {} reads every token of {}.", Quoted(input.port.name), source.name));
    } else {
      notes_.push_back(std::format(
          "Input {} reads the labels 0 to {} of {}. Other labels are dropped, and a missing one is "
          "zeros.",
          Quoted(input.port.name), match.shape[*match.mapped_axis] - 1, source.name));
    }
    return MakeMappedAdapter(source, match, keeps_mapped);
  }

  void BindColumns(Program::Input& input) {
    for (std::string& column : input.binding.columns) {
      const FeatureDeclaration declaration = context_.FindFeature(column);
      try {
        CheckFieldKind(input.port, column, declaration);
        if (!declaration.HasRequiredType() || declaration.type->is_scalar()) continue;
        const std::optional<TensorType> type = declaration.type->ToDense();
        if (!type || CountCells(type->shape()) != 1) {
          ThrowError(ErrorCode::kInvalidOption, "a column is one number, but {}",
                     DescribeDeclaration(column, declaration));
        }
      } catch (const Error& error) {
        throw error.AddContext(ContextKind::kInput, input.port.name);
      }
      const TypedFeature source =
          MakeReadable(input.port, {column, *declaration.type}, declaration);
      column = DefineAdapter(column + " cell", "reduce(" + source.name + ", sum)", "", {source});
    }
  }

  // Vespa's token features read sequences that have the dimension d0.
  void BindTokens(Program::Input& input, TokenFeature tokens) {
    std::vector<TypedFeature> sources;
    for (std::string& feature : tokens.sources) {
      const FeatureDeclaration declaration = context_.FindFeature(feature);
      const bool is_sequence = declaration.type && declaration.type->dimensions.size() == 1 &&
                               declaration.type->ToDense();
      try {
        CheckFieldKind(input.port, feature, declaration);
        if (!is_sequence && declaration.HasRequiredType()) {
          ThrowError(ErrorCode::kInvalidOption,
                     "a token sequence has one indexed dimension, but {}",
                     DescribeDeclaration(feature, declaration));
        }
      } catch (const Error& error) {
        throw error.AddContext(ContextKind::kInput, input.port.name);
      }
      schema::FeatureType type = {CellType::kFloat, {{"d0", tokens.length}}};
      if (is_sequence) type = *declaration.type;
      if (tokens.name.ends_with("InputIds"))
        codegen::CheckIdRange(program_.graph, input, feature, type.cell);
      sources.push_back(MakeReadable(input.port, {feature, type}, declaration));
      const TypedFeature& source = sources.back();
      const std::string& dimension = source.type.dimensions[0].name;
      feature = dimension == "d0"
                    ? source.name
                    : DefineAdapter(ParseFeatureSource(feature).name + "_sequence",
                                    std::format("rename({}, {}, d0)", source.name, dimension), "",
                                    {source});
    }
    if (tokens.name == "tokenInputIds") {
      notes_.push_back(std::format("Input {} has BERT's start and separator ids, 101 and 102.",
                                   Quoted(input.port.name)));
    }
    input.binding = {tokens.Format()};
    RegisterDerivedFeature(input.binding.feature, "", std::move(sources));
  }

  Program program_;
  const ProfileContext& context_;
  const AxisSources& axis_sources_;
  std::vector<InputFeature> resolved_;     // For each input of `program_`.
  std::set<std::string> mapped_features_;  // Those whose mapped dimension the expressions keep.
  CodegenOptions options_ = {.is_deployment = true};
  codegen::NameAllocator names_;
  std::map<std::string, std::string> adapter_names_;  // Keyed by expression.
  std::vector<std::string> adapters_;                 // Formatted function blocks.
  FeatureSources sources_;
  std::vector<std::string> notes_;
};

}  // namespace

FittedProfile FitProfile(Program program, const ProfileContext& context,
                         const AxisSources& axis_sources) {
  return ProfileFitter(std::move(program), context, axis_sources).Fit();
}

}  // namespace oi
