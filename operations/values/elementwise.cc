#include "operations/values/elementwise.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "expression/builder.h"
#include "operations/values/layout.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

using enum ScalarOp;

bool HasTerms(const Value& x) { return !x.terms().empty(); }

// Returns the operand whose layout the result has without any conversion, if there is one. That is
// the usual case, in which activations of one shape are combined with each other or with weights.
const Value* FindCommonLayout(std::span<const Value> operands) {
  const auto common = std::ranges::find(operands, false, &Value::has_static_shape);
  if (common == operands.end()) return operands.data();
  for (const Value& operand : operands) {
    if (operand.SharesLayoutWith(*common)) continue;
    if (!operand.has_static_shape() || operand.rank() > common->rank()) return nullptr;
    for (int axis = -operand.rank(); axis < 0; ++axis) {
      const int64_t size = operand.size(axis);
      if (size != 1 && !AreIdentical(size, common->size(axis))) return nullptr;
    }
  }
  return common->symbols().in_batch_loop() ? nullptr : &*common;
}

// Multiplies or adds polynomials whose coefficients are tensors.
Value ApplyPolynomialOp(ScalarOp op, CellType cell, const std::vector<Value>& operands,
                        TensorLayout layout) {
  const Shape shape = GetStorageShape(layout);
  SymbolicTerms terms;
  const auto accumulate = [&](const Monomial& monomial, const Expr& coefficient) {
    const auto term = std::ranges::find(terms, monomial, &SymbolicTerm::monomial);
    if (term == terms.end()) {
      terms.push_back({monomial, Broadcast(coefficient, shape)});
    } else {
      term->coefficient = Apply(kAdd, CellType::kDouble, {term->coefficient, coefficient});
    }
  };
  const auto get_all_terms = [](const Value& x) {
    SymbolicTerms all_terms(x.terms().begin(), x.terms().end());
    if (x.storage().MatchScalarConstant() != 0) all_terms.push_back({{}, x.storage()});
    return all_terms;
  };
  const Value& last = operands.back();
  Graph& graph = last.context().graph();
  if (op == kMul) {
    for (const SymbolicTerm& a : get_all_terms(operands[0])) {
      for (const SymbolicTerm& b : get_all_terms(operands[1])) {
        accumulate(MultiplyMonomials(a.monomial, b.monomial),
                   Apply(kMul, CellType::kDouble, {a.coefficient, b.coefficient}));
      }
    }
  } else {
    for (const Value& operand : operands) {
      const bool is_negated = op != kAdd && &operand == &last;
      for (const auto& [monomial, coefficient] : get_all_terms(operand)) {
        accumulate(monomial, is_negated
                                 ? Apply(kSub, CellType::kDouble, {Number(graph, 0), coefficient})
                                 : coefficient);
      }
    }
  }
  Expr storage = Broadcast(Number(graph, 0), shape);
  if (const auto constant = std::ranges::find(terms, Monomial(), &SymbolicTerm::monomial);
      constant != terms.end()) {
    storage = Apply(kCast, cell, {constant->coefficient});
    terms.erase(constant);
  }
  return MakeSymbolicValue(last.WithStorage(storage, std::move(layout)), std::move(terms));
}

// Returns the elements of the size tensor `x`, broadcast to `shape`. A constant that is not an
// exact integer becomes a symbol.
SizeList GetBroadcastSizes(const Value& x, const Shape& shape) {
  const Value broadcast = Broadcast(x, shape);
  Graph& graph = x.context().graph();
  SizeList sizes =
      GetElementSizes(broadcast.WithStorage(Broadcast(Number(graph, 0), shape))
                          .WithTerms({broadcast.terms().begin(), broadcast.terms().end()}));
  const std::vector<double> constants = EvaluateConstant(broadcast.storage()).ToDoubles();
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = sizes[i] + x.symbols().InternSize(Number(graph, constants[i]));
  }
  return sizes;
}

// Computes each element of the result from the elements of the size tensors `operands`.
Value MapSizes(std::span<const Value> operands, absl::FunctionRef<Size(const SizeList&)> map) {
  Shape shape;
  for (const Value& operand : operands) shape = BroadcastShapes(shape, operand.storage().shape());
  std::vector<SizeList> columns;
  for (const Value& operand : operands) columns.push_back(GetBroadcastSizes(operand, shape));

  // The symbols that stand for constants are moved back into the storage.
  SizeList results;
  std::vector<double> constants;
  for (size_t i = 0; i < columns[0].size(); ++i) {
    SizeList arguments;
    for (const SizeList& column : columns) arguments.push_back(column[i]);
    const Size result = map(arguments);
    const std::optional<double> constant =
        HasBatchSymbol(result)
            ? std::nullopt
            : operands[0].symbols().BuildRuntimeValue(result).MatchScalarConstant();
    constants.push_back(constant.value_or(static_cast<double>(result.constant())));
    results.push_back(constant ? Size() : result - result.constant());
  }
  Context& context = operands[0].context();
  const Value symbolic = MakeSizeTensor(context, shape, results);
  return Value::FromNumbers(context, ElementType::kDouble, shape, constants)
      .WithType(operands.back().type())
      .WithTerms({symbolic.terms().begin(), symbolic.terms().end()});
}

Size ApplyToSizes(SymbolTable& symbols, ScalarOp op, CellType cell, const SizeList& x) {
  if (GetSwappedComparison(op)) {
    if (const std::optional<bool> result = DecideComparison(op, x[0], x[1])) return *result ? 1 : 0;
  }
  if (op == kSelect && x[0].is_static()) return x[0].constant() != 0 ? x[1] : x[2];
  if (op == kAbs && IsAlwaysLessEqual(0, x[0])) return x[0];
  if (std::ranges::all_of(x, [](const Size& size) { return InferRange(size).integral; })) {
    if (op == kMin) return MinSize(x[0], x[1]);
    if (op == kMax) return MaxSize(x[0], x[1]);
    if (op == kDiv && x[1].is_static()) {
      if (const std::optional<Size> quotient = DivideExactly(x[0], x[1])) return *quotient;
    }
  }
  return symbols.DeriveSize(op, x, cell);
}

// Returns nullopt if the result cannot keep the terms of `operands`.
std::optional<Value> ApplySymbolically(ScalarOp op, CellType cell,
                                       const std::vector<Value>& operands,
                                       const TensorLayout& layout) {
  const auto is_integral = [](const Value& x) { return x.range().integral; };
  if (std::ranges::all_of(operands, is_integral)) {
    if (op == kCast || op == kFloor || op == kCeil || op == kRound) return operands[0];
    if (op == kAdd || op == kSub || op == kMul || op == kNeg) {
      return ApplyPolynomialOp(op, cell, operands, layout);
    }
  }
  SymbolTable& symbols = operands[0].symbols();
  if (std::ranges::all_of(operands, IsSizeTensor)) {
    return MapSizes(operands,
                    [&](const SizeList& x) { return ApplyToSizes(symbols, op, cell, x); });
  }
  if (op == kSelect) {
    const Expr condition = ResolveTerms(operands[0]).storage();
    return CombineStorage(std::span(operands).subspan(1), layout, [&](const std::vector<Expr>& x) {
      return Apply(kSelect, cell, {condition, x[0], x[1]});
    });
  }
  // The row offsets of both sides may cancel.
  if (GetSwappedComparison(op) && std::ranges::all_of(operands, is_integral)) {
    const Value difference = ApplyPolynomialOp(kSub, CellType::kDouble, operands, layout);
    if (!HasTerms(difference)) {
      return ApplyElementwise(op, cell, {difference, difference.MakeScalar(0)});
    }
  }
  return std::nullopt;
}

}  // namespace

TensorLayout AlignOperands(std::span<Value> operands, int excluded_axis) {
  int rank = 0;
  for (const Value& operand : operands) rank = std::max(rank, operand.rank());
  TensorLayout result(rank);
  for (int axis = -rank; axis < 0; ++axis) {
    if (rank + axis == excluded_axis) continue;
    AxisLayout& target = result[rank + axis];
    const auto has_axis = [axis](const Value& x) { return x.rank() >= -axis; };
    // A broadcast operand adopts the layout of the others at no cost.
    const auto get_priority = [&](const Value& x) {
      if (!has_axis(x) || x.axis_layout(axis).is_unit()) return 0;
      const bool varies = x.empty() || x.storage().VariesAlong(x.rank() + axis);
      return x.axis_layout(axis).HasFactor(AxisFactor::Kind::kDocuments) ? 3 : varies ? 2 : 1;
    };
    const Value& leader = *std::ranges::max_element(operands, {}, get_priority);
    if (get_priority(leader) == 0) continue;
    target = leader.axis_layout(axis);
    for (Value& operand : operands) {
      if (get_priority(operand) == 0) continue;
      std::optional<Value> converted = ConvertAxisLayout(operand, operand.rank() + axis, target);
      if (!converted) {
        ThrowInvalidInput("the shapes {} and {} do not broadcast", ToString(leader.shape()),
                          ToString(operand.shape()));
      }
      operand = *std::move(converted);
    }
  }
  return result;
}

bool PairsDocuments(SymbolTable& symbols, const TensorLayout& layout) {
  int64_t count = symbols.in_batch_loop() ? 1 : 0;
  for (const AxisLayout& axis : layout) {
    count += std::ranges::count(axis.factors(), AxisFactor::Kind::kDocuments, &AxisFactor::kind);
  }
  return count > 1;
}

Value MakeBatchPlaceholder(const Value& like, const ValueRange& range) {
  SymbolTable& symbols = like.symbols();
  // The error names the first node that depends on the batch.
  const BatchDependence dependence =
      symbols.FindBatchDependence(like.storage().id())
          .value_or(symbols.MakeDependence(BatchDependence::Kind::kOtherDocuments));
  return like.WithStorage(
      symbols.MakePlaceholder(dependence, like.cell(), like.storage().shape(), range));
}

Value ApplyElementwise(ScalarOp op, CellType cell, std::vector<Value> operands) {
  const ElementType type = operands.back().type();
  const auto apply_to_storage = [&] {
    std::vector<Expr> storage;
    storage.reserve(operands.size());
    for (const Value& operand : operands) storage.push_back(ResolveTerms(operand).storage());
    return Apply(op, cell, std::move(storage));
  };
  const bool is_symbolic = std::ranges::any_of(operands, HasTerms);
  if (const Value* common = is_symbolic ? nullptr : FindCommonLayout(operands)) {
    return common->WithStorage(apply_to_storage()).WithType(type);
  }

  const TensorLayout layout = AlignOperands(operands);
  std::optional<Value> result;
  if (is_symbolic) result = ApplySymbolically(op, cell, operands, layout);
  if (!result) result = operands[0].WithStorage(apply_to_storage(), layout);
  result = result->WithType(type);
  return PairsDocuments(result->symbols(), layout) ? MakeBatchPlaceholder(*result, result->range())
                                                   : *result;
}

std::optional<Value> DivideSizeTensors(ScalarOp op, const Value& a, const Value& b) {
  if (!(HasTerms(a) || HasTerms(b)) || !IsSizeTensor(a) || !IsSizeTensor(b)) return std::nullopt;
  bool is_valid = true;
  const Value result = MapSizes(std::vector{a, b}, [&](const SizeList& x) {
    is_valid = is_valid && IsAlwaysLessEqual(0, x[0]) && IsAlwaysLess(0, x[1]);
    if (!is_valid) return Size();
    const Size quotient = FloorDivide(x[0], x[1]);
    if (op == kDiv) return quotient;
    // As a polynomial, a remainder has a far wider range than as a symbol of its own.
    const Size remainder = x[0] - quotient * x[1];
    return remainder.is_static() ? remainder : a.symbols().DeriveSize(kMod, x);
  });
  return is_valid ? std::optional(result) : std::nullopt;
}

}  // namespace oi::ops
