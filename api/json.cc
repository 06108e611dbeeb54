#include "api/json.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "api/tensors/tensors.h"
#include "base/error.h"
#include "base/json.h"
#include "base/limits.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

Shape InferJsonShape(const Json& json) {
  Shape shape;
  for (const Json* level = &json; level->is_array(); level = &level->front()) {
    shape.push_back(std::ssize(*level));
    oi::Limits().Check(&oi::Limits::rank, std::ssize(shape));
    if (level->empty()) break;
  }
  return shape;
}

void CollectCells(const Json& json, std::span<const int64_t> shape,
                  std::vector<const Json*>& cells) {
  if (shape.empty() ? json.is_structured() : !json.is_array() || json.size() != shape[0]) {
    oi::ThrowInvalidInput(
        "expected nested arrays of equal length at each depth, got a ragged array or an object at "
        "element index {}",
        cells.size());
  }
  if (shape.empty()) return cells.push_back(&json);
  for (const Json& item : json) CollectCells(item, shape.subspan(1), cells);
}

double ReadNumber(const Json& cell) {
  if (cell.is_number()) return cell.get<double>();
  if (cell.is_boolean()) return cell.get<bool>() ? 1 : 0;
  if (cell.is_null()) return NAN;  // JavaScript and pandas write NaN as null.
  const std::optional<double> special = ParseNonFiniteNumber(cell.get<std::string>());
  if (!special) {
    oi::ThrowInvalidInput("expected a number, got the string {}", Quoted(cell.get<std::string>()));
  }
  return *special;
}

// Whether `cell` is an integer that converting to double may round.
bool IsLargeInteger(const Json* cell) {
  return cell->is_number_integer() && std::abs(cell->get<double>()) >= 0x1p53;
}

// Whether `cell` has the value of an int64, in any notation.
bool FitsInt64(const Json* cell) {
  const double value = ReadNumber(*cell);
  return value >= -0x1p63 && value < 0x1p63 && value == std::trunc(value);
}

int64_t ReadInteger(const Json& cell) {
  return cell.is_number_integer() ? cell.get<int64_t>() : static_cast<int64_t>(ReadNumber(cell));
}

template <typename T, typename Read>
Tensor MakeTensorFromCells(const std::vector<const Json*>& cells, const Shape& shape, Read read) {
  return BuildTensor("", ElementTypeOf<T>(), shape, [&](void* elements) {
    for (size_t i = 0; i < cells.size(); ++i) static_cast<T*>(elements)[i] = read(*cells[i]);
  });
}

}  // namespace

Json ParseJson(std::string_view text) {
  return oi::ParseJson<Json>(text, {.allow_non_finite = true, .validate_structure = true});
}

std::string FormatJson(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string JsonString(std::string_view text) { return FormatJson(text); }

void ThrowUnknownKey(const std::string& key, const std::vector<std::string>& known_keys) {
  const std::string suggestion = FormatSuggestion(key, known_keys);
  oi::ThrowInvalidInput(
      "unknown key {}{}", Quoted(key),
      suggestion.empty() ? "; expected one of " + absl::StrJoin(known_keys, ", ") : suggestion);
}

Tensor TensorFromJson(const Json& json) {
  for (auto member = json.begin(); json.is_object() && member != json.end(); ++member) {
    const std::string& key = member.key();
    if (key != "type" && key != "values") ThrowUnknownKey(key, {"type", "values"});
  }
  const Json& values = json.contains("values") ? json.at("values") : json;
  const Shape shape = InferJsonShape(values);
  std::vector<const Json*> cells;
  CollectCells(values, shape, cells);
  if (!cells.empty() && std::ranges::all_of(cells, &Json::is_string)) {
    return MakeTensorFromCells<std::string_view>(
        cells, shape, [](const Json& cell) -> auto& { return cell.get_ref<const std::string&>(); });
  }
  // Keeps integers as int64, since 2^53 + 1 would round to a double that passes the range check.
  // That includes a large integer beside `1.0` or `true`.
  if ((std::ranges::all_of(cells, &Json::is_number_integer) ||
       std::ranges::any_of(cells, IsLargeInteger)) &&
      std::ranges::all_of(cells, FitsInt64)) {
    return MakeTensorFromCells<int64_t>(cells, shape, ReadInteger);
  }
  return MakeTensorFromCells<double>(cells, shape, ReadNumber);
}

bool LooksLikeJson(std::string_view bytes) {
  // A byte-order mark, an array, an object or a comment. No TensorProto starts with such a byte.
  return bytes.find_first_of("\xef[{/") == 0;
}

Tensor ParseJsonTensor(std::string_view text) { return TensorFromJson(ParseJson(text)); }

}  // namespace onnx_import
