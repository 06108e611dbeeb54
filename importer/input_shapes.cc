#include "importer/input_shapes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/strings.h"
#include "importer/dimension_expression.h"

namespace oi {
namespace {

using Dimensions = std::vector<OnnxType::Dimension>;

template <typename Map>
const typename Map::mapped_type* FindOrNull(const Map& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

template <typename Map>
void CheckKeys(const Map& map, const std::set<std::string>& valid_names, const char* description) {
  for (const auto& [name, value] : map) {
    if (valid_names.contains(name)) continue;
    ThrowError(ErrorCode::kInvalidOption, "the model has no {} {}{}", description, Quoted(name),
               FormatSuggestion(name, std::vector(valid_names.begin(), valid_names.end())));
  }
}

std::string FormatDimensions(const Dimensions& dimensions) {
  const auto append = [](std::string* text, const OnnxType::Dimension& size) {
    *text += size.value          ? absl::StrCat(*size.value)
             : size.name.empty() ? "?"
                                 : Printable(size.name);
  };
  return absl::StrCat("[", absl::StrJoin(dimensions, ",", append), "]");
}

std::string FormatInputName(const OnnxValueInfo& input) { return "input " + Quoted(input.name); }

// An optional input is assumed to be present.
const OnnxType& GetTensorType(const OnnxValueInfo& input) {
  const OnnxType& type =
      input.type.kind == OnnxType::Kind::kOptional ? input.type.contained_types.at(0) : input.type;
  if (type.kind == OnnxType::Kind::kTensor) return type;
  if (type.kind == OnnxType::Kind::kUnknown) {
    ThrowInvalidInput("{} has no type", FormatInputName(input));
  }
  ThrowUnsupported(
      "{} is a sequence or a map, but a rank feature is a tensor; export the model with tensor "
      "inputs",
      FormatInputName(input));
}

std::string GetDimensionName(const OnnxValueInfo& input, const Dimensions& dimensions,
                             size_t axis) {
  if (dimensions[axis].value) return dimensions[axis].name;
  return GetDynamicDimensionName(input.name, dimensions[axis].name, axis);
}

// The fix that sets the shape of `input`, with an example that keeps its known sizes.
Fix MakeShapeFix(const OnnxValueInfo& input, const Dimensions& dimensions) {
  Shape example;
  for (const OnnxType::Dimension& size : dimensions)
    example.push_back(size.value.value_or(example.empty() ? 1 : 128));
  return {"set it with", {{"shapes", input.name, absl::StrJoin(example, "x")}}};
}

// Sets `dimensions` from `shape`, starting at `first_axis`. Throws if the ranks or a fixed
// dimension differ.
void ResolveDimensions(const OnnxValueInfo& input, Dimensions& dimensions, const Shape& shape,
                       size_t first_axis) {
  bool is_compatible = shape.size() == dimensions.size();
  for (size_t axis = first_axis; is_compatible && axis < shape.size(); ++axis)
    is_compatible = dimensions[axis].value.value_or(shape[axis]) == shape[axis];
  if (!is_compatible) {
    ThrowError(ErrorCode::kInvalidOption, "{} must have the shape {}, not {}",
               FormatInputName(input), FormatDimensions(dimensions), ToString(shape));
  }
  for (size_t axis = first_axis; axis < shape.size(); ++axis) dimensions[axis].value = shape[axis];
}

}  // namespace

std::string GetDynamicDimensionName(const std::string& input, const std::string& declared_name,
                                    size_t axis) {
  if (!declared_name.empty()) return declared_name;
  return axis == 0 ? "batch" : absl::StrCat(input, ":", axis);
}

InputShapeResolver::InputShapeResolver(const Model& model, const ImportOptions& options)
    : options_(options), known_sizes_(options.dims) {
  std::set<std::string> inputs;
  for (const OnnxValueInfo& input : model.graph.inputs) {
    inputs.insert(input.name);
    if (!input.type.shape || input.type.shape->empty()) continue;
    const Dimensions& dimensions = *input.type.shape;
    const OnnxTensor* sample = FindOrNull(options.samples, input.name);
    const Shape* shape =
        sample != nullptr ? &sample->cells.shape() : FindOrNull(options.shapes, input.name);
    batch_names_.insert(GetDimensionName(input, dimensions, 0));
    for (size_t axis = 0; axis < dimensions.size(); ++axis) {
      const std::string name = GetDimensionName(input, dimensions, axis);
      dimension_names_.insert(name);
      if (axis == 0 || shape == nullptr || shape->size() != dimensions.size()) continue;
      if (!options.max_dims.contains(name)) known_sizes_.emplace(name, (*shape)[axis]);
    }
  }
  batch_names_.erase("");
  dimension_names_.erase("");
  CheckKeys(options.dims, dimension_names_, "input dimension named");
  CheckKeys(options.max_dims, dimension_names_, "input dimension named");
  for (const auto& [name, max_size] : options.max_dims) {
    if (max_size < 1 || options.dims.contains(name)) {
      ThrowError(ErrorCode::kInvalidOption,
                 "the upper bound of dimension {} must be at least 1, and excludes a fixed size",
                 Quoted(name));
    }
  }
  CheckKeys(options.shapes, inputs, "input");
  CheckKeys(options.constants, inputs, "input");
  CheckKeys(options.samples, inputs, "input");
}

std::optional<int64_t> InputShapeResolver::DeriveSize(InputAxis& axis) const {
  const std::optional<DimensionExpression> expression = DimensionExpression::Parse(axis.name);
  if (!expression) return std::nullopt;
  if (const std::optional<int64_t> size = expression->Evaluate(known_sizes_)) return size;
  std::map<std::string, int64_t> bounds = known_sizes_;
  bounds.insert_range(options_.max_dims);
  const std::optional<int64_t> bound = expression->Evaluate(bounds);
  if (!bound || *bound < 1 || !expression->IsMonotonic()) return std::nullopt;
  axis = {InputAxis::Kind::kBounded, expression->FindAlias(known_sizes_).value_or(axis.name)};
  return bound;
}

ResolvedInput InputShapeResolver::ResolveInput(const OnnxValueInfo& input) {
  const OnnxType& type = GetTensorType(input);
  const Shape* provided_shape = FindOrNull(options_.shapes, input.name);
  const OnnxTensor* sample = FindOrNull(options_.samples, input.name);
  if (!type.shape && provided_shape == nullptr && sample == nullptr) {
    throw MakeError(ErrorCode::kInvalidOption, "{} has no shape", FormatInputName(input))
        .AddFix(MakeShapeFix(input, Dimensions(2)))
        .AddSubject(ContextKind::kInput, input.name);
  }

  Dimensions dimensions =
      type.shape.value_or(Dimensions(provided_shape != nullptr ? provided_shape->size()
                                     : sample != nullptr       ? sample->cells.shape().size()
                                                               : 0));
  std::vector<InputAxis> axes;
  for (size_t axis = 0; axis < dimensions.size(); ++axis) {
    const std::string& name =
        axes.emplace_back(InputAxis::Kind::kStatic, GetDimensionName(input, dimensions, axis)).name;
    if (axis == 0) dimensions[axis].name = name;
    if (const int64_t* value = FindOrNull(options_.dims, name)) dimensions[axis].value = *value;
  }
  if (provided_shape != nullptr) ResolveDimensions(input, dimensions, *provided_shape, 0);
  Shape bounds(dimensions.size(), 0);
  for (size_t axis = 0; axis < dimensions.size(); ++axis) {
    if (dimensions[axis].value) continue;
    if (const int64_t* bound = FindOrNull(options_.max_dims, axes[axis].name)) {
      axes[axis].kind = InputAxis::Kind::kBounded;
      bounds[axis] = *bound;
    } else if (!batch_names_.contains(axes[axis].name)) {
      const std::optional<int64_t> size = DeriveSize(axes[axis]);
      if (axes[axis].kind == InputAxis::Kind::kBounded) {
        bounds[axis] = size.value_or(1);
      } else if (sample == nullptr) {
        dimensions[axis].value = size;
      }
    }
  }
  if (sample != nullptr)
    ResolveDimensions(input, dimensions, sample->cells.shape(), options_.per_document ? 1 : 0);

  Port port{.name = input.name};
  std::vector<Diagnostic> diagnostics;
  bool has_batch_axis = false;
  for (size_t axis = 0; axis < dimensions.size(); ++axis) {
    auto& [kind, name] = axes[axis];
    const bool is_bounded = kind == InputAxis::Kind::kBounded;
    port.shape.push_back(is_bounded ? bounds[axis] : dimensions[axis].value.value_or(1));
    if (is_bounded || dimensions[axis].value) continue;
    if (axis != 0 && !batch_names_.contains(name)) {
      diagnostics.append_range(MakeUnknownDimensionError(input, dimensions, axis).details());
    } else if (std::exchange(has_batch_axis, true)) {
      const Error error =
          MakeError(ErrorCode::kInvalidOption,
                    "{} has the shape {}, in which axis {} has the name of a batch axis",
                    FormatInputName(input), FormatDimensions(dimensions), axis);
      diagnostics.append_range(error.AddFix(MakeShapeFix(input, dimensions))
                                   .AddSubject(ContextKind::kInput, input.name)
                                   .details());
    }
    kind = InputAxis::Kind::kBatch;
    port.batched |= axis == 0;
  }
  if (!diagnostics.empty()) throw Error(std::move(diagnostics));
  try {
    port.element = ElementTypeFromOnnx(type.element);
    options_.limits.Check(&Limits::rank, std::ssize(port.shape));
    options_.limits.Check(&Limits::computed_cells, CountCells(port.shape));
  } catch (const Error& error) {
    throw error.AddContext(
        {ContextKind::kInput, input.name, FormatInputName(input) + " cannot be imported"});
  }
  return {std::move(port), std::move(axes)};
}

Error InputShapeResolver::MakeUnknownDimensionError(const OnnxValueInfo& input,
                                                    const Dimensions& dimensions, size_t axis) {
  const std::string& name = dimensions[axis].name;
  const Error error =
      MakeError(ErrorCode::kInvalidOption, "{} has an unknown size {}on axis {}",
                FormatInputName(input), name.empty() ? "" : Quoted(name) + " ", axis)
          .AddSubject(ContextKind::kInput, input.name);
  if (name.empty()) return error.AddFix(MakeShapeFix(input, dimensions));
  // The size of an expression follows from its operands, so the fix sets an unknown one of those.
  std::string key = name;
  if (const std::optional<DimensionExpression> expression = DimensionExpression::Parse(name)) {
    for (const std::string& operand : expression->GetOperands()) {
      if (dimension_names_.contains(operand) && !batch_names_.contains(operand) &&
          !known_sizes_.contains(operand) && !options_.max_dims.contains(operand)) {
        key = operand;
      }
    }
  }
  return error_by_dimension_.try_emplace(key, error.AddFix("set it with", {"dims", key, "128"}))
      .first->second;
}

Fix InputShapeResolver::MakeBatchFix() const {
  Fix fix{"set the batch size with"};
  for (const std::string& name : batch_names_) {
    if (!options_.dims.contains(name)) fix.settings.push_back({"dims", name});
  }
  if (fix.settings.empty()) fix.settings.push_back({"shapes"});
  return fix;
}

void InputShapeResolver::CheckConstant(const OnnxValueInfo& input,
                                       const OnnxTensor& constant) const {
  const OnnxType& type = GetTensorType(input);
  if (static_cast<int>(constant.element) != type.element) {
    ThrowError(ErrorCode::kInvalidOption, "{} must have the type {}, not {}",
               FormatInputName(input), ToString(ElementTypeFromOnnx(type.element)),
               ToString(constant.element));
  }
  if (std::optional<Dimensions> dimensions = type.shape)
    ResolveDimensions(input, *dimensions, constant.cells.shape(), 0);
}

}  // namespace oi
