#include "integrations/vespa/native/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "integrations/vespa/native/failure.h"

namespace oi::vespa {
namespace {

struct BrainFloat {
  // Rounds to nearest, ties to even.
  explicit BrainFloat(double value) {
    const auto word = std::bit_cast<uint32_t>(static_cast<float>(value));
    bits = std::isnan(value) ? 0x7fc0 : (word + 0x7fff + ((word >> 16U) & 1U)) >> 16U;
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16U); }

  uint16_t bits;
};

// Calls `visit(std::type_identity<Element>())`, and returns whether `type` is numeric.
template <typename Visit>
bool VisitElementType(OnnxImportElementType type, Visit visit) {
  const auto visit_if = [&]<typename Element>(OnnxImportElementType candidate) {
    if (type == candidate) visit(std::type_identity<Element>());
    return type == candidate;
  };
  return visit_if.template operator()<float>(kOnnxImportFloat) ||
         visit_if.template operator()<int64_t>(kOnnxImportInt64) ||
         visit_if.template operator()<double>(kOnnxImportDouble) ||
         visit_if.template operator()<int32_t>(kOnnxImportInt32) ||
         visit_if.template operator()<int16_t>(kOnnxImportInt16) ||
         visit_if.template operator()<int8_t>(kOnnxImportInt8) ||
         visit_if.template operator()<uint64_t>(kOnnxImportUint64) ||
         visit_if.template operator()<uint32_t>(kOnnxImportUint32) ||
         visit_if.template operator()<uint16_t>(kOnnxImportUint16) ||
         visit_if.template operator()<uint8_t>(kOnnxImportUint8) ||
         visit_if.template operator()<bool>(kOnnxImportBool) ||
         visit_if.template operator()<_Float16>(kOnnxImportFloat16) ||
         visit_if.template operator()<BrainFloat>(kOnnxImportBFloat16);
}

template <typename Element>
Element ConvertCell(double cell) {
  if constexpr (std::is_integral_v<Element> && !std::is_same_v<Element, bool>) {
    using Limits = std::numeric_limits<Element>;
    constexpr auto kMin = static_cast<double>(Limits::min());
    constexpr double kEnd = 2 * static_cast<double>(uint64_t{1} << (Limits::digits - 1));
    const bool is_in_range = (cell >= kMin || cell > kMin - 1) && cell < kEnd;
    if (!is_in_range) {
      ThrowInvalidInput("expected integers from {} to {}, got {}", +Limits::min(), +Limits::max(),
                        cell);
    }
  }
  return static_cast<Element>(cell);
}

}  // namespace

bool IsNumeric(OnnxImportElementType type) {
  return VisitElementType(type, [](auto) {});
}

bool HasFloatCells(OnnxImportElementType type) {
  return type == kOnnxImportFloat || type == kOnnxImportFloat16 || type == kOnnxImportBFloat16 ||
         type == kOnnxImportInt8;
}

template <typename Cell>
void ConvertToCells(const OnnxImportTensor& tensor, Cell* cells) {
  VisitElementType(tensor.type, [&]<typename Element>(std::type_identity<Element>) {
    const auto* elements = static_cast<const Element*>(tensor.data);
    if constexpr (std::is_same_v<Element, Cell>) {
      std::copy_n(elements, tensor.size, cells);
    } else {
      std::transform(elements, elements + tensor.size, cells, [](Element element) {
        return static_cast<Cell>(static_cast<double>(element));
      });
    }
  });
}

template void ConvertToCells(const OnnxImportTensor&, float*);
template void ConvertToCells(const OnnxImportTensor&, double*);

void InputBuffer::Append(std::span<const int64_t> shape, std::span<const double> cells) {
  const size_t byte_count = cells.size() * OnnxImportGetElementBytes(type_);
  if (appended_count_++ == 0) {
    rank_ = shape.size();
    shapes_.reserve(document_count_ * rank_);
    bytes_.reserve(document_count_ * byte_count);
  } else if (shape.size() != rank_) {
    ThrowInvalidInput("expected rank {} as in the first hit, got shape {}", rank_, shape);
  } else if (!std::ranges::equal(shape, std::span(shapes_).first(rank_))) {
    has_different_shapes_ = true;
  }
  shapes_.append_range(shape);
  const size_t offset = bytes_.size();
  bytes_.resize(offset + byte_count);
  VisitElementType(type_, [&]<typename Element>(std::type_identity<Element>) {
    std::ranges::transform(cells, reinterpret_cast<Element*>(bytes_.data() + offset),
                           [](double cell) { return ConvertCell<Element>(cell); });
  });
}

OnnxImportTensor InputBuffer::GetTensor() {
  return {.type = type_,
          .data = bytes_.data(),
          .size = bytes_.size() / OnnxImportGetElementBytes(type_),
          .shape = shapes_.data(),
          .rank = rank_,
          .has_document_shapes = has_different_shapes_};
}

}  // namespace oi::vespa
