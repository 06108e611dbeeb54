// Seeded random programs, for testing rewrites, code generation and the engine against the
// reference evaluator.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "expression/program.h"

namespace oi {

// Returns a small program with nodes of any kind except forests, and with shared values, transposes
// and broadcasts. Its arithmetic is exact on GenerateRandomInputs, so every correct implementation
// returns identical values.
Program GenerateRandomProgram(uint64_t seed);

// Returns small multiples of 0.5 for floating-point inputs, and small integers for the others.
std::vector<Array> GenerateRandomInputs(const Program& program, uint64_t seed);

// Returns the number of seeds for a property test: the environment variable ONNX_IMPORT_SEEDS if it
// is set, and otherwise `default_count`.
uint64_t GetSeedCount(uint64_t default_count);

// Formats one line for each node, for the message of a failed test.
std::string FormatProgram(const Program& program);

}  // namespace oi
