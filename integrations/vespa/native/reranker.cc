#include "integrations/vespa/native/reranker.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <ranges>
#include <string_view>

#include "integrations/vespa/native/failure.h"

namespace oi::vespa {
namespace {

std::vector<std::string_view> ListNames(std::span<const OnnxImportTensorInfo> infos) {
  return {std::from_range, infos | std::views::transform(&OnnxImportTensorInfo::name)};
}

// Adds or removes leading axes of size 1, such as the batch axis, to match the input's rank.
void AlignShape(const OnnxImportTensorInfo& input, std::span<const int64_t> shape,
                std::vector<int64_t>& aligned) {
  const size_t rank = input.rank < 0 ? shape.size() : input.rank;
  while (shape.size() > rank && shape.front() == 1) shape = shape.subspan(1);
  aligned.assign(rank - std::min(rank, shape.size()), 1);
  aligned.append_range(shape);
}

struct ScoreRange {
  explicit ScoreRange(std::span<const double> scores) {
    for (const double score : scores) {
      if (!std::isfinite(score)) continue;
      min = std::min(min, score);
      max = std::max(max, score);
    }
  }

  bool empty() const { return min > max; }
  double GetWidth() const { return std::max(max - min, 1.0); }

  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
};

}  // namespace

Reranker::Reranker(const RerankerSettings& settings)
    : model_(ParseInputs(settings)), output_index_(settings.output_index) {
  const std::vector<std::string_view> input_names = ListNames(model_.inputs());
  for (const std::string& name : std::views::keys(expressions_by_name_)) {
    if (!std::ranges::contains(input_names, name)) {
      ThrowInvalidConfig("<inputs> has the key {:?}, but the model's inputs are {}", name,
                         input_names);
    }
  }
  for (const std::string_view name : input_names) {
    const auto found = expressions_by_name_.find(name);
    if (found == expressions_by_name_.end()) {
      ThrowInvalidConfig("input {0:?} has no value; add <item key={0:?}> to <inputs>", name);
    }
    expressions_.push_back(&found->second);
  }
  if (model_.outputs().size() != 1) {
    ThrowInvalidConfig("the model has the outputs {}; select one with <output>",
                       ListNames(model_.outputs()));
  }
  const OnnxImportTensorInfo& output = model_.outputs()[0];
  const std::span shape(output.shape, std::max<int64_t>(output.rank, 0));
  if (output.rank > 0 && !std::ranges::contains(shape.subspan(1), -1)) {
    const int64_t row_size = std::ranges::fold_left(shape.subspan(1), 1, std::multiplies());
    GetScoreIndex(std::max<int64_t>(shape[0], 1) * row_size);
  }
  if (std::ranges::all_of(expressions_, &InputExpression::IsTokenSequence)) ScoreLongestSequence();
}

ModelSettings Reranker::ParseInputs(const RerankerSettings& settings) {
  ModelSettings model = settings.model;
  for (const auto& [name, text] : settings.inputs) {
    const InputExpression expression =
        WithContext("input", name, [&] { return InputExpression(text, sources_); });
    const auto is_query = [&](size_t i) { return sources_[i].kind == Source::Kind::kQuery; };
    if (std::ranges::all_of(expression.operands(), is_query)) model.query_inputs.push_back(name);
    expressions_by_name_.emplace(name, expression);
  }
  return model;
}

// Compiles the plan before the first query, and detects a length that the model does not accept.
void Reranker::ScoreLongestSequence() const {
  std::vector<InputBuffer> inputs;
  for (const auto& [input, expression] : std::views::zip(model_.inputs(), expressions_)) {
    const bool is_types = expression->kind() == InputExpression::Kind::kTokenTypes;
    const std::vector<double> cells(expression->token_count(), is_types ? 0 : 1);
    std::vector<int64_t> shape;
    AlignShape(input, std::array{static_cast<int64_t>(cells.size())}, shape);
    inputs.emplace_back(input.type, 1).Append(shape, cells);
  }
  try {
    model_.ScoreDocuments(1, inputs);
  } catch (const Failure& failure) {
    ThrowInvalidConfig("the model rejects the token sequences of <inputs> at their full length: {}",
                       failure.what());
  }
}

size_t Reranker::GetScoreIndex(int64_t element_count) const {
  if (output_index_ < 0 ? element_count != 1 : output_index_ >= element_count) {
    ThrowInvalidConfig(
        "output {:?} has {} elements for each hit; select the score with an <outputIndex> below "
        "that",
        model_.outputs()[0].name, element_count);
  }
  return std::max<int64_t>(output_index_, 0);
}

std::vector<InputBuffer> Reranker::ReadInputs(std::span<const std::byte> bytes,
                                              size_t hit_count) const {
  std::vector<InputBuffer> buffers;
  for (const OnnxImportTensorInfo& input : model_.inputs()) {
    buffers.emplace_back(input.type, input.per_query ? 1 : hit_count);
  }
  TensorReader reader(bytes);
  std::vector<DenseTensor> values(sources_.size());
  DenseTensor scratch;
  std::vector<int64_t> shape;
  const auto read_stage = [&](bool per_query) {
    for (size_t i = 0; i < sources_.size(); ++i) {
      if ((sources_[i].kind == Source::Kind::kQuery) != per_query) continue;
      WithContext("feature", sources_[i].name, [&] { reader.Read(values[i]); });
    }
    for (size_t i = 0; i < buffers.size(); ++i) {
      const OnnxImportTensorInfo& input = model_.inputs()[i];
      if (input.per_query != per_query) continue;
      const DenseTensor& value = expressions_[i]->Evaluate(values, scratch);
      AlignShape(input, value.shape, shape);
      WithContext("input", input.name, [&] { buffers[i].Append(shape, value.cells); });
    }
  };
  read_stage(/*per_query=*/true);
  for (size_t hit = 0; hit < hit_count; ++hit) {
    try {
      read_stage(/*per_query=*/false);
    } catch (Failure& failure) {
      failure.document = static_cast<int64_t>(hit);
      throw;
    }
  }
  return buffers;
}

void Reranker::Rerank(size_t hit_count, std::span<InputBuffer> inputs,
                      std::span<double> relevances) const {
  const Outputs outputs = model_.ScoreDocuments(hit_count, inputs);
  const OnnxImportTensor& output = *OnnxImportGetOutput(outputs.get(), 0);
  std::vector<double> cells(output.size);
  ConvertToCells(output, cells.data());

  const ScoreRange before(relevances.first(hit_count));
  size_t offset = 0;
  for (size_t hit = 0; hit < hit_count; ++hit) {
    const std::span shape(output.shape + (output.has_document_shapes ? hit * output.rank : 0),
                          output.rank);
    const int64_t element_count = std::ranges::fold_left(shape, 1, std::multiplies());
    relevances[hit] = cells.at(offset + GetScoreIndex(element_count));
    offset += element_count;
  }
  const ScoreRange after(relevances.first(hit_count));

  // The linear map of Vespa's rank phases, which takes one range to the other.
  if (before.empty() || after.empty() || before.min <= after.min) return;
  for (double& relevance : relevances.subspan(hit_count)) {
    relevance = after.min + ((relevance - before.min) * after.GetWidth() / before.GetWidth());
  }
}

}  // namespace oi::vespa
