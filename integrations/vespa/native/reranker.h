// Builds a model's inputs from a query and its hits, and computes the hits' relevances.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "integrations/vespa/native/input_expression.h"
#include "integrations/vespa/native/model.h"

namespace oi::vespa {

struct RerankerSettings {
  ModelSettings model;
  std::map<std::string, std::string> inputs;  // The text of an InputExpression, by input name.
  int64_t output_index = -1;  // The score's index in the output. If negative, it has one element.
};

// Thread-safe. Every function throws a Failure on error.
class Reranker {
 public:
  explicit Reranker(const RerankerSettings& settings);

  std::span<const Source> sources() const { return sources_; }

  // `bytes` has the value of each query source, and then for each hit that of each other source,
  // both in the order of sources(). tensor_reader.h describes their encoding.
  std::vector<InputBuffer> ReadInputs(std::span<const std::byte> bytes, size_t hit_count) const;

  // `relevances` is in descending order. Replaces the first `hit_count` with the model's scores,
  // and rescales the others so that none ranks above those.
  void Rerank(size_t hit_count, std::span<InputBuffer> inputs, std::span<double> relevances) const;

 private:
  ModelSettings ParseInputs(const RerankerSettings& settings);
  void ScoreLongestSequence() const;
  // Validates `output_index_` against the size of one hit's output.
  size_t GetScoreIndex(int64_t element_count) const;

  // ParseInputs fills these two before `model_` is loaded.
  std::vector<Source> sources_;
  std::map<std::string, InputExpression, std::less<>> expressions_by_name_;
  Model model_;
  std::vector<const InputExpression*> expressions_;  // In the order of the model's inputs.
  int64_t output_index_;
};

}  // namespace oi::vespa
