#pragma once

#include <optional>
#include <span>
#include <vector>

#include "api/internal_state.h"
#include "api/session/candidates.h"
#include "api/session/declarations.h"

namespace onnx_import {

// What all specializations of a session are compiled from.
struct SessionSource {
  ModelFile file;
  oi::ImportOptions import_options;  // Without the settings that a Candidate provides.
  Options options;                   // The settings of the planner.
  InputDeclarations declarations;
  std::vector<std::string> output_aliases;  // For each selected output, or "".
};

// A model that is compiled for a subset of the valid inputs, and the test for that subset.
class Specialization {
 public:
  // An input in `samples` whose values determine a shape becomes a constant. Throws on failure.
  Specialization(const SessionSource& source, Candidate candidate, const Tensors& samples);

  const Model& model() const { return *model_; }
  const Candidate& candidate() const { return candidate_; }
  size_t scorer_bytes() const { return scorer_bytes_; }

  // The index in model().inputs() of the session's input `input`, or nullopt if it is a constant.
  std::optional<size_t> GetPortIndex(size_t input) const { return inputs_[input].port_index; }

  // Whether the plan checks a relation between run-time sizes that the importer had to assume, such
  // as that neither of two sizes is broadcast. An input that violates it may still be valid.
  bool has_size_checks() const { return has_size_checks_; }

  // Whether the plan specializes on the values of an input.
  bool has_constant_inputs() const { return has_constant_inputs_; }

  // Returns the number of documents as which the plan computes the batch `inputs`, or nullopt if it
  // cannot. `inputs` may be invalid.
  std::optional<size_t> MatchBatch(std::span<const TensorView> inputs) const;

  // Whether the plan can score all the documents in `inputs`, which must be valid, in one call.
  bool MatchesDocuments(size_t document_count, std::span<const TensorView> inputs) const;

 private:
  static constexpr int kNoVariable = -1;
  static constexpr int kBatchVariable = 0;

  struct AxisRule {
    int64_t min_size = 0;
    int64_t max_size = 0;
    int variable = kNoVariable;  // All axes with the same variable must have the same size.
  };

  struct InputRule {
    ElementType type = ElementType::kFloat;
    std::vector<AxisRule> axes;
    std::optional<size_t> port_index;
    std::optional<Tensor> constant;
  };

  using Variables = oi::IntList;  // 0 stands for a variable without a value.

  void AddInputRules(const InputDeclarations& declarations, const oi::Program& program,
                     const Tensors& samples);

  // Returns the element count of `shape`, or nullopt if it violates `rule`.
  static std::optional<size_t> MatchShape(const InputRule& rule, std::span<const int64_t> shape,
                                          Variables& variables);

  Candidate candidate_;
  std::optional<Model> model_;
  std::vector<InputRule> inputs_;
  size_t variable_count_ = 1;
  size_t scorer_bytes_ = 0;
  bool has_size_checks_ = false;
  bool has_constant_inputs_ = false;
  bool has_declared_query_ = true;  // Whether its query inputs are those of the session.
};

}  // namespace onnx_import
