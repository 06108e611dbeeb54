// Builds typed ranking-expression text for each of Vespa's primitives. The result has the same
// semantics in Vespa's Java and C++ engines, even after the config server has simplified and
// reprinted it. docs/vespa.md lists the cases where the obvious expression would not.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "expression/scalar_op.h"
#include "tensor/tensor_type.h"

namespace oi {
namespace print {

// A typed expression whose text is valid as an operand in any context.
struct CodeFragment {
  enum class Kind : uint8_t { kNumber, kVariable, kFeature, kIf, kCompound };

  std::string text;
  TensorType type;
  Kind kind = Kind::kCompound;
  double number = 0;      // The value, if the kind is kNumber.
  bool maybe_nan = true;  // A caller may clear it if the value is provably not NaN.

  // Java represents a scalar that comes from a tensor or a feature as a tensor, and swaps the
  // operands of an operator whose only tensor is on the right. True if the value is guaranteed not
  // to have that representation.
  bool is_java_scalar = false;
  // Whether Java may represent the value as a mutable temporary number.
  bool is_computed_number = false;
  // Whether the type that Java infers may lack dimensions: while deploying a `.model`, it types
  // every function call as a scalar.
  bool has_incomplete_type = false;
  bool has_contraction = false;  // Whether `text` contains a sum of products.

  // Whether an infix operator at any depth has an `if` as its right operand.
  bool has_if_after_operator = false;
  // Whether Java might compile `text` as a sum of decision trees without its outer parentheses.
  bool may_be_tree_sum = false;

  int primitive_depth = 0;  // The nesting depth of tensor primitives.
  int bracket_depth = 0;
  int brace_depth = 0;
  // The length of the longest dependency chain of a feature in `text`; 1 without function calls.
  int feature_depth = 1;
  std::vector<int32_t> origins;  // The origins of the subexpressions, in order.

  bool is_scalar() const { return type.is_scalar(); }
  bool Is(Kind other) const { return kind == other; }

  // Returns `text` without the outer parentheses that only an operand needs.
  std::string StripParentheses() const;

  // Returns the text for use as the body of a function.
  std::string FormatFunctionBody() const;
};

}  // namespace print

using print::CodeFragment;

// With more deeply nested tensor primitives, the config server takes too long on an expression.
inline constexpr int kMaxPrimitiveDepth = 16;

namespace print {

using DimensionNames = std::vector<std::string>;

// Formats a finite number as a literal that is valid in a set or a decision tree.
std::string FormatNumberLiteral(double value);

CodeFragment Number(double value);
CodeFragment Feature(std::string name, TensorType type);

// The index along a dimension, in the body of Generate.
CodeFragment Index(std::string dimension);

// Argument 0 or 1, in the body of Lambda.
CodeFragment Argument(int position);

// Whether the text for `op` contains an operand more than once. In the body of a lambda, such an
// operation accepts only lambda arguments and numbers.
bool HasRepeatedOperands(ScalarOp op, bool last_operand_maybe_nan);

// Applies `op` elementwise, rounding to the joined cell type. A number literal is read exactly, but
// Vespa's C++ engine rounds any other scalar to the cell type of the tensor operand. A kSelect on
// tensors may have at most two operands that are not number literals.
CodeFragment Apply(ScalarOp op, std::vector<CodeFragment> operands);

// Applies `body`, computed in double, to the cells of one or two operands (`map` or `join`).
CodeFragment Lambda(std::vector<CodeFragment> operands, const CodeFragment& body);

// Evaluates only the branch that the scalar `condition` selects. The branches must have equal
// types.
CodeFragment If(CodeFragment condition, CodeFragment if_true, CodeFragment if_false);

// Each of these returns `x` unchanged if the operation is an identity.
CodeFragment Reduce(CodeFragment x, Aggregator aggregator, const DimensionNames& dimensions);
CodeFragment Rename(CodeFragment x, const DimensionNames& from, const DimensionNames& to);
CodeFragment Cast(CodeFragment x, CellType cell);

// Broadcasts `x` along the `dimensions` that it lacks. A scalar `x` yields the cell type `cell`.
CodeFragment Expand(CodeFragment x, const std::vector<Dimension>& dimensions, CellType cell);

CodeFragment SumOfProducts(CodeFragment a, CodeFragment b, const DimensionNames& dimensions);
CodeFragment Concat(CodeFragment a, CodeFragment b, const std::string& dimension);
CodeFragment Generate(const TensorType& type, CodeFragment body);

// `cells` has a scalar for each cell of `type`, in row-major order.
CodeFragment Literal(const TensorType& type, std::vector<CodeFragment> cells);

// Reads a cell or a slice of `feature`. No index may be negative or NaN; an index that is too large
// yields 0.
CodeFragment Peek(CodeFragment feature, const DimensionNames& dimensions,
                  std::vector<CodeFragment> indexes);

}  // namespace print
}  // namespace oi
