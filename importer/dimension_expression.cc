#include "importer/dimension_expression.h"

#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace oi {
namespace {

// Returns 0 if `token` is not an operator.
int GetDimensionOperatorPrecedence(const std::string& token) {
  return token == "+" || token == "-" ? 1 : token == "*" || token == "//" ? 2 : 0;
}

bool IsDimensionName(const std::string& token) {
  return absl::ascii_isalpha(token[0]) || token[0] == '_';
}

// Returns false on overflow, and on a division that involves a negative number or a divisor of 0.
bool ApplyDimensionOperator(const std::string& op, int64_t& left, int64_t right) {
  if (op == "+") return !__builtin_add_overflow(left, right, &left);
  if (op == "-") return !__builtin_sub_overflow(left, right, &left);
  if (op == "*") return !__builtin_mul_overflow(left, right, &left);
  if (left < 0 || right < 1) return false;
  left /= right;
  return true;
}

}  // namespace

std::optional<DimensionExpression> DimensionExpression::Parse(std::string_view text) {
  static const RE2 kToken(R"(\s*([A-Za-z_][\w.]*|\d+|//|[-+*()])\s*)");
  DimensionExpression expression;
  std::vector<std::string> stack;
  const auto pop_operators = [&](int min_precedence) {
    for (; !stack.empty() && GetDimensionOperatorPrecedence(stack.back()) >= min_precedence;
         stack.pop_back()) {
      expression.postfix_.push_back(stack.back());
    }
  };
  bool expects_operand = true;
  re2::StringPiece rest(text.data(), text.size());
  for (std::string token; RE2::Consume(&rest, kToken, &token);) {
    const int precedence = GetDimensionOperatorPrecedence(token);
    if (expects_operand == (precedence > 0 || token == ")")) return std::nullopt;
    expects_operand = precedence > 0 || token == "(";
    if (precedence > 0) pop_operators(precedence);
    if (token == ")") {
      pop_operators(1);
      if (stack.empty()) return std::nullopt;
      stack.pop_back();
    } else {
      (expects_operand ? stack : expression.postfix_).push_back(token);
    }
  }
  pop_operators(1);
  if (!rest.empty() || expects_operand || !stack.empty() || expression.postfix_.size() < 3)
    return {};
  return expression;
}

std::vector<std::string> DimensionExpression::GetOperands() const {
  std::vector<std::string> names;
  std::ranges::copy_if(postfix_, std::back_inserter(names), IsDimensionName);
  return names;
}

bool DimensionExpression::IsMonotonic() const {
  return !std::ranges::contains(postfix_, "-") && !std::ranges::contains(postfix_, "//");
}

std::optional<std::string> DimensionExpression::FindAlias(
    const std::map<std::string, int64_t>& sizes) const {
  std::vector<std::string> remaining = postfix_;
  std::erase_if(remaining, [&](const std::string& token) {
    return token == "+" || (sizes.contains(token) && sizes.at(token) == 0);
  });
  if (remaining.size() != 1 || !IsDimensionName(remaining[0])) return std::nullopt;
  return remaining[0];
}

std::optional<int64_t> DimensionExpression::Evaluate(
    const std::map<std::string, int64_t>& sizes) const {
  std::vector<int64_t> stack;
  for (const std::string& token : postfix_) {
    if (GetDimensionOperatorPrecedence(token) > 0) {
      const int64_t right = stack.back();
      stack.pop_back();
      if (!ApplyDimensionOperator(token, stack.back(), right)) return std::nullopt;
    } else if (IsDimensionName(token)) {
      if (!sizes.contains(token)) return std::nullopt;
      stack.push_back(sizes.at(token));
    } else if (!absl::SimpleAtoi(token, &stack.emplace_back())) {
      return std::nullopt;
    }
  }
  return stack[0] < 0 ? std::nullopt : std::optional(stack[0]);
}

}  // namespace oi
