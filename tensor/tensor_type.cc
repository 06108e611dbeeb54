#include "tensor/tensor_type.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace oi {
namespace {

// A scalar adopts the cell type of the other operand.
CellType UnifyCellTypes(const TensorType& a, const TensorType& b) {
  if (a.is_scalar()) return b.cell();
  return b.is_scalar() ? a.cell() : PromoteCellTypes(a.cell(), b.cell());
}

int GetDimensionIndex(const TensorType& type, const std::string& name) {
  const std::optional<int> index = type.Find(name);
  if (!index) ThrowInvalidInput("{} has no dimension {}", ToString(type), Quoted(name));
  return *index;
}

// The union of the dimensions of `a` and `b`, without the dimension named `except`.
std::vector<Dimension> MergeDimensions(const TensorType& a, const TensorType& b,
                                       std::string_view except) {
  std::vector<Dimension> dimensions = a.dimensions();
  for (const Dimension& dimension : b.dimensions()) {
    const std::optional<int> shared = a.Find(dimension.name);
    if (!shared) {
      dimensions.push_back(dimension);
    } else if (dimensions[*shared] != dimension && dimension.name != except) {
      ThrowInvalidInput("{} and {} differ in the size of dimension {}", ToString(a), ToString(b),
                        dimension.name);
    }
  }
  std::erase_if(dimensions, [&](const Dimension& dimension) { return dimension.name == except; });
  return dimensions;
}

}  // namespace

TensorType::TensorType(CellType cell, std::vector<Dimension> dimensions)
    : cell_(cell), dimensions_(std::move(dimensions)) {
  if (is_scalar() && cell != CellType::kDouble) {
    ThrowInvalidInput("the cell type of a scalar must be double, got {}", ToString(cell));
  }
  std::ranges::sort(dimensions_, {}, &Dimension::name);
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    const std::string& name = dimensions_[i].name;
    if (dimensions_[i].size < 1) {
      ThrowInvalidInput("dimension {} must have at least one cell, got {}", name,
                        dimensions_[i].size);
    }
    if (i > 0 && name == dimensions_[i - 1].name) ThrowInvalidInput("duplicate dimension {}", name);
  }
  CountCells(shape());
}

TensorType TensorType::FromShape(CellType cell, const Shape& shape) {
  if (shape.empty()) return {};
  std::vector<Dimension> dimensions;
  for (const int64_t size : shape)
    dimensions.push_back({absl::StrCat("d", dimensions.size()), size});
  return {cell, std::move(dimensions)};
}

TensorType TensorType::Parse(std::string_view text, std::vector<Dimension>* source_order) {
  static const RE2 kScalar(R"(\s*double\s*)");
  static const RE2 kTensor(R"(\s*tensor\s*(?:<\s*(\w+)\s*>)?\s*\(\s*([^()]*)\)\s*)");
  static const RE2 kDimension(R"(([A-Za-z_]\w*)\s*\[\s*(\d+)\s*\]\s*(?:,\s*|$))");
  const std::string input(text);
  if (RE2::FullMatch(input, kScalar)) return {};

  std::string cell_name;
  re2::StringPiece rest;
  const bool is_tensor = RE2::FullMatch(input, kTensor, &cell_name, &rest);
  std::vector<Dimension> dimensions;
  for (Dimension next; is_tensor && RE2::Consume(&rest, kDimension, &next.name, &next.size);) {
    dimensions.push_back(next);
  }
  if (is_tensor && rest.find('{') != re2::StringPiece::npos) {
    ThrowUnsupported(
        "{} has a mapped dimension; only dense tensors, such as tensor(x[3]), are supported",
        Quoted(text));
  }
  if (!is_tensor || !rest.empty()) {
    ThrowInvalidInput("{} is not a type such as double or tensor<float>(x[2],y[3])", Quoted(text));
  }
  const std::optional<CellType> cell = ParseCellType(cell_name.empty() ? "double" : cell_name);
  if (!cell) {
    ThrowInvalidInput("unknown cell type {}: expected double, float, bfloat16 or int8",
                      Quoted(cell_name));
  }
  if (source_order != nullptr) *source_order = dimensions;
  return {*cell, std::move(dimensions)};
}

Shape TensorType::shape() const {
  Shape shape;
  for (const Dimension& dimension : dimensions_) shape.push_back(dimension.size);
  return shape;
}

std::optional<int> TensorType::Find(std::string_view name) const {
  const auto found = std::ranges::find(dimensions_, name, &Dimension::name);
  if (found == dimensions_.end()) return std::nullopt;
  return static_cast<int>(found - dimensions_.begin());
}

std::string ToString(const TensorType& type) {
  if (type.is_scalar()) return "double";
  std::string text = "tensor";
  if (type.cell() != CellType::kDouble) absl::StrAppend(&text, "<", ToString(type.cell()), ">");
  const char* separator = "(";
  for (const Dimension& dimension : type.dimensions()) {
    absl::StrAppend(&text, std::exchange(separator, ","), dimension.name, "[", dimension.size, "]");
  }
  return text + ")";
}

TensorType InferMapType(const TensorType& type) {
  return {DecayCellType(type.cell()), type.dimensions()};
}

TensorType InferJoinType(const TensorType& a, const TensorType& b) {
  return {DecayCellType(UnifyCellTypes(a, b)), MergeDimensions(a, b, "")};
}

TensorType InferMergeType(const TensorType& a, const TensorType& b) {
  if (a.dimensions() != b.dimensions()) {
    ThrowInvalidInput("merge requires operands with equal dimensions, got {} and {}", ToString(a),
                      ToString(b));
  }
  return InferJoinType(a, b);
}

TensorType InferConcatType(const TensorType& a, const TensorType& b, const std::string& name) {
  const auto size = [&](const TensorType& type) {
    const std::optional<int> index = type.Find(name);
    return index ? type.dimensions()[*index].size : 1;
  };
  std::vector<Dimension> dimensions = MergeDimensions(a, b, name);
  dimensions.push_back({name, size(a) + size(b)});
  return {UnifyCellTypes(a, b), std::move(dimensions)};
}

TensorType InferReduceType(const TensorType& type, std::span<const std::string> names) {
  return names.empty() ? TensorType() : InferMapType(InferPeekType(type, names));
}

TensorType InferPeekType(const TensorType& type, std::span<const std::string> names) {
  for (const std::string& name : names) GetDimensionIndex(type, name);
  std::vector<Dimension> dimensions = type.dimensions();
  std::erase_if(dimensions,
                [&](const Dimension& d) { return std::ranges::count(names, d.name) > 0; });
  return dimensions.empty() ? TensorType() : TensorType(type.cell(), std::move(dimensions));
}

TensorType InferRenameType(const TensorType& type, std::span<const std::string> from,
                           std::span<const std::string> to) {
  if (from.size() != to.size()) {
    ThrowInvalidInput("rename requires one new name for each of {} dimensions, got {}", from.size(),
                      to.size());
  }
  std::vector<Dimension> dimensions = type.dimensions();
  for (size_t i = 0; i < from.size(); ++i)
    dimensions[GetDimensionIndex(type, from[i])].name = to[i];
  return {type.cell(), std::move(dimensions)};
}

TensorType InferCastType(const TensorType& type, CellType cell) {
  return {cell, type.dimensions()};
}

}  // namespace oi
