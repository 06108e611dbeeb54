// The type of a rank feature. Unlike a TensorType, it may have mapped and unbound dimensions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor_type.h"

namespace oi::schema {

struct FeatureType {
  // The values of Dimension::size for `x{}` and `x[]`.
  static constexpr int64_t kMapped = -1;
  static constexpr int64_t kUnbound = 0;

  CellType cell = CellType::kDouble;
  std::vector<Dimension> dimensions;  // Sorted by name.

  // Sorts `dimensions`. The result is the scalar type if there are none.
  static FeatureType Make(CellType cell, std::vector<Dimension> dimensions);
  static FeatureType FromDense(const TensorType& type) { return {type.cell(), type.dimensions()}; }

  // Parses `double` or `tensor<int8>(dt{},x[16])`. Returns nullopt for any other text.
  static std::optional<FeatureType> Parse(std::string_view text);

  bool is_scalar() const { return dimensions.empty(); }
  const Dimension* Find(std::string_view name) const;

  // Returns nullopt if a dimension is mapped or unbound.
  std::optional<TensorType> ToDense() const;

  bool operator==(const FeatureType&) const = default;
};

std::string ToString(const FeatureType& type);

}  // namespace oi::schema
