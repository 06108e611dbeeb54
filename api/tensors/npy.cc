// NumPy's .npy format: a magic string, a version, a header that is a Python dict, and the elements.
#include <re2/re2.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "api/tensors/tensors.h"
#include "base/error.h"
#include "base/limits.h"
#include "onnx_import/text.h"
#include "tensor/loop_nest.h"

namespace onnx_import {
namespace {

using oi::ThrowInvalidInput;

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  char kind = 0;
  size_t item_bytes = 0;
  size_t word_bytes = 0;  // The size of the unit to which the byte order applies.
  bool big_endian = false;
  bool column_major = false;
  Shape shape;
};

std::string_view ConsumeBytes(std::string_view& bytes, size_t count) {
  if (bytes.size() < count) ThrowInvalidInput("the .npy file is truncated");
  const std::string_view prefix = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return prefix;
}

uint32_t DecodeLittleEndian(std::string_view bytes) {
  uint32_t number = 0;
  for (size_t i = bytes.size(); i-- > 0;) number = number << 8 | static_cast<uint8_t>(bytes[i]);
  return number;
}

Header ConsumeHeader(std::string_view& bytes) {
  const char version = ConsumeBytes(bytes, kMagic.size() + 2)[kMagic.size()];
  if (version < 1 || version > 3) {
    oi::ThrowUnsupported("unsupported .npy version: expected 1, 2 or 3, got {}", int{version});
  }
  const std::string text(
      ConsumeBytes(bytes, DecodeLittleEndian(ConsumeBytes(bytes, version == 1 ? 2 : 4))));

  Header header;
  char byte_order = 0;
  if (!RE2::PartialMatch(text, R"('descr':\s*'([<>|])([fiubSU])(\d{1,8})')", &byte_order,
                         &header.kind, &header.item_bytes)) {
    oi::ThrowUnsupported(
        "the array's dtype must be a real number, bool or string type; convert it with astype()");
  }
  header.big_endian = byte_order == '>';
  header.word_bytes = header.kind == 'U' ? 4 : header.kind == 'S' ? 1 : header.item_bytes;
  if (header.kind == 'U') header.item_bytes *= 4;

  std::string order;
  std::string sizes;
  if (!RE2::PartialMatch(text, R"('fortran_order':\s*(True|False))", &order) ||
      !RE2::PartialMatch(text, R"('shape':\s*\(([\d\s,]*)\))", &sizes) || header.item_bytes == 0) {
    ThrowInvalidInput("the .npy header is malformed");
  }
  header.column_major = order == "True";
  for (const auto size : absl::StrSplit(sizes, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &header.shape.emplace_back())) {
      ThrowInvalidInput("the .npy header is malformed");
    }
  }
  oi::Limits().Check(&oi::Limits::rank, std::ssize(header.shape));
  return header;
}

// Returns the elements in row-major order and little-endian byte order.
std::string NormalizeLayout(const Header& header, std::string_view bytes) {
  static_assert(std::endian::native == std::endian::little);
  const size_t count = oi::CountCells(header.shape);
  if (bytes.size() / header.item_bytes < count) ThrowInvalidInput("the .npy file is truncated");
  std::string items(bytes.substr(0, count * header.item_bytes));
  if (header.column_major && count > 0) {
    oi::Strides strides = oi::ComputeRowMajorStrides({header.shape.rbegin(), header.shape.rend()});
    std::ranges::reverse(strides);
    char* next = items.data();
    for (oi::RowIterator row(header.shape, {strides}); !row.done(); row.Next()) {
      for (int64_t i = 0; i < row.length(); ++i) {
        const size_t item = row.offset(0) + i * row.stride(0);
        next += bytes.copy(next, header.item_bytes, item * header.item_bytes);
      }
    }
  }
  for (size_t i = 0; header.big_endian && i < items.size(); i += header.word_bytes) {
    std::reverse(&items[i], &items[i + header.word_bytes]);
  }
  return items;
}

std::string ConvertUtf32ToUtf8(std::string_view utf32) {
  std::string text;
  while (!utf32.empty()) {
    const uint32_t code_point = DecodeLittleEndian(ConsumeBytes(utf32, 4));
    if (code_point > 0x10ffff)
      ThrowInvalidInput("a string contains the invalid code point U+{:X}", code_point);
    const int continuation_count = code_point < 0x80      ? 0
                                   : code_point < 0x800   ? 1
                                   : code_point < 0x10000 ? 2
                                                          : 3;
    text += static_cast<char>(continuation_count == 0 ? code_point
                                                      : 0xff80 >> continuation_count |
                                                            code_point >> 6 * continuation_count);
    for (int i = continuation_count; i-- > 0;)
      text += static_cast<char>(0x80 | (code_point >> 6 * i & 0x3f));
  }
  return text;
}

Tensor MakeStringTensor(const Header& header, std::string_view items) {
  std::vector<std::string> strings;
  while (!items.empty()) {
    const std::string_view item = ConsumeBytes(items, header.item_bytes);
    std::string& text = strings.emplace_back(header.kind == 'U' ? ConvertUtf32ToUtf8(item) : item);
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return *Tensor::Copy(std::vector<std::string_view>(strings.begin(), strings.end()), header.shape);
}

ElementType GetNumericType(const Header& header) {
  using enum ElementType;
  const std::map<std::string, ElementType> types = {
      {"b1", kBool},  {"f2", kFloat16}, {"f4", kFloat},  {"f8", kDouble},
      {"i1", kInt8},  {"i2", kInt16},   {"i4", kInt32},  {"i8", kInt64},
      {"u1", kUint8}, {"u2", kUint16},  {"u4", kUint32}, {"u8", kUint64}};
  const std::string code = header.kind + std::to_string(header.item_bytes);
  if (!types.contains(code))
    oi::ThrowUnsupported("ONNX has no type for the NumPy dtype {}", Quoted(code));
  return types.at(code);
}

}  // namespace

bool LooksLikeNpy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor ParseNpy(std::string_view bytes) {
  const Header header = ConsumeHeader(bytes);
  const std::string items = NormalizeLayout(header, bytes);
  if (header.kind == 'U' || header.kind == 'S') return MakeStringTensor(header, items);
  return *Tensor::Copy({GetNumericType(header), items.data(), items.size() / header.item_bytes},
                       header.shape);
}

}  // namespace onnx_import
