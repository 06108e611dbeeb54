// Parses the dense subset of Vespa's ranking-expression language, with the semantics of Vespa's C++
// engine. An Error reports the function and the column.
//
//   text -> parser/postfix.h: postfix instructions -> parser/lowering.h: graph nodes
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/limits.h"
#include "expression/expression_module.h"
#include "expression/program.h"
#include "tensor/tensor.h"

namespace oi {

// With `checks_types`, each function's expression must have the function's `type`.
Program ParseModule(const ExpressionModule& module, const Limits& limits = {},
                    bool checks_types = true);

// `inputs` is keyed by feature name: `x`, `query(q)`.
Tensor EvaluateExpression(std::string_view text, const std::map<std::string, Tensor>& inputs,
                          const Limits& limits = {});

// Parses a tensor literal, or any other expression without features.
Tensor ParseLiteral(std::string_view text);

}  // namespace oi
