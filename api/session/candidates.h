// Chooses the import settings under which a Session tries to compile a plan for a call.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "api/session/declarations.h"

namespace onnx_import {

// The settings that are added to the session's options.
struct Candidate {
  std::map<std::string, int64_t> dims = {};
  std::map<std::string, int64_t> max_dims = {};
  std::map<std::string, Shape> shapes = {};
  std::set<std::string> query_inputs = {};
  // Whether the plan must be able to score the rows of a batch as separate documents.
  bool splits_batch = false;

  auto operator<=>(const Candidate&) const = default;

  Candidate WithoutBounds() const;

  // Whether `other` has the same import settings, except for smaller bounds.
  bool Covers(const Candidate& other) const;
};

// The same dimensions with two sets of bounds: rounded up, and the sizes of the call. The second
// applies if the first exceeds a limit of the model, such as the length of its position table.
struct CandidatePair {
  Candidate rounded;
  Candidate tight;
};

// Returns the candidates that accept more shapes than those of `inputs`, the most general first.
// With `is_one_document`, none splits a batch of several rows.
std::vector<CandidatePair> ListGeneralCandidates(const InputDeclarations& declarations,
                                                 std::span<const TensorView> inputs,
                                                 bool is_one_document);

// Returns the candidate for exactly the shapes of `inputs`.
Candidate MakeExactCandidate(const InputDeclarations& declarations,
                             std::span<const TensorView> inputs);

// Returns shapes for compiling before the first call: a batch of 1, and `size` for other
// dimensions.
std::vector<Shape> MakeProbeShapes(const InputDeclarations& declarations, int64_t size);

}  // namespace onnx_import
