// Operations that select elements by index.
//
// An index into an axis that contains the batch must provably stay within its own document, as the
// row offsets of `x[arange(batch), last]` do. Any other index gives a placeholder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "operations/values/value.h"

namespace oi::ops {

// Requires that `x` is in [0, high].
void RequireAtMost(const Value& x, const Size& high, const std::string& message);

// Requires that `index` is in [-size, size - 1], and returns it unchanged.
const Value& RequireValidIndex(const Value& index, const Size& size);

// `axis` has a batch factor. Returns the index that `index` has among the elements of its own
// document, with a check that it stays there, or nullopt if it is not relative to its document.
std::optional<Value> LocalizeIndex(const Value& index, const AxisLayout& axis);

// The first axes of `table` are indexed by `indexes`, one each. The indexes and the other axes of
// `table` broadcast to the result. An index out of range is an error, and a negative one counts
// from the end if `from_end` is set.
Value GatherValues(Value table, std::vector<Value> indexes, bool from_end = true);

// Like GatherValues, for storage positions that are in range.
Value GatherValidIndexes(const Value& table, const std::vector<Value>& indexes,
                         bool from_end = false);

// ONNX's Gather: the axes of `indices` replace `axis`.
Value Take(const Value& x, const Value& indices, int64_t axis);

// ONNX's GatherElements, except that the other axes of `x` and `indices` broadcast.
Value TakeAlongAxis(const Value& x, const Value& indices, int64_t axis);

// Gathers the slices of `table` along axis 0. A negative index is out of range.
Value LookupRows(const Value& table, const Value& indices);

// The vector `first + stride * document_index`, such as the row offsets of a flattened batch.
struct DocumentProgression {
  Size first;
  Size stride;
};
std::optional<DocumentProgression> MatchDocumentProgression(const Value& x);

}  // namespace oi::ops
