// Limits on the time and memory that an input can consume. docs/limits.md describes them.
#pragma once

#include <cstdint>
#include <string>

namespace oi {

struct Limits {
  int64_t file_bytes = int64_t{16} << 30;  // A model with its external data, or a constant file.
  int64_t nodes = 2'000'000;               // In a graph, with loops and functions unrolled.
  int64_t rank = 32;
  int64_t cells = int64_t{1} << 30;           // In one tensor that is stored in a file.
  int64_t computed_cells = int64_t{1} << 27;  // In one computed tensor.
  int64_t work = int64_t{1} << 29;            // Import operations, excluding passes over weights.
  int64_t graph_nesting = 32;                 // Nesting depth of subgraphs and functions.
  int64_t expression_nesting = 200;           // Nesting depth of brackets in parsed text.
  int64_t emitted_bytes = int64_t{1} << 28;   // Size of the emitted expressions.
  int64_t scorer_bytes = int64_t{2} << 30;    // Working memory of one scorer.
  int64_t scoring_work = int64_t{1} << 44;    // Operations for one query and one document.

  // Sets the field called `name`.
  void Set(const std::string& name, int64_t value);

  // Throws kLimitExceeded, naming the limit, if `amount` exceeds it: Check(&Limits::rank, 40).
  void Check(int64_t Limits::* limit, int64_t amount) const {
    if (amount > this->*limit) ThrowExceeded(limit, amount);
  }

 private:
  [[noreturn]] void ThrowExceeded(int64_t Limits::* limit, int64_t amount) const;
};

}  // namespace oi
