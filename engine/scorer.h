// Scores documents with a Program, on SIMD kernels.
//
//   const Plan plan(program);                  // Once; shared by all threads.
//   Scorer scorer(plan);                       // One per thread.
//   scorer.SetQuery(inputs);                   // Once per query.
//   scorer.Score(document_count, inputs, outputs);  // Allocation-free and lock-free.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/precision.h"
#include "engine/simd.h"
#include "expression/program.h"

namespace oi {

class WeightCache;
struct Schedule;

struct PlanOptions {
  SimdTarget simd = GetBestSimdTarget();  // Planning throws if this CPU does not support it.
  WeightCache* cache = nullptr;           // Optional. It need only outlive the constructor of Plan.
  Precision precision = Precision::kFloat32;

  // The number of threads that share the work of one call, in [1, kMaxThreads]. Each Scorer starts
  // `threads - 1` of its own. The results do not depend on it.
  int threads = 1;
  static constexpr int kMaxThreads = 256;
};

// A run-time error from SetQuery() or Score(). Plan::FormatFailure() converts it to a message.
struct Failure {
  enum class Kind : uint8_t {
    kInvalidSize,     // The size input `index` is `value`, which is not in [1, its upper bound].
    kInexactInteger,  // Input `index` contains an integer whose magnitude exceeds 2^53.
    kInvalidUtf8,     // The derived input `index` reads a string that is not valid UTF-8.
    kCheck,           // Check `index` failed on `value`.
    kUnknownString,   // Output `index` contains a hash of no string in the model or its inputs.
    kNoQuery,         // Score() was called without a successful SetQuery().
  };
  static constexpr int64_t kQuery = -1;

  int64_t document = kQuery;  // The index, within the call, of the first failing document.
  Kind kind = Kind::kCheck;
  int index = 0;
  double value = 0;
};

struct StepProfile {
  std::string kernel;
  std::vector<std::string> nodes;  // The model nodes that the step computes, escaped for printing.
  Stage stage = Stage::kDocument;
  double flops = 0;    // Per query or per document, at the static sizes.
  double seconds = 0;  // Total since StartProfile().
};

// A compiled Program. It is immutable, cheap to copy, and keeps no reference to the Program.
class Plan {
 public:
  explicit Plan(const Program& program, const PlanOptions& options = {});

  // In the same order as in the Program.
  std::span<const Port> inputs() const;
  std::span<const Port> outputs() const;

  // Whether `input` is read by SetQuery() rather than by Score().
  bool IsQueryInput(size_t input) const;

  // Whether any port has Port::size_ports.
  bool HasRuntimeSizes() const;

  // Returns an error that names the document, and the input or node.
  Error MakeFailureError(const Failure& failure) const;
  std::string FormatFailure(const Failure& failure) const {
    return MakeFailureError(failure).what();
  }

  // Returns the steps in execution order, without timings.
  std::vector<StepProfile> GetStepProfiles() const;

  // The size of each scorer's arena.
  size_t scorer_bytes() const;

 private:
  friend class Scorer;
  explicit Plan(std::shared_ptr<const Schedule> schedule);

  std::shared_ptr<const Schedule> schedule_;
};

// The working memory of one thread. It shares ownership of its plan.
//
// `inputs` and `outputs` contain one pointer per port of the plan, to aligned elements of the
// port's type (tensor/element_type.h), in row-major order with the document as the outermost axis.
// Buffer sizes are not checked, and an output must not overlap any other buffer. Pointers that a
// call does not read may be null. A string output points into the plan or into an input string.
//
// In a port with run-time sizes, each document is row-major at its actual sizes, and directly
// follows the previous document. A size port has one int64 per document, and is never null.
class Scorer {
 public:
  explicit Scorer(const Plan& plan);
  Scorer(Scorer&&) noexcept;
  Scorer& operator=(Scorer&&) noexcept;
  ~Scorer();

  // Computes all values that depend only on the query. The buffers may be freed afterwards, except
  // for the characters of a string that an output returns. Optional if there is no query input.
  [[nodiscard]] std::optional<Failure> SetQuery(std::span<const void* const> inputs);

  // Writes the size outputs, from which the caller can allocate the other outputs of Score(). It
  // accesses only size ports, and like Score() requires a successful SetQuery().
  [[nodiscard]] std::optional<Failure> ComputeOutputSizes(int64_t document_count,
                                                          std::span<const void* const> inputs,
                                                          std::span<void* const> outputs);

  // After a failure the outputs are unspecified, and the scorer remains usable.
  [[nodiscard]] std::optional<Failure> Score(int64_t document_count,
                                             std::span<const void* const> inputs,
                                             std::span<void* const> outputs);

  // Times each step in subsequent calls. The overhead is significant for small steps.
  void StartProfile();
  std::vector<StepProfile> GetProfile() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace oi
