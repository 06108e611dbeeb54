// Loops that run once for each document of the batch. Their body is lowered once, with the document
// index as the iteration number.
#pragma once

#include <optional>

#include "operations/intermediate_operation.h"

namespace oi::ops {

bool IsBatchSize(const Size& size);

// Returns the slice of `x` along axis 0 that belongs to the current iteration.
Value SelectDocument(const Value& x);

// The inverse of SelectDocument: stacks the value of each iteration along a new axis 0.
Value StackDocuments(const Value& x);

// Lowers `body` for the current iteration.
DatumList InlineForDocument(Context& context, const OnnxGraph& body, const DatumList& inputs);

// Returns the value that a loop-carried `state` has in the current iteration, and after the loop,
// if it is not known to be independent of the other iterations.
Datum MakeUnknownState(const Datum& state);

// Whether output `output` of `body` is its input `input`.
bool IsLoopInvariant(const OnnxGraph& body, size_t input, size_t output);

// The arguments that a Loop passes first to its `body`, in the ranks that the body declares.
DatumList MakeIterationArguments(const OnnxGraph& body, const Value& iteration);

// Lowers a Loop node if its trip count is the batch size.
std::optional<DatumList> LowerBatchLoop(Node& node, const OnnxGraph& body);

}  // namespace oi::ops
