#include "operations/neural/quantized_weights.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "expression/builder.h"
#include "tensor/quantized_matrix.h"

namespace oi::ops {
namespace {

std::optional<Array> FindStoredConstant(const Value& x) {
  if (!x.is_constant() || !x.has_static_shape() || x.empty() ||
      x.expr().node().As<ConstantOp>() == nullptr) {
    return std::nullopt;
  }
  return EvaluateConstant(x.expr());
}

// Returns the buffer of `x` if it contains exactly the cells of `x`, as integers of up to 8 bits.
std::optional<QuantizedMatrix> FindPackedIntegers(const Value& x) {
  if (!x.has_static_shape() || x.empty() || x.expr().size() != x.expr().node().size() ||
      x.expr().size() < kMinQuantizedCells) {
    return std::nullopt;
  }
  const std::optional<Array> cells = FindStoredConstant(x);
  if (!cells || !cells->IsContiguous()) return std::nullopt;
  const QuantizedMatrix* matrix = cells->quantized();
  if (matrix == nullptr) {
    if (cells->cell() != CellType::kInt8) return std::nullopt;
    return QuantizedMatrix{.bytes = *cells, .is_signed = true};
  }
  if (matrix->zero_points || matrix->scales || cells->size() != matrix->rows * matrix->columns)
    return std::nullopt;
  return *matrix;
}

// Returns `shape` with rank 2, by NumPy's rule. Its rank must be at most 2.
Shape PadToMatrixShape(Shape shape) {
  while (shape.size() < 2) shape.insert(shape.begin(), 1);
  return shape;
}

// Sets `cells` to the cells of `parameter`. Returns whether it has one cell, or the shape `grid`.
bool ReadBlockParameter(const std::optional<Value>& parameter, const Shape& grid,
                        std::optional<Array>& cells) {
  if (!parameter) return true;
  cells = FindStoredConstant(*parameter);
  if (!cells || cells->cell() == CellType::kDouble) return false;
  if (cells->size() > 1 && PadToMatrixShape(cells->shape()) != grid) return false;
  if (parameter->MatchScalarConstant()) cells = cells->View({}, {});
  cells = cells->Decode().ConvertTo(CellType::kFloat);
  return true;
}

}  // namespace

std::optional<Value> TryDequantizeLazily(const Value& data, const std::optional<Value>& zero_point,
                                         const std::optional<Value>& scale, CellType cell,
                                         std::optional<BlockShape> block) {
  std::optional<QuantizedMatrix> matrix = FindPackedIntegers(data);
  if (!matrix || data.rank() != 2) return std::nullopt;
  const Shape shape = data.expr().shape();
  for (const std::optional<Value>& parameter : {scale, zero_point}) {
    if (!parameter) continue;
    if (!parameter->has_static_shape() || parameter->rank() > 2) return std::nullopt;
    const Shape grid = PadToMatrixShape(parameter->expr().shape());
    if (!block && CountCells(grid) > 1)
      block = BlockShape{grid[0] == 1 ? shape[0] : 1, grid[1] == 1 ? shape[1] : 1};
  }
  if (!block) block = BlockShape{shape[0], shape[1]};
  matrix->rows = shape[0];
  matrix->columns = shape[1];
  matrix->block_rows = std::min(block->rows, shape[0]);
  matrix->block_columns = std::min(block->columns, shape[1]);
  const Shape grid = {CeilDiv(shape[0], matrix->block_rows),
                      CeilDiv(shape[1], matrix->block_columns)};
  if (!ReadBlockParameter(zero_point, grid, matrix->zero_points) ||
      !ReadBlockParameter(scale, grid, matrix->scales)) {
    return std::nullopt;
  }
  if (zero_point && zero_point->MatchScalarConstant() == 0) matrix->zero_points.reset();
  return data.WithExpr(
      Constant(data.context().graph(), Array::FromQuantized(cell, shape, *std::move(matrix))));
}

std::optional<Value> TryUnpackNibblesLazily(const Value& bytes) {
  std::optional<QuantizedMatrix> matrix = FindPackedIntegers(bytes);
  if (!matrix || matrix->bits != 8 || bytes.type() != ElementType::kUint8) return std::nullopt;
  Shape shape = bytes.expr().shape();
  shape.back() *= 2;
  Graph& graph = bytes.context().graph();
  graph.limits().Check(&Limits::cells, CountCells(shape));
  return bytes.WithExpr(Constant(
      graph,
      Array::FromQuantized(CellType::kInt8, shape,
                           {.bytes = matrix->bytes, .bits = 4, .columns = CountCells(shape)})));
}

}  // namespace oi::ops
