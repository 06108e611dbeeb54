// Lowers Vespa's tensor functions to graph nodes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "expression/expr.h"
#include "tensor/tensor_type.h"

namespace oi::parser {

// The body of a lambda or a generate is lowered once, vectorised over all of its cells. A value
// inside a body therefore has outer axes: the axes that the enclosing bodies iterate over, with
// those of the innermost body first.
struct Value {
  TensorType type;
  // Has the outer axes, followed by the dimensions of `type`. Outer axes broadcast by NumPy's rule,
  // so a value from outside a body is also valid inside it.
  Expr cells;

  int rank() const { return static_cast<int>(type.dimensions().size()); }
  int outer_rank() const { return cells.rank() - rank(); }
  bool operator==(const Value&) const = default;
};

// Returns `value.cells`. Throws, naming `description`, if `value` is not a scalar.
const Expr& RequireScalar(const Value& value, const char* description);

// Prepends axes of size 1 until `x` has at least `rank` axes.
Expr PrependUnitAxes(const Expr& x, int rank);

// Applies a unary or binary operator elementwise, or lowers `if`.
Value ApplyElementwise(ScalarOp op, std::span<const Value> operands);
Value BuildMembershipTest(const Value& x, std::span<const double> set);

Value ReduceCells(const Value& x, const std::string& aggregator,
                  std::span<const std::string> names);
Value Rename(const Value& x, std::span<const std::string> from, std::span<const std::string> to);
Value Concatenate(const Value& a, const Value& b, const std::string& name);
Value CellCast(const Value& x, const std::string& cell);
Value CellOrder(const Value& x, const std::string& order);
Value Peek(const Value& x, std::span<const std::string> names, const std::vector<Expr>& indexes);

// Builds a tensor from `numbers`, overridden by the (offset, value) pairs in `computed`, which must
// be sorted by offset.
Value BuildLiteral(Graph& graph, const TensorType& type, std::span<const double> numbers,
                   const std::vector<std::pair<int64_t, Expr>>& computed);

// Entry to and exit from a body that iterates over the cells of `type`, and is nested in
// `outer_rank` outer axes.

// Returns the value of the lambda parameter that is bound to the argument `x`.
Value BindLambdaArgument(const Value& x, const TensorType& type, int outer_rank);
// Returns the value of the name of dimension `axis` in a generate.
Value BindGenerateIndex(Graph& graph, int axis, const TensorType& type, int outer_rank);
Value CollectBodyResult(const Value& body, const TensorType& type, int outer_rank);

}  // namespace oi::parser
