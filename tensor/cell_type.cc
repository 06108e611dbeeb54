#include "tensor/cell_type.h"

#include <array>
#include <cmath>

#include "tensor/bfloat16.h"

namespace oi {
namespace {

constexpr std::array<const char*, 4> kNames = {"double", "float", "bfloat16", "int8"};

struct BFloat16 {
  explicit BFloat16(double value) : bits(TruncateToBFloat16(static_cast<float>(value))) {}
  explicit operator double() const { return BFloat16ToFloat(bits); }
  uint16_t bits;
};

struct Int8 {
  // On x86, Vespa's conversion returns 0 for NaN and for values outside the int32 range.
  explicit Int8(double value)
      : bits(static_cast<int8_t>(std::fabs(value) < 0x1p31 ? static_cast<int32_t>(value) : 0)) {}
  explicit operator double() const { return bits; }
  int8_t bits;
};

template <typename Visitor>
auto DispatchCellType(CellType cell, Visitor visit) {
  if (cell == CellType::kDouble) return visit(0.0);
  if (cell == CellType::kFloat) return visit(0.0F);
  if (cell == CellType::kBFloat16) return visit(BFloat16(0));
  return visit(Int8(0));
}

}  // namespace

size_t GetCellBytes(CellType cell) {
  return DispatchCellType(cell, [](auto zero) { return sizeof zero; });
}

std::string ToString(CellType cell) { return kNames[static_cast<size_t>(cell)]; }

std::optional<CellType> ParseCellType(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (name == kNames[i]) return static_cast<CellType>(i);
  }
  return std::nullopt;
}

CellType PromoteCellTypes(CellType a, CellType b) {
  if (a == b) return a;
  return a == CellType::kDouble || b == CellType::kDouble ? CellType::kDouble : CellType::kFloat;
}

CellType DecayCellType(CellType cell) { return PromoteCellTypes(cell, CellType::kFloat); }

double RoundToCell(CellType cell, double value) {
  return DispatchCellType(
      cell, [&]<typename T>(T) { return static_cast<double>(static_cast<T>(value)); });
}

void LoadCells(CellType cell, const void* cells, int64_t offset, int64_t stride,
               std::span<double> values) {
  DispatchCellType(cell, [&]<typename T>(T) {
    for (double& value : values) {
      value = static_cast<double>(static_cast<const T*>(cells)[offset]);
      offset += stride;
    }
  });
}

void StoreCells(CellType cell, std::span<const double> values, void* cells, int64_t offset,
                int64_t stride) {
  DispatchCellType(cell, [&]<typename T>(T) {
    for (const double value : values) {
      static_cast<T*>(cells)[offset] = static_cast<T>(value);
      offset += stride;
    }
  });
}

}  // namespace oi
