#include "expression/rewrites.h"

#include <cstdlib>

#include "base/error.h"
#include "expression/rewrites/passes.h"
#include "expression/verifier.h"

namespace oi {

bool IsIrVerificationEnabled() {
  static const bool kIsEnabled = std::getenv("ONNX_IMPORT_VERIFY_IR") != nullptr;
  return kIsEnabled;
}

void Optimize(Program& program, bool verify) {
  using namespace rewrites;
  if (verify) VerifyProgram(program);
  const auto run_pass = [&](const char* name, void (*pass)(Program&)) {
    pass(program);
    try {
      if (verify) VerifyProgram(program);
    } catch (const Error& error) {
      throw error.AddContext(absl::StrCat("after ", name));
    }
  };

  // Canonicalisation: recover the ops that a ranking expression writes as longer idioms.
  run_pass("SimplifyIdioms", SimplifyIdioms);
  run_pass("DemoteCellTypes", DemoteCellTypes);
  run_pass("MergeConcatParts", MergeConcatParts);
  run_pass("RemoveIndexGuards", RemoveIndexGuards);
  run_pass("SplitHeadGroups", SplitHeadGroups);
  run_pass("UnflattenAxes", UnflattenAxes);

  // Eliminate the computation of cells that no output reads.
  run_pass("FoldSliceOfConcat", FoldSliceOfConcat);
  run_pass("ComposeGathers", ComposeGathers);
  run_pass("PushDownSlices", PushDownSlices);
  run_pass("PushDownGathers", PushDownGathers);
  run_pass("RecomputeMaskRows", RecomputeMaskRows);

  // Hoist per-document work to the query stage, or into constants.
  run_pass("SplitContractions", SplitContractions);
  run_pass("PrecomputeTables", PrecomputeTables);
}

}  // namespace oi
