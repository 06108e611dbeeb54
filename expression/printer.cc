#include "expression/printer.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/strings.h"

namespace oi {

std::string CodeFragment::StripParentheses() const {
  return text.starts_with('(') ? text.substr(1, text.size() - 2) : text;
}

// Works around two bugs in Java's model evaluator. It mutates a function's cached value if that is
// a computed number, but not if it is a tensor. And unless a decision tree at the top level of a
// function is parenthesized, it compiles the tree for that function's features but evaluates it on
// the caller's.
std::string CodeFragment::FormatFunctionBody() const {
  if (is_scalar() && is_computed_number) {
    return absl::StrCat("reduce(", StripParentheses(), ", sum)");
  }
  return may_be_tree_sum ? text : StripParentheses();
}

namespace print {
namespace {

using enum ScalarOp;
using enum CodeFragment::Kind;

// Propagates the properties of `child`, which is one bracket level deeper, to `parent`.
void MergeProperties(CodeFragment& parent, const CodeFragment& child) {
  parent.is_java_scalar &= child.is_java_scalar;
  parent.has_incomplete_type |= child.has_incomplete_type && !parent.is_scalar();
  parent.has_contraction |= child.has_contraction;
  parent.has_if_after_operator |= child.has_if_after_operator;
  parent.primitive_depth = std::max(parent.primitive_depth, child.primitive_depth);
  parent.bracket_depth = std::max(parent.bracket_depth, child.bracket_depth + 1);
  parent.brace_depth = std::max(parent.brace_depth, child.brace_depth);
  parent.feature_depth = std::max(parent.feature_depth, child.feature_depth);
  parent.origins.insert(parent.origins.end(), child.origins.begin(), child.origins.end());
}

// The result of a scalar operator or function applied to `children`.
CodeFragment MakeOperation(std::string text, TensorType type,
                           std::span<const CodeFragment> children) {
  CodeFragment fragment{.text = std::move(text),
                        .type = std::move(type),
                        .is_java_scalar = true,
                        .is_computed_number = true};
  for (const CodeFragment& child : children) MergeProperties(fragment, child);
  return fragment;
}

CodeFragment MakePrimitive(std::string text, TensorType type,
                           std::span<const CodeFragment> children) {
  CodeFragment fragment = MakeOperation(std::move(text), std::move(type), children);
  fragment.is_java_scalar = fragment.is_computed_number = false;
  ++fragment.primitive_depth;
  return fragment;
}

CodeFragment MakeVariable(std::string name) {
  return {.text = std::move(name), .kind = kVariable, .is_java_scalar = true};
}

// Returns `x` in a form whose inferred type has `dimension` even while a `.model` is deployed.
CodeFragment MakeDimensionExplicit(CodeFragment x, const Dimension& dimension) {
  if (!x.has_incomplete_type) return x;
  return Apply(kMul, {std::move(x), Generate({CellType::kFloat, {dimension}}, Number(1))});
}

// Emits the operator or function directly, without the workarounds of Apply.
CodeFragment ApplyUnchecked(ScalarOp op, std::vector<CodeFragment> operands) {
  for (CodeFragment& operand : operands) {
    // Vespa's simplifier would replace the operation by a scalar 0, regardless of the other
    // operand.
    if ((op == kMul || op == kDiv) && operand.Is(kNumber) && operand.number == 0) {
      operand.text = std::signbit(operand.number) ? "(-fabs(0))" : "fabs(0)";
    }
  }
  const ScalarOpInfo& info = GetScalarOpInfo(op);
  const CodeFragment& a = operands.front();
  const CodeFragment& b = operands.back();
  TensorType type = InferJoinType(a.type, b.type);
  if (info.notation == ScalarOpInfo::Notation::kInfix) {
    CodeFragment fragment = MakeOperation(
        absl::StrCat("(", a.text, " ", info.name, " ", b.text, ")"), std::move(type), operands);
    fragment.has_if_after_operator |= b.Is(kIf);
    fragment.may_be_tree_sum = a.Is(kIf) || fragment.has_if_after_operator;
    return fragment;
  }
  std::string text = info.arity == 1 ? absl::StrCat(info.name, "(", a.StripParentheses(), ")")
                                     : absl::StrCat(info.name, "(", a.StripParentheses(), ", ",
                                                    b.StripParentheses(), ")");
  return MakeOperation(std::move(text), std::move(type), operands);
}

// Adding 2^52 discards the fractional bits, rounding ties to even.
CodeFragment RoundToEven(const CodeFragment& x) {
  const CodeFragment offset = Number(0x1p52);
  const CodeFragment magnitude = Apply(kAbs, {x});
  const CodeFragment sign = If(Apply(kLess, {x, Number(0)}), Number(-1), Number(1));
  return If(Apply(kLess, {magnitude, offset}),
            Apply(kMul, {Apply(kSub, {Apply(kAdd, {magnitude, offset}), offset}), sign}), x);
}

// Java's max and min return NaN where C++ returns the first operand.
CodeFragment ApplyMinMaxAsIf(ScalarOp op, const CodeFragment& a, const CodeFragment& b) {
  return If(Apply(op == kMax ? kLess : kGreater, {a, b}), b, a);
}

// Java's erf does not terminate on NaN. `x == x` is used because in C++, `isNan` would cost an
// extra call per cell.
CodeFragment ApplyNanSafeErf(const CodeFragment& x) {
  return If(Apply(kEqual, {x, x}), ApplyUnchecked(kErf, {x}), x);
}

// Emits `op` as a lambda. Number literals are inlined in its body, and the other operands become
// its arguments.
CodeFragment ApplyInLambda(ScalarOp op, std::vector<CodeFragment> operands) {
  std::vector<CodeFragment> arguments;
  for (CodeFragment& operand : operands) {
    if (operand.Is(kNumber)) continue;
    CodeFragment argument = Argument(static_cast<int>(arguments.size()));
    argument.maybe_nan = operand.maybe_nan;
    arguments.push_back(std::exchange(operand, std::move(argument)));
  }
  return Lambda(std::move(arguments), Apply(op, std::move(operands)));
}

// Whether Vespa's C++ engine would round `number` to float before combining it with `other`.
bool IsRoundedBeforeUse(const CodeFragment& number, const CodeFragment& other) {
  return number.Is(kNumber) && other.type.cell() != CellType::kDouble && !number.maybe_nan &&
         RoundToCell(CellType::kFloat, number.number) != number.number;
}

// Outside a lambda, the config server rewrites `a && b` to `if(a, b, false)`, which yields b
// instead of 1. In a `.model`, it also rewrites operations on tensors.
CodeFragment ApplyLogical(ScalarOp op, std::vector<CodeFragment> operands) {
  if (!std::ranges::all_of(operands, &CodeFragment::is_scalar)) {
    return ApplyInLambda(op, std::move(operands));
  }
  operands[1] = ApplyUnchecked(kNotEqual, {std::move(operands[1]), Number(0)});
  return ApplyUnchecked(op, std::move(operands));
}

CodeFragment ApplyBinary(ScalarOp op, std::vector<CodeFragment> operands) {
  const CodeFragment& a = operands[0];
  const CodeFragment& b = operands[1];
  // On tensors, Java's max and min ignore a NaN in the first operand.
  const bool drops_nan = (op == kMax || op == kMin) && a.maybe_nan && !a.is_java_scalar;
  if (drops_nan || IsRoundedBeforeUse(a, b) || IsRoundedBeforeUse(b, a)) {
    return ApplyInLambda(op, std::move(operands));
  }
  if ((op == kAnd || op == kOr) && !(a.is_java_scalar && b.is_java_scalar)) {
    return ApplyLogical(op, std::move(operands));
  }
  const bool java_swaps = a.is_scalar() && !b.is_java_scalar;
  const std::optional<ScalarOp> swapped = op == kAdd || op == kMul ? op : GetSwappedComparison(op);
  if (!java_swaps || (b.is_scalar() && swapped == op)) {
    return ApplyUnchecked(op, std::move(operands));
  }
  if (swapped && (a.is_java_scalar || !b.is_scalar())) {
    return ApplyUnchecked(*swapped, {std::move(operands[1]), std::move(operands[0])});
  }
  return Lambda(std::move(operands), ApplyUnchecked(op, {Argument(0), Argument(1)}));
}

}  // namespace

std::string FormatNumberLiteral(double value) {
  std::string digits = DoubleToString(value);
  // Java parses a literal without a decimal point as a long, which has no -0 and overflows at 2^63.
  const bool is_integer = digits.find_first_of(".e") == std::string::npos;
  if (is_integer && (std::fabs(value) >= 1e18 || digits == "-0")) digits += ".0";
  return digits;
}

CodeFragment Number(double value) {
  std::string text = std::isnan(value)      ? "(0 / 0)"
                     : std::isfinite(value) ? FormatNumberLiteral(value)
                     : value < 0            ? "log(0)"
                                            : "(-log(0))";
  return {.text = std::move(text),
          .kind = kNumber,
          .number = value,
          .maybe_nan = std::isnan(value),
          .is_java_scalar = true,
          .bracket_depth = std::isfinite(value) ? 0 : 2};
}

CodeFragment Feature(std::string name, TensorType type) {
  return {.text = std::move(name), .type = std::move(type), .kind = kFeature, .bracket_depth = 1};
}

CodeFragment Index(std::string dimension) { return MakeVariable(std::move(dimension)); }

CodeFragment Argument(int position) { return MakeVariable(position == 0 ? "a" : "b"); }

bool HasRepeatedOperands(ScalarOp op, bool last_operand_maybe_nan) {
  return op == kRound || ((op == kMax || op == kMin || op == kErf) && last_operand_maybe_nan);
}

CodeFragment Apply(ScalarOp op, std::vector<CodeFragment> operands) {
  // Vespa reprints adjacent prefix operators incorrectly, and evaluates them more slowly.
  if (op == kNeg) return Apply(kMul, {std::move(operands[0]), Number(-1)});
  if (op == kNot) return Apply(kEqual, {std::move(operands[0]), Number(0)});
  if (op == kCast) return std::move(operands[0]);

  if (HasRepeatedOperands(op, operands.back().maybe_nan)) {
    const auto is_atom = [](const CodeFragment& x) { return x.Is(kNumber) || x.Is(kVariable); };
    if (!std::ranges::all_of(operands, is_atom)) return ApplyInLambda(op, std::move(operands));
    if (op == kErf) return ApplyNanSafeErf(operands[0]);
    return op == kRound ? RoundToEven(operands[0]) : ApplyMinMaxAsIf(op, operands[0], operands[1]);
  }
  if (op == kSelect) {
    if (!std::ranges::all_of(operands, &CodeFragment::is_scalar)) {
      return ApplyInLambda(op, std::move(operands));
    }
    return If(std::move(operands[0]), std::move(operands[1]), std::move(operands[2]));
  }
  return operands.size() == 1 ? ApplyUnchecked(op, std::move(operands))
                              : ApplyBinary(op, std::move(operands));
}

CodeFragment Lambda(std::vector<CodeFragment> operands, const CodeFragment& body) {
  const CodeFragment& a = operands.front();
  const CodeFragment& b = operands.back();
  std::string text =
      operands.size() == 1
          ? absl::StrCat("map(", a.StripParentheses(), ", f(a)(", body.StripParentheses(), "))")
          : absl::StrCat("join(", a.StripParentheses(), ", ", b.StripParentheses(), ", f(a,b)(",
                         body.StripParentheses(), "))");
  CodeFragment fragment = MakePrimitive(std::move(text), InferJoinType(a.type, b.type), operands);
  fragment.bracket_depth = std::max(fragment.bracket_depth, body.bracket_depth + 2);
  fragment.has_if_after_operator |= body.has_if_after_operator;
  return fragment;
}

CodeFragment If(CodeFragment condition, CodeFragment if_true, CodeFragment if_false) {
  const CodeFragment children[] = {std::move(condition), std::move(if_true), std::move(if_false)};
  CodeFragment fragment = MakeOperation(
      absl::StrCat("if(", children[0].StripParentheses(), ", ", children[1].StripParentheses(),
                   ", ", children[2].StripParentheses(), ")"),
      children[1].type, children);
  fragment.kind = kIf;
  return fragment;
}

CodeFragment Reduce(CodeFragment x, Aggregator aggregator, const DimensionNames& dimensions) {
  if (dimensions.empty()) return x;
  TensorType type = InferReduceType(x.type, dimensions);
  const std::string dimension_list = type.is_scalar() ? "" : ", " + absl::StrJoin(dimensions, ", ");
  return MakePrimitive(absl::StrCat("reduce(", x.StripParentheses(), ", ",
                                    GetAggregatorName(aggregator), dimension_list, ")"),
                       std::move(type), {&x, 1});
}

CodeFragment Rename(CodeFragment x, const DimensionNames& from, const DimensionNames& to) {
  DimensionNames old_names;
  DimensionNames new_names;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == to[i]) continue;
    old_names.push_back(from[i]);
    new_names.push_back(to[i]);
  }
  if (old_names.empty()) return x;
  const auto format_list = [](const DimensionNames& names) {
    return names.size() == 1 ? names[0] : absl::StrCat("(", absl::StrJoin(names, ","), ")");
  };
  return MakePrimitive(absl::StrCat("rename(", x.StripParentheses(), ", ", format_list(old_names),
                                    ", ", format_list(new_names), ")"),
                       InferRenameType(x.type, old_names, new_names), {&x, 1});
}

CodeFragment Cast(CodeFragment x, CellType cell) {
  if (x.type.cell() == cell) return x;
  const Dimension first_dimension = x.type.dimensions()[0];
  x = MakeDimensionExplicit(std::move(x), first_dimension);
  return MakePrimitive(absl::StrCat("cell_cast(", x.StripParentheses(), ", ", ToString(cell), ")"),
                       InferCastType(x.type, cell), {&x, 1});
}

CodeFragment Expand(CodeFragment x, const std::vector<Dimension>& dimensions, CellType cell) {
  std::vector<Dimension> missing = dimensions;
  std::erase_if(missing, [&](const Dimension& d) { return x.type.Find(d.name).has_value(); });
  if (missing.empty()) return x;
  const TensorType type(DecayCellType(x.is_scalar() ? cell : x.type.cell()), std::move(missing));
  const auto fill = [&](CodeFragment scalar) {
    return CountCells(type.shape()) == 1 ? Literal(type, {std::move(scalar)})
                                         : Generate(type, std::move(scalar));
  };
  // The body of a generate is evaluated for each cell, and its dimension names may shadow features.
  if (x.Is(kNumber) || (x.is_scalar() && CountCells(type.shape()) == 1)) return fill(std::move(x));
  return Apply(kMul, {std::move(x), fill(Number(1))});
}

CodeFragment SumOfProducts(CodeFragment a, CodeFragment b, const DimensionNames& dimensions) {
  CodeFragment sum =
      Reduce(Apply(kMul, {std::move(a), std::move(b)}), Aggregator::kSum, dimensions);
  sum.has_contraction = true;
  return sum;
}

CodeFragment Concat(CodeFragment a, CodeFragment b, const std::string& dimension) {
  CodeFragment children[] = {std::move(a), std::move(b)};
  for (CodeFragment& child : children) {
    const std::optional<int> axis = child.type.Find(dimension);
    if (!axis) continue;
    const Dimension joined = child.type.dimensions()[*axis];
    child = MakeDimensionExplicit(std::move(child), joined);
  }
  return MakePrimitive(absl::StrCat("concat(", children[0].StripParentheses(), ", ",
                                    children[1].StripParentheses(), ", ", dimension, ")"),
                       InferConcatType(children[0].type, children[1].type, dimension), children);
}

CodeFragment Generate(const TensorType& type, CodeFragment body) {
  return MakePrimitive(absl::StrCat(ToString(type), "(", body.StripParentheses(), ")"), type,
                       {&body, 1});
}

CodeFragment Literal(const TensorType& type, std::vector<CodeFragment> cells) {
  const Shape shape = type.shape();
  std::string text = ToString(type) + ":" + FormatNestedList(shape, ", ", [&](int64_t cell) {
                       return std::string(cells[cell].StripParentheses());
                     });
  CodeFragment fragment = MakePrimitive(std::move(text), type, cells);
  fragment.bracket_depth += static_cast<int>(shape.size()) - 1;
  return fragment;
}

CodeFragment Peek(CodeFragment feature, const DimensionNames& dimensions,
                  std::vector<CodeFragment> indexes) {
  if (dimensions.empty()) return feature;
  std::vector<std::pair<std::string, std::string>> address;
  for (size_t i = 0; i < dimensions.size(); ++i) {
    // A bare name would be parsed as a label, and an out-of-bounds literal is an error.
    CodeFragment& index = indexes[i];
    const auto size = feature.type.dimensions()[*feature.type.Find(dimensions[i])].size;
    const bool is_label = index.Is(kNumber) && index.number < static_cast<double>(size);
    if (index.Is(kNumber) && !is_label) index = ApplyUnchecked(kAbs, {index});
    address.emplace_back(dimensions[i], is_label
                                            ? absl::StrCat(static_cast<int64_t>(index.number))
                                            : absl::StrCat("(", index.StripParentheses(), ")"));
  }
  std::ranges::sort(address);
  CodeFragment fragment = MakePrimitive(
      absl::StrCat(feature.text, "{", absl::StrJoin(address, ",", absl::PairFormatter(":")), "}"),
      InferPeekType(feature.type, dimensions), indexes);
  fragment.feature_depth = std::max(fragment.feature_depth, feature.feature_depth);
  ++fragment.brace_depth;
  ++fragment.bracket_depth;
  return fragment;
}

}  // namespace print
}  // namespace oi
