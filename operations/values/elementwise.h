// Scalar operations on values, without ONNX's rules for element types.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "operations/values/value.h"

namespace oi::ops {

// Gives all `operands` the same layout on each axis that they share, by NumPy's broadcasting rule,
// and returns the layout of the result. It leaves `excluded_axis` as it is.
TensorLayout AlignOperands(std::span<Value> operands, int excluded_axis = -1);

// Whether a tensor of this layout has an element for each pair of documents.
bool PairsDocuments(SymbolTable& symbols, const TensorLayout& layout);

// Returns a value of the type and layout of `like` that depends on other documents.
Value MakeBatchPlaceholder(const Value& like, const ValueRange& range);

// Applies `op` and rounds to `cell`. The result has the element type of the last operand.
Value ApplyElementwise(ScalarOp op, CellType cell, std::vector<Value> operands);

// Integer division and remainder of sizes. Returns nullopt unless both are non-negative size
// tensors and one is symbolic.
std::optional<Value> DivideSizeTensors(ScalarOp op, const Value& a, const Value& b);

}  // namespace oi::ops
