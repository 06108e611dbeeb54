#include "config/schema/feature_type.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace oi::schema {

FeatureType FeatureType::Make(CellType cell, std::vector<Dimension> dimensions) {
  if (dimensions.empty()) return {};
  std::ranges::sort(dimensions, {}, &Dimension::name);
  return {cell, std::move(dimensions)};
}

std::optional<FeatureType> FeatureType::Parse(std::string_view text) {
  static const RE2 kTensor(R"(tensor(?:<(\w+)>)?\((.*)\))");
  static const RE2 kDimension(R"((\w+)(?:(\{\})|\[(\d*)\])(?:,|$))");
  std::string compact(text);
  std::erase_if(compact, absl::ascii_isspace);
  if (compact == "double") return FeatureType();

  std::string cell_name;
  re2::StringPiece remaining;
  if (!RE2::FullMatch(compact, kTensor, &cell_name, &remaining)) return std::nullopt;
  std::vector<Dimension> dimensions;
  for (std::string name, braces, size;
       RE2::Consume(&remaining, kDimension, &name, &braces, &size);) {
    Dimension dimension{name, braces.empty() ? kUnbound : kMapped};
    if (!size.empty() && (!absl::SimpleAtoi(size, &dimension.size) || dimension.size < 1)) {
      return std::nullopt;
    }
    dimensions.push_back(std::move(dimension));
  }
  const std::optional<CellType> cell = ParseCellType(cell_name.empty() ? "double" : cell_name);
  if (!cell || !remaining.empty()) return std::nullopt;
  FeatureType type = Make(*cell, std::move(dimensions));
  if (std::ranges::adjacent_find(type.dimensions, {}, &Dimension::name) != type.dimensions.end()) {
    return std::nullopt;
  }
  return type;
}

const Dimension* FeatureType::Find(std::string_view name) const {
  const auto found = std::ranges::find(dimensions, name, &Dimension::name);
  return found == dimensions.end() ? nullptr : &*found;
}

std::optional<TensorType> FeatureType::ToDense() const {
  const auto has_size = [](const Dimension& dimension) { return dimension.size > 0; };
  if (!std::ranges::all_of(dimensions, has_size)) return std::nullopt;
  return TensorType(cell, dimensions);
}

std::string ToString(const FeatureType& type) {
  if (type.is_scalar()) return "double";
  const auto append = [](std::string* text, const Dimension& dimension) {
    *text += dimension.name;
    *text += dimension.size == FeatureType::kMapped    ? "{}"
             : dimension.size == FeatureType::kUnbound ? "[]"
                                                       : absl::StrCat("[", dimension.size, "]");
  };
  const std::string cell =
      type.cell == CellType::kDouble ? "" : "<" + oi::ToString(type.cell) + ">";
  return absl::StrCat("tensor", cell, "(", absl::StrJoin(type.dimensions, ",", append), ")");
}

}  // namespace oi::schema
