#include "config/application/shape_matching.h"

#include <algorithm>
#include <set>
#include <utility>

#include "expression/expr.h"

namespace oi {
namespace {

constexpr int64_t kMappedSize = schema::FeatureType::kMapped;

// Returns the feature's sizes in axis order, or nullopt if no input can have them.
std::optional<Shape> GetFeatureSizes(const schema::FeatureType& type) {
  std::vector<Dimension> dimensions = type.dimensions;
  bool has_axis_names = true;  // If so, d2 precedes d10.
  for (size_t axis = 0; axis < dimensions.size(); ++axis) {
    has_axis_names &= type.Find("d" + std::to_string(axis)) != nullptr;
  }
  std::ranges::stable_sort(dimensions, {}, [&](const Dimension& d) {
    return std::pair(d.size != kMappedSize, has_axis_names ? d.name.size() : 0);
  });
  Shape sizes;
  double cell_count = 1;
  for (const Dimension& dimension : dimensions) {
    sizes.push_back(dimension.size);
    if (dimension.size != kMappedSize) cell_count *= static_cast<double>(dimension.size);
  }
  const bool is_valid =
      cell_count >= 1 && cell_count <= 0x1p53 && std::ranges::count(sizes, kMappedSize) <= 1;
  return is_valid ? std::optional(sizes) : std::nullopt;
}

// Assigns `sizes` to the `selected` axes, and the size 1 to all other axes.
std::optional<ShapeMatch> AssignSizes(const PartialShape& axes, const Axes& selected,
                                      const Shape& sizes) {
  if (selected.size() != sizes.size()) return std::nullopt;
  ShapeMatch match{Shape(axes.size(), 1)};
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int axis = selected[i];
    match.shape[axis] = axes[axis].value_or(sizes[i]);
    if (sizes[i] == kMappedSize) {
      match.mapped_axis = axis;
    } else if (match.shape[axis] != sizes[i]) {
      return std::nullopt;
    }
  }
  return match;
}

std::optional<ShapeMatch> MatchAxisByAxis(const PartialShape& axes, Shape sizes) {
  Axes selected = MakeAxisRange(0, static_cast<int>(axes.size()));
  if (std::optional<ShapeMatch> match = AssignSizes(axes, selected, sizes)) return match;
  sizes.Erase(1);
  selected.EraseIf([&](int axis) { return axes[axis] == 1; });
  if (selected.size() == sizes.size() + 1 && !axes[0]) selected.Erase(0);
  return AssignSizes(axes, selected, sizes);
}

std::set<int64_t> ComputePrefixProducts(const Shape& shape) {
  std::set<int64_t> products = {1};
  for (const int64_t size : shape) products.insert(*products.rbegin() * size);
  return products;
}

// Matches if one shape results from merging adjacent axes of the other. Other shapes with the same
// cell count, such as a transposed one, would scramble the cells.
std::optional<ShapeMatch> MatchRegrouped(const PartialShape& axes, const Shape& sizes) {
  if (std::ranges::contains(sizes, kMappedSize)) return std::nullopt;
  int64_t remaining = CountCells(sizes);
  std::optional<size_t> unknown_axis;
  Shape shape;
  for (const std::optional<int64_t>& size : axes) {
    if (!size && !shape.empty()) {
      if (unknown_axis) return std::nullopt;
      unknown_axis = shape.size();
    }
    shape.push_back(size.value_or(1));
    if (shape.back() < 1 || remaining % shape.back() != 0) return std::nullopt;
    remaining /= shape.back();
  }
  if (unknown_axis) shape[*unknown_axis] = std::exchange(remaining, 1);
  const std::set<int64_t> a = ComputePrefixProducts(shape);
  const std::set<int64_t> b = ComputePrefixProducts(sizes);
  if (remaining != 1 || !(std::ranges::includes(a, b) || std::ranges::includes(b, a))) {
    return std::nullopt;
  }
  return ShapeMatch{std::move(shape)};
}

}  // namespace

std::optional<ShapeMatch> MatchShape(const PartialShape& axes, const schema::FeatureType& type) {
  const std::optional<Shape> sizes = GetFeatureSizes(type);
  if (!sizes) return std::nullopt;
  if (std::optional<ShapeMatch> match = MatchAxisByAxis(axes, *sizes)) return match;
  if (type.cell == CellType::kInt8 && sizes->back() != kMappedSize) {
    Shape unpacked = *sizes;
    unpacked.back() *= 8;
    if (std::optional<ShapeMatch> match = MatchAxisByAxis(axes, unpacked)) {
      match->is_packed = true;
      return match;
    }
  }
  return MatchRegrouped(axes, *sizes);
}

}  // namespace oi
