// Builds small programs, and compares the engine with the reference evaluator.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/scorer.h"
#include "expression/builder.h"

namespace oi {

Expr AddInput(Program& program, const Shape& shape, ElementType element = ElementType::kFloat,
              Stage stage = Stage::kDocument);

// `element` defaults to double for double cells, and to float otherwise.
void AddOutput(Program& program, const Expr& value, std::optional<ElementType> element = {});

// An axis of the input or output with index `port`.
struct PortAxis {
  int port = 0;
  int axis = 0;
};

// These add the run-time size of `axes`, which have one bound. Inputs must have one stage.
Expr AddSizeInput(Program& program, const std::vector<PortAxis>& axes);
void AddSizeOutput(Program& program, const Expr& size, const std::vector<PortAxis>& axes);

// Uniformly distributed in [-1, 1).
Array MakeRandomArray(const Shape& shape, uint64_t seed, CellType cell = CellType::kFloat);

// One value per input, or one per output.
using Document = std::vector<Array>;

// Document i is `make(i)`, with the query inputs of document 0.
std::vector<Document> MakeDocuments(const Program& program, int count,
                                    const std::function<Document(int)>& make);

// Floating-point inputs are uniform in [-1, 1); the others are integers in [0, 3].
std::vector<Document> MakeRandomDocuments(const Program& program, int count, uint64_t seed = 0);

// Gives `documents` random sizes, among them 1 and the bound, and sets their padding to NaN.
void SampleSizes(const Program& program, std::span<Document> documents, uint64_t seed);

// The input and output buffers of one Score() call. Each ends at a guard page, so that an
// out-of-bounds access crashes.
class Batch {
 public:
  Batch(const Plan& plan, std::span<const Document> documents);

  // Calls SetQuery() and then Score().
  std::optional<Failure> Score(Scorer& scorer) const;

  // The padding of the results is NaN.
  std::vector<Document> DecodeResults() const;

 private:
  void* AllocateGuardedBuffer(size_t bytes);

  Plan plan_;
  int64_t count_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

// Returns "" if, on every SIMD target, each result is within `tolerance * max(1, |expected|)` of
// the reference evaluator's, and is bit-identical between a batch of 1 and the full batch.
// Otherwise describes the first mismatch.
std::string CompareWithReference(const Program& program, std::span<const Document> documents,
                                 double tolerance = 0);

// Returns the profile labels of the plan's steps, in execution order.
std::vector<std::string> GetKernelLabels(const Program& program);

}  // namespace oi
