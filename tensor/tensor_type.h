// Dense Vespa tensor types, and type inference for the primitive tensor functions.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/cell_type.h"
#include "tensor/shape.h"

namespace oi {

struct Dimension {
  std::string name;
  int64_t size = 1;

  bool operator==(const Dimension&) const = default;
};

class TensorType {
 public:
  // The scalar, `double`.
  TensorType() = default;

  // Sorts `dimensions` by name. Throws for a duplicate name, a size below 1 or a non-double scalar.
  TensorType(CellType cell, std::vector<Dimension> dimensions);

  // Names axis i `d<i>`, as Vespa's onnx() feature does. An empty `shape` yields the scalar type.
  static TensorType FromShape(CellType cell, const Shape& shape);

  // Parses `double` or `tensor<float>(x[2],y[3])`. If `source_order` is not null, it receives the
  // dimensions in their order in `text`.
  static TensorType Parse(std::string_view text, std::vector<Dimension>* source_order = nullptr);

  CellType cell() const { return cell_; }
  const std::vector<Dimension>& dimensions() const { return dimensions_; }
  bool is_scalar() const { return dimensions_.empty(); }
  Shape shape() const;
  std::optional<int> Find(std::string_view name) const;

  bool operator==(const TensorType&) const = default;

 private:
  CellType cell_ = CellType::kDouble;
  std::vector<Dimension> dimensions_;
};

std::string ToString(const TensorType& type);

// Each throws for the operand types that Vespa rejects. Empty `names` reduce all dimensions.
TensorType InferMapType(const TensorType& type);
TensorType InferJoinType(const TensorType& a, const TensorType& b);
TensorType InferMergeType(const TensorType& a, const TensorType& b);
TensorType InferConcatType(const TensorType& a, const TensorType& b, const std::string& name);
TensorType InferReduceType(const TensorType& type, std::span<const std::string> names);
TensorType InferPeekType(const TensorType& type, std::span<const std::string> names);
TensorType InferRenameType(const TensorType& type, std::span<const std::string> from,
                           std::span<const std::string> to);
TensorType InferCastType(const TensorType& type, CellType cell);

}  // namespace oi
