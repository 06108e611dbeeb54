// The expression that supplies one input of a reranker's model:
//
//   query(NAME)  summary(FIELD)  MATCH_FEATURE     one source
//   [SOURCE, ...]                                  their cells, concatenated into a vector
//   tokenInputIds(LENGTH, SOURCE, ...)             as in Vespa's ranking expressions, and likewise
//                                                  customTokenInputIds, tokenTypeIds and
//                                                  tokenAttentionMask
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "integrations/vespa/native/tensor_reader.h"

namespace oi::vespa {

// A value that the Java layer reads from the query or from a hit.
struct Source {
  // The values are those of the Java enum Source.Kind.
  enum class Kind : uint8_t { kQuery, kMatchFeature, kSummaryField };

  Kind kind;
  std::string name;  // Without `query()` or `summary()`.

  bool operator==(const Source&) const = default;
};

class InputExpression {
 public:
  enum class Kind : uint8_t { kSource, kList, kTokenIds, kTokenTypes, kTokenMask };

  // Adds the sources of `text` to `sources`, unless they are present. Throws a Failure.
  InputExpression(std::string_view text, std::vector<Source>& sources);

  Kind kind() const { return kind_; }
  bool IsTokenSequence() const { return kind_ >= Kind::kTokenIds; }
  std::span<const size_t> operands() const { return operands_; }  // Indexes of sources.
  size_t token_count() const { return token_count_; }

  // Returns the value, which is either in `values`, those of all sources, or in `scratch`.
  const DenseTensor& Evaluate(std::span<const DenseTensor> values, DenseTensor& scratch) const;

 private:
  void BuildTokenSequence(std::span<const DenseTensor> values, std::vector<double>& cells) const;

  Kind kind_ = Kind::kSource;
  std::vector<size_t> operands_;
  size_t token_count_ = 0;
  double start_token_ = 101;  // BERT's [CLS] and [SEP].
  double separator_token_ = 102;
};

}  // namespace oi::vespa
