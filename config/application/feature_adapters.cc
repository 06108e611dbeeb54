#include "config/application/feature_adapters.h"

#include <algorithm>
#include <format>
#include <vector>

#include "absl/strings/str_join.h"

namespace oi {
namespace {

std::string FormatTypeCheck(const TypedFeature& source) {
  return std::format("if(1, {}, {}{})", source.name, ToString(source.type),
                     source.type.ToDense() ? "(0)" : ":{}");
}

std::string FormatSlice(const std::string& feature, const std::vector<std::string>& address) {
  return address.empty() ? feature : feature + "{" + absl::StrJoin(address, ",") + "}";
}

}  // namespace

FeatureAdapter MakeUnpackAdapter(const TypedFeature& source) {
  std::vector<Dimension> dimensions = source.type.dimensions;
  dimensions.back().size *= 8;
  return {"unpack_bits(" + source.name + ")",
          {CellType::kFloat, std::move(dimensions)},
          FormatTypeCheck(source)};
}

// Vespa's config server does not type the body of a generate, and a content node compiles this one
// to a change of type.
FeatureAdapter MakeForwardingAdapter(const std::string& function, const TensorType& type) {
  const TensorType result = TensorType::FromShape(type.cell(), type.shape());
  const bool has_axis_names = result == type;
  std::vector<std::string> address;
  for (size_t i = 0; i < type.dimensions().size(); ++i) {
    address.push_back(
        std::format("{}:({})", type.dimensions()[i].name,
                    has_axis_names ? type.dimensions()[i].name : std::format("d{}", i)));
  }
  // The product has other dimensions than `type` only if the function has an extra one. A missing
  // dimension makes the slice invalid.
  const std::string zero = ToString(type) + "(0)";
  return {std::format("{}({})", ToString(result), FormatSlice(function, address)), result,
          std::format("if(1, {0} * {1}, {0})", zero, function)};
}

TypedFeature MakeMaskExpression(const TypedFeature& source) {
  std::vector<Dimension> mapped;
  std::vector<std::string> address;
  for (const Dimension& dimension : source.type.dimensions) {
    if (dimension.size > 0) {
      address.push_back(dimension.name + ":0");
    } else {
      mapped.push_back(dimension);
    }
  }
  return {"map(" + FormatSlice(source.name, address) + ", f(a)(1))",
          {DecayCellType(source.type.cell), std::move(mapped)}};
}

FeatureAdapter MakeMappedAdapter(const TypedFeature& source, const ShapeMatch& match,
                                 bool keeps_mapped) {
  // The mapped axis precedes the others whose size exceeds 1.
  std::vector<Dimension> axes;
  for (int axis = *match.mapped_axis; axis < std::ssize(match.shape); ++axis) {
    if (axis == match.mapped_axis || match.shape[axis] > 1)
      axes.push_back({std::format("d{}", axis), match.shape[axis]});
  }
  std::vector<std::string> names = {""};  // The source dimension of each of `axes`.
  std::vector<std::string> address;       // Of the dimensions that have no axis.
  const std::vector<Dimension>& dimensions = source.type.dimensions;
  const auto innermost = std::find_if(dimensions.rbegin(), dimensions.rend(),
                                      [](const Dimension& d) { return d.size > 0; });
  for (const Dimension& dimension : dimensions) {
    if (dimension.size == schema::FeatureType::kMapped) {
      names[0] = dimension.name;
    } else if (dimension.size > 1 || (match.is_packed && &dimension == &*innermost)) {
      names.push_back(dimension.name);
    } else {
      address.push_back(dimension.name + ":0");
    }
  }

  const auto unpack = [&](const std::string& text) {
    return match.is_packed ? "unpack_bits(" + text + ")" : text;
  };
  FeatureAdapter adapter{.type = {match.is_packed ? CellType::kFloat : source.type.cell, axes},
                         .type_check = FormatTypeCheck(source)};
  if (keeps_mapped) {
    const auto append_name = [](std::string* list, const Dimension& axis) { *list += axis.name; };
    adapter.expression =
        std::format("rename({}, ({}), ({}))", unpack(FormatSlice(source.name, address)),
                    absl::StrJoin(names, ","), absl::StrJoin(axes, ",", append_name));
    return adapter;
  }
  for (size_t i = 0; i < axes.size(); ++i)
    address.push_back(std::format("{}:({})", names[i], axes[i].name));
  if (match.is_packed) axes.back().size /= 8;  // Copies an eighth of the cells.
  adapter.expression = unpack(std::format("{}({})", ToString(TensorType(source.type.cell, axes)),
                                          FormatSlice(source.name, address)));
  return adapter;
}

}  // namespace oi
