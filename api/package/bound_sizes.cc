#include "api/package/bound_sizes.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "config/application/shape_matching.h"
#include "expression/token_features.h"

namespace onnx_import {
namespace {

using oi::schema::FeatureType;

// The size for which a mapped axis without a bound is imported. It affects only the cost estimate,
// and is unlikely to equal a constant of the model.
constexpr int64_t kNominalTokenCount = 61;

struct TypedInput {
  const oi::OnnxValueInfo* input;
  std::string feature;
  FeatureType type;
  std::vector<oi::OnnxType::Dimension> axes;
  oi::Shape shape = {};  // The inferred shape.
};

// The shorthand has the length that truncates nothing: a start token, and a separator after each
// sequence.
std::optional<FeatureType> GetTokenFeatureType(oi::TokenFeature tokens,
                                               const oi::ProfileContext* context) {
  if (tokens.is_shorthand()) {
    tokens.length = 1;
    for (const std::string& source : tokens.sources) {
      const auto type = context == nullptr ? std::nullopt : context->FindFeature(source).type;
      if (!type || type->dimensions.size() != 1 || !type->ToDense()) return std::nullopt;
      tokens.length += type->dimensions[0].size + 1;
    }
  }
  return FeatureType::FromDense(tokens.type());
}

std::optional<FeatureType> GetBindingType(const oi::Binding& binding,
                                          const oi::ProfileContext* context) {
  if (binding.type) return FeatureType::FromDense(*binding.type);
  if (!binding.columns.empty()) return std::nullopt;
  if (const auto tokens = oi::TokenFeature::Parse(binding.feature)) {
    return GetTokenFeatureType(*tokens, context);
  }
  return context == nullptr ? std::nullopt : context->FindFeature(binding.feature).type;
}

bool HasMappedDimension(const FeatureType& type) { return !type.ToDense(); }

// Returns the inputs that have a typed binding, and a size that nothing else sets.
std::vector<TypedInput> FindTypedInputs(const oi::Model& model, const oi::ProfileContext* context,
                                        const oi::ImportOptions& options) {
  std::vector<std::string> names;
  for (const oi::OnnxValueInfo& input : model.graph.inputs) names.push_back(input.name);
  const std::vector<oi::Binding> bindings = oi::BindAllInputs(options.bindings, names);
  std::vector<TypedInput> inputs;
  std::map<std::string, size_t> max_ranks;  // Keyed by feature.
  for (const oi::OnnxValueInfo* input : oi::GetRequiredInputs(model)) {
    const oi::Binding& binding = bindings[input - model.graph.inputs.data()];
    const std::optional<FeatureType> type = GetBindingType(binding, context);
    if (!type || input->type.kind != oi::OnnxType::Kind::kTensor) continue;
    std::vector axes =
        input->type.shape.value_or(std::vector<oi::OnnxType::Dimension>(type->dimensions.size()));
    if (input->type.shape && !axes.empty() && !axes[0].value && axes[0].name.empty())
      axes[0].name = "batch";
    max_ranks[binding.feature] = std::max(max_ranks[binding.feature], axes.size());
    bool is_open = !options.shapes.contains(input->name) &&
                   !options.constants.contains(input->name) &&
                   !options.samples.contains(input->name);
    for (oi::OnnxType::Dimension& axis : axes) {
      if (options.dims.contains(axis.name)) axis.value = options.dims.at(axis.name);
      is_open &= !options.max_dims.contains(axis.name);
    }
    if (is_open) inputs.push_back({input, binding.feature, *type, std::move(axes)});
  }
  // An input of lower rank that reads a mapped feature is its mask.
  std::erase_if(inputs, [&](const TypedInput& input) {
    return HasMappedDimension(input.type) && input.axes.size() < max_ranks[input.feature];
  });
  // The other inputs' sizes tell whether int8 cells are packed bits, and may bound a mapped axis.
  std::ranges::stable_sort(inputs, {}, [](const TypedInput& input) {
    return std::pair(input.type.cell == oi::CellType::kInt8, HasMappedDimension(input.type));
  });
  return inputs;
}

using SizesBySymbol = std::map<std::string, std::set<int64_t>>;

std::optional<oi::ShapeMatch> MatchTypedInput(const TypedInput& input, const SizesBySymbol& sizes) {
  oi::PartialShape declared;
  oi::PartialShape consistent;  // With the sizes that earlier inputs give.
  for (const oi::OnnxType::Dimension& axis : input.axes) {
    const auto known = declared.empty() || axis.value ? sizes.end() : sizes.find(axis.name);
    declared.push_back(axis.value);
    consistent.push_back(known == sizes.end() ? axis.value : *known->second.begin());
  }
  std::optional<oi::ShapeMatch> match = oi::MatchShape(consistent, input.type);
  return match ? match : oi::MatchShape(declared, input.type);
}

}  // namespace

void AddBoundSizes(const oi::Model& model, const oi::ProfileContext* context,
                   oi::ImportOptions& options) {
  if (context == nullptr && options.bindings.empty()) return;
  SizesBySymbol sizes;
  std::vector<TypedInput> matched;
  for (TypedInput& input : FindTypedInputs(model, context, options)) {
    const std::optional<oi::ShapeMatch> match = MatchTypedInput(input, sizes);
    if (!match) continue;
    input.shape = match->shape;
    std::ranges::replace(input.shape, FeatureType::kMapped, kNominalTokenCount);
    for (size_t axis = 0; axis < input.axes.size(); ++axis) {
      const auto& [value, symbol] = input.axes[axis];
      if (!value && !symbol.empty()) sizes[symbol].insert(input.shape[axis]);
    }
    matched.push_back(std::move(input));
  }
  // A symbol with one size also sets the inputs whose types are unknown.
  for (const TypedInput& input : matched) {
    if (!input.input->type.shape) options.shapes[input.input->name] = input.shape;
    for (size_t axis = 0; axis < input.axes.size(); ++axis) {
      const auto& [value, symbol] = input.axes[axis];
      if (value) continue;
      if (symbol.empty() || sizes[symbol].size() > 1) {
        options.shapes[input.input->name] = input.shape;
      } else if (axis > 0 || input.shape[axis] != 1) {
        options.dims[symbol] = input.shape[axis];
      }
    }
  }
}

}  // namespace onnx_import
