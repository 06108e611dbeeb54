// Exporters name an axis after its formula, as in "past_sequence_length + sequence_length".
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oi {

// An integer expression of dimension names, with +, -, *, // and parentheses.
class DimensionExpression {
 public:
  // Returns nullopt if `text` is a single name, or is not such an expression.
  static std::optional<DimensionExpression> Parse(std::string_view text);

  // The names that it reads, in order.
  std::vector<std::string> GetOperands() const;

  // Whether its value never decreases when an operand grows.
  bool IsMonotonic() const;

  // If it is a sum of one name and of operands that are 0 in `sizes`, returns that name.
  std::optional<std::string> FindAlias(const std::map<std::string, int64_t>& sizes) const;

  // Returns nullopt if an operand is not in `sizes`, or the result overflows or is negative.
  std::optional<int64_t> Evaluate(const std::map<std::string, int64_t>& sizes) const;

 private:
  std::vector<std::string> postfix_;
};

}  // namespace oi
