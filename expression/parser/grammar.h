// The operators and functions of the language.
#pragma once

#include <array>
#include <string_view>

#include "expression/parser/postfix.h"

namespace oi::parser {

struct InfixOperator {
  std::string_view token;
  ScalarOp op;
  int precedence;
};

inline constexpr int kComparisonPrecedence = 3;
inline constexpr int kPrefixPrecedence = 7;

// A token precedes any shorter token that is its prefix, so that the longest match wins.
inline constexpr auto kInfixOperators = std::to_array<InfixOperator>({
    {"||", ScalarOp::kOr, 1},
    {"&&", ScalarOp::kAnd, 2},
    {"==", ScalarOp::kEqual, 3},
    {"!=", ScalarOp::kNotEqual, 3},
    {"~=", ScalarOp::kApprox, 3},
    {"<=", ScalarOp::kLessEqual, 3},
    {"<", ScalarOp::kLess, 3},
    {">=", ScalarOp::kGreaterEqual, 3},
    {">", ScalarOp::kGreater, 3},
    {"+", ScalarOp::kAdd, 4},
    {"-", ScalarOp::kSub, 4},
    {"*", ScalarOp::kMul, 5},
    {"/", ScalarOp::kDiv, 5},
    {"%", ScalarOp::kMod, 5},
    {"^", ScalarOp::kPow, 6},
});

// `grammar` is the syntax after the primitive's opening parenthesis: E is an expression, W an
// identifier, L any number of `,name`, N a name or `(names)`, and F the `f(names)` of a lambda.
// Other characters match literally.
struct Primitive {
  std::string_view name;
  Instruction::Kind kind;
  std::string_view grammar;
};

inline constexpr auto kPrimitives = std::to_array<Primitive>({
    {"map", Instruction::Kind::kMap, "E,F(E))"},
    {"join", Instruction::Kind::kJoin, "E,E,F(E))"},
    {"merge", Instruction::Kind::kMerge, "E,E,F(E))"},
    {"map_subspaces", Instruction::Kind::kMapSubspaces, "E,F(E))"},
    {"reduce", Instruction::Kind::kReduce, "E,WL)"},
    {"rename", Instruction::Kind::kRename, "E,N,N)"},
    {"concat", Instruction::Kind::kConcat, "E,E,W)"},
    {"cell_cast", Instruction::Kind::kCellCast, "E,W)"},
    {"cell_order", Instruction::Kind::kCellOrder, "E,W)"},
});

inline const ScalarOpInfo* FindScalarFunction(std::string_view name) {
  // Checked before the linear search, because decision forests consist mostly of `if`.
  if (name == "if") return &GetScalarOpInfo(ScalarOp::kSelect);
  if (name == "fmod") return &GetScalarOpInfo(ScalarOp::kMod);
  for (const ScalarOpInfo& info : GetAllScalarOps()) {
    if (info.notation == ScalarOpInfo::Notation::kCall && name == info.name) return &info;
  }
  return nullptr;
}

}  // namespace oi::parser
