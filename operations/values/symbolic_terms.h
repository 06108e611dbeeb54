// Elements that are computed from symbolic sizes; see Value.
//
// Terms are kept in two cases: in a small constant tensor such as a shape, so that its elements
// can become sizes again, and where they contain the batch size or the document index, as the row
// offsets of a flattened batch do. All other terms are evaluated when scoring.
#pragma once

#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "operations/values/value.h"

namespace oi::ops {

// Returns `base + terms`. `base` has no terms of its own.
Value MakeSymbolicValue(const Value& base, SymbolicTerms terms);

// Returns an int64 tensor of `elements`, in row-major order.
Value MakeSizeTensor(Context& context, const Shape& shape, std::span<const Size> elements);

// Returns the integer elements of `x`, which has a static shape, in row-major order.
SizeList GetElementSizes(const Value& x);

// Whether `x` is small, and depends on nothing but sizes.
bool IsSizeTensor(const Value& x);

bool HasDocumentIndex(const Value& x);
bool HasBatchTerm(const Value& x);

ValueRange InferSymbolicRange(const Value& x);

// Adds the terms to the storage. A term with a batch symbol makes the result a placeholder.
Value ResolveTerms(const Value& x);

// Applies `transform`, a linear function, to the storage and to each coefficient.
Value TransformStorage(const Value& x, TensorLayout layout,
                       absl::FunctionRef<Expr(const Expr&)> transform);

// Applies `combine`, which selects or concatenates its arguments, to the storage of all `parts` and
// to their coefficients for each monomial.
Value CombineStorage(std::span<const Value> parts, TensorLayout layout,
                     absl::FunctionRef<Expr(const std::vector<Expr>&)> combine);

// Gives the storage of `x` the shape of `layout`.
Value ReshapeStorage(const Value& x, TensorLayout layout);

// Gathers the positions in the vector `positions` along `axis`.
Expr GatherStorage(const Expr& storage, int axis, const Expr& positions);

// The symbol of a document's index along the batch factor of `axis`.
const Symbol& GetDocumentIndex(SymbolTable& symbols, const AxisLayout& axis);

// Splits `x` into `remainder + GetDocumentIndex(axis) * stride`. Returns nullopt unless `stride` is
// the same for all elements.
struct DocumentOffset {
  Size stride;
  Value remainder;
};
std::optional<DocumentOffset> SplitDocumentOffset(const Value& x, const AxisLayout& axis);

}  // namespace oi::ops
