// The four cell types of Vespa tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace oi {

enum class CellType : uint8_t { kDouble, kFloat, kBFloat16, kInt8 };

size_t GetCellBytes(CellType cell);
std::string ToString(CellType cell);
std::optional<CellType> ParseCellType(std::string_view name);

// The narrowest type that represents every value of both `a` and `b`.
CellType PromoteCellTypes(CellType a, CellType b);

// The result type of arithmetic on `cell`: bfloat16 and int8 decay to float.
CellType DecayCellType(CellType cell);

// Converts `value` as Vespa's cell_cast does: bfloat16 truncates, and int8 truncates and wraps.
double RoundToCell(CellType cell, double value);

// Reads `cells[offset + i * stride]` into `values[i]`.
void LoadCells(CellType cell, const void* cells, int64_t offset, int64_t stride,
               std::span<double> values);

// Rounds `values[i]` to `cell`, and stores it in `cells[offset + i * stride]`.
void StoreCells(CellType cell, std::span<const double> values, void* cells, int64_t offset,
                int64_t stride);

}  // namespace oi
