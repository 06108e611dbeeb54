// Vespa scores one document at a time, so a batch axis without a fixed size defaults to 1. That
// must not change any score. The model is therefore lowered with a symbolic batch size
// (operations/sizes/), and these functions reject it unless that proves its documents independent.
#pragma once

#include <vector>

#include "base/error.h"
#include "expression/program.h"
#include "operations/sizes/symbol_table.h"

namespace oi {

// `batch_fix` has the settings that would give the batch a fixed size.
Error MakeListwiseError(ops::BatchDependence::Kind kind, const Fix& batch_fix);

// Throws if an output of `program` depends on the batch. Removes the checks that do, since they
// concern no output.
void CheckBatchIndependence(Program& program, ops::SymbolTable& symbols, const Fix& batch_fix);

// `program` was lowered for batches of at least 2 documents, because of the node `split`, and
// `single_outputs` for a batch of 1. Throws unless they compute the same elements, and then gives
// the outputs of `program` their shapes for one document.
void MergeBatchSizeCases(Program& program, const std::vector<Program::Output>& single_outputs,
                         OriginId split, const Fix& batch_fix);

}  // namespace oi
