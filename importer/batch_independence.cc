#include "importer/batch_independence.h"

#include <algorithm>

namespace oi {

using ops::BatchDependence;

Error MakeListwiseError(BatchDependence::Kind kind, const Fix& batch_fix) {
  return MakeError(ErrorCode::kInvalidOption,
                   "the node {} (a listwise model), so the default batch size of 1 would change "
                   "the scores",
                   kind == BatchDependence::Kind::kOtherDocuments
                       ? "combines the documents of a batch"
                       : "depends on the batch size or on a document's index in the batch")
      .AddFix(batch_fix);
}

void CheckBatchIndependence(Program& program, ops::SymbolTable& symbols, const Fix& batch_fix) {
  for (const Program::Output& output : program.outputs) {
    if (const auto dependence = symbols.FindBatchDependence(output.node)) {
      throw MakeListwiseError(dependence->kind, batch_fix)
          .AddContext(MakeNodeContext(program, dependence->origin));
    }
  }
  std::erase_if(program.checks, [&](const Program::Check& check) {
    return symbols.FindBatchDependence(check.node).has_value();
  });
}

void MergeBatchSizeCases(Program& program, const std::vector<Program::Output>& single_outputs,
                         OriginId split, const Fix& batch_fix) {
  if (!std::ranges::equal(program.outputs, single_outputs, {}, &Program::Output::node,
                          &Program::Output::node)) {
    throw MakeListwiseError(BatchDependence::Kind::kBatchSize, batch_fix)
        .AddContext(MakeNodeContext(program, split));
  }
  for (size_t i = 0; i < single_outputs.size(); ++i) {
    Port& port = program.outputs[i].port;
    const bool was_batched = port.batched;
    port = single_outputs[i].port;
    port.batched = was_batched && !port.shape.empty() && port.shape[0] == 1;
  }
}

}  // namespace oi
