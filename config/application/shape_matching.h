// Decides whether a rank feature has the cells of a model input, and in which layout.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "config/schema/feature_type.h"

namespace oi {

// The sizes of an input's axes. An empty entry may have any size.
using PartialShape = std::vector<std::optional<int64_t>>;

struct ShapeMatch {
  Shape shape;  // The input's shape. An unknown axis that is mapped has FeatureType::kMapped.
  std::optional<int> mapped_axis;
  bool is_packed = false;  // Whether each int8 cell of the feature is 8 cells of the last axis.
};

// The axes follow the feature's dimensions in alphabetical order, as they do for onnx(), except
// that a mapped dimension comes first. Dimensions of size 1 are ignored, and adjacent axes may be
// merged or split. An unknown leading axis has size 1 unless the feature has a dimension for it.
std::optional<ShapeMatch> MatchShape(const PartialShape& axes, const schema::FeatureType& type);

}  // namespace oi
