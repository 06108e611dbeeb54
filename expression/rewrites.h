// Optimises a program, for Vespa and for the engine. A rewrite may reorder the terms of one sum,
// but it moves no scale or offset across a sum, and NaN and infinities propagate as before.
// Ports, checks, names and origins are preserved.
#pragma once

#include "expression/program.h"

namespace oi {

// Whether the environment variable ONNX_IMPORT_VERIFY_IR is set, as it is for the test suite.
bool IsIrVerificationEnabled();

// `program` should contain no dead nodes: they count as users, which can block a rewrite. With
// `verify`, calls VerifyProgram before the first pass and after each pass.
void Optimize(Program& program, bool verify = IsIrVerificationEnabled());

}  // namespace oi
