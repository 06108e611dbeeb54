#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnx_import/buffer.h"
#include "onnx_import/result.h"

namespace onnx_import {

// Timing for one step of a model's execution plan.
struct StepProfile {
  std::string kernel;
  std::vector<std::string> nodes;  // The ONNX nodes that it computes, escaped for printing.
  bool per_query = false;
  double flops = 0;    // For one query or one document.
  double seconds = 0;  // The total since StartProfile().
};

// One thread's working memory, which shares ownership of the packed weights. A call starts no
// thread. Except for derived inputs, it allocates nothing, and with one thread takes no lock.
//
// Each buffer must have its port's element type and exact size, except that an output with dynamic
// axes may be larger. No output may overlap another buffer. After an error, the outputs are
// unspecified and the scorer remains usable.
class ONNX_IMPORT_EXPORT Scorer {
 public:
  Scorer(Scorer&& other) noexcept;
  Scorer& operator=(Scorer&& other) noexcept;
  ~Scorer();

  // Computes all values that depend only on the query. `inputs` has one buffer for each `per_query`
  // input, in the model's order. The buffers may be freed afterwards, except for the characters of
  // a string that is passed through to an output. Optional if no input is `per_query`.
  Status SetQuery(std::span<const Input> inputs);
  Status SetQuery(std::initializer_list<Input> inputs) { return SetQuery(std::span(inputs)); }

  // `inputs` has one buffer for each input that is not `per_query`, and `outputs` one for each
  // output. A string output points into the scorer's model or into an input.
  Status Score(size_t document_count, std::span<const Input> inputs,
               std::span<const Output> outputs);
  Status Score(size_t document_count, std::initializer_list<Input> inputs,
               std::initializer_list<Output> outputs) {
    return Score(document_count, std::span(inputs), std::span(outputs));
  }

  // Writes only the `axis_sizes` of `outputs`, so that the caller can allocate them exactly. Reads
  // only the `axis_sizes` of `inputs`. Requires the same SetQuery() as Score().
  Status ComputeOutputSizes(size_t document_count, std::span<const Input> inputs,
                            std::span<const Output> outputs);

  // Enables timing of each step, which adds overhead to short steps.
  void StartProfile();
  std::vector<StepProfile> Profile() const;

 private:
  friend struct StateAccess;
  friend class ScorerRecycler;
  struct State;
  explicit Scorer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

struct ScorerPool;

// Returns a scorer to the pool that it came from.
class ONNX_IMPORT_EXPORT ScorerRecycler {
 public:
  ScorerRecycler() = default;
  explicit ScorerRecycler(std::shared_ptr<ScorerPool> pool) : pool_(std::move(pool)) {}

  void operator()(Scorer* scorer) const noexcept;

 private:
  std::shared_ptr<ScorerPool> pool_;
};

using BorrowedScorer = std::unique_ptr<Scorer, ScorerRecycler>;

}  // namespace onnx_import
