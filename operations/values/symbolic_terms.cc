#include "operations/values/symbolic_terms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "expression/builder.h"

namespace oi::ops {
namespace {

using enum ScalarOp;

// A shape has at most Limits::rank elements, and a list of pads twice as many.
constexpr int64_t kMaxSizeTensorElements = 64;

Expr AddTerm(const Value& x, const Expr& sum, const SymbolicTerm& term) {
  const Expr factor = x.symbols().BuildRuntimeValue(Size(0, {{term.monomial}}));
  Expr product = Apply(kMul, CellType::kDouble, {factor, term.coefficient});
  if (!factor.range().IsFinite()) {
    product = Apply(kSelect, CellType::kDouble, {term.coefficient, product, term.coefficient});
  }
  if (sum.MatchScalarConstant() != 0) product = Apply(kAdd, CellType::kDouble, {sum, product});
  return Apply(kCast, x.cell(), {product});
}

// Returns the element at the row-major `offset` of `node`, looking through views and
// concatenations, so that a constant beside a run-time value stays a constant.
Expr ExtractElement(Graph& graph, NodeId id, int64_t offset) {
  while (true) {
    const Node& node = graph[id];
    IntList index(node.rank());
    for (int64_t rest = offset, axis = node.rank(); axis-- > 0; rest /= node.shape[axis]) {
      index[axis] = rest % node.shape[axis];
    }
    const auto compute_offset = [&](const Strides& strides) {
      int64_t sum = 0;
      for (int axis = 0; axis < node.rank(); ++axis) sum += index[axis] * strides[axis];
      return sum;
    };
    if (const auto* view = node.As<StridedViewOp>()) {
      offset = view->offset + compute_offset(view->strides);
      id = node.operands[0].node;
    } else if (const auto* concat = node.As<ConcatOp>()) {
      size_t part = 0;
      while (index[concat->axis] >= concat->sizes[part])
        index[concat->axis] -= concat->sizes[part++];
      id = node.operands[part].node;
      offset = compute_offset(ComputeLoopStrides(
          node.operands[part], ComputeRowMajorStrides(graph[id].shape), node.rank()));
    } else {
      return MakeStridedView(graph, id, {}, {offset, {}});
    }
  }
}

// Returns the elements of `cells` as constants or symbols.
SizeList InternElements(const Value& like, const Expr& cells) {
  if (cells.stage() == Stage::kConstant) return like.WithExpr(cells).KnownInts();
  if (cells.size() > kMaxSizeTensorElements || !cells.range().integral) {
    like.WithExpr(cells).KnownArray();
  }
  const Expr flat = Materialize(cells);
  SizeList sizes;
  for (int64_t i = 0; i < cells.size(); ++i) {
    const Expr element = ExtractElement(cells.graph(), flat.id(), i);
    sizes.push_back(element.stage() == Stage::kConstant
                        ? Size(like.WithExpr(element).KnownInts()[0])
                        : like.symbols().InternSize(element));
  }
  return sizes;
}

bool IsZero(const SymbolicTerm& term) {
  return term.coefficient.empty() || term.coefficient.MatchScalarConstant() == 0;
}

}  // namespace

Value MakeSymbolicValue(const Value& base, SymbolicTerms terms) {
  std::erase_if(terms, IsZero);
  const Value result = base.WithTerms(std::move(terms));
  if (result.terms().empty() || IsSizeTensor(result)) return result;
  Expr storage = base.storage();
  SymbolicTerms batch_terms;
  for (const SymbolicTerm& term : result.terms()) {
    if (HasBatchSymbol(term.monomial)) {
      batch_terms.push_back(term);
    } else {
      storage = AddTerm(base, storage, term);
    }
  }
  return base.WithStorage(storage).WithTerms(std::move(batch_terms));
}

Value MakeSizeTensor(Context& context, const Shape& shape, std::span<const Size> elements) {
  std::vector<double> constants;
  std::vector<std::pair<Monomial, std::vector<double>>> coefficients;
  for (const Size& element : elements) {
    for (const Size::Term& term : element.terms()) {
      auto entry = std::ranges::find(coefficients, term.monomial, [](auto& x) { return x.first; });
      if (entry == coefficients.end()) {
        entry = coefficients.emplace(entry, term.monomial, std::vector<double>(elements.size()));
      }
      entry->second[constants.size()] = static_cast<double>(term.coefficient);
    }
    constants.push_back(static_cast<double>(element.constant()));
  }
  const auto make_constant = [&](const std::vector<double>& values) {
    return Value::FromNumbers(context, ElementType::kInt64, shape, values);
  };
  SymbolicTerms terms;
  for (const auto& [monomial, values] : coefficients) {
    terms.push_back({monomial, make_constant(values).storage()});
  }
  return MakeSymbolicValue(make_constant(constants), std::move(terms));
}

SizeList GetElementSizes(const Value& x) {
  SizeList sizes = InternElements(x, x.storage());
  for (const SymbolicTerm& term : x.terms()) {
    const SizeList coefficients = InternElements(x, term.coefficient);
    const Size factor(0, {{term.monomial}});
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = sizes[i] + coefficients[i] * factor;
  }
  return sizes;
}

bool IsSizeTensor(const Value& x) {
  const auto is_constant = [](const SymbolicTerm& term) {
    return term.coefficient.stage() == Stage::kConstant;
  };
  return x.has_static_shape() && x.storage().size() <= kMaxSizeTensorElements &&
         x.storage().stage() == Stage::kConstant && std::ranges::all_of(x.terms(), is_constant);
}

bool HasDocumentIndex(const Value& x) {
  return std::ranges::any_of(x.terms(), [](const SymbolicTerm& term) {
    return HasSymbolOfKind(term.monomial, Symbol::Kind::kDocumentIndex);
  });
}

bool HasBatchTerm(const Value& x) {
  return std::ranges::any_of(
      x.terms(), [](const SymbolicTerm& term) { return HasBatchSymbol(term.monomial); });
}

ValueRange InferSymbolicRange(const Value& x) {
  ValueRange sum = x.storage().range();
  for (const SymbolicTerm& term : x.terms()) {
    const ValueRange factor = InferRange(Size(0, {{term.monomial}}));
    const ValueRange product = InferRange(kMul, std::array{factor, term.coefficient.range()});
    sum = InferRange(kAdd, std::array{sum, product});
  }
  return sum;
}

Value ResolveTerms(const Value& x) {
  if (x.terms().empty()) return x;
  Expr storage = x.storage();
  for (const SymbolicTerm& term : x.terms()) storage = AddTerm(x, storage, term);
  return x.WithStorage(storage);
}

Value TransformStorage(const Value& x, TensorLayout layout,
                       absl::FunctionRef<Expr(const Expr&)> transform) {
  if (x.terms().empty()) return x.WithStorage(transform(x.storage()), std::move(layout));
  return CombineStorage({&x, 1}, std::move(layout),
                        [&](const std::vector<Expr>& parts) { return transform(parts[0]); });
}

Value CombineStorage(std::span<const Value> parts, TensorLayout layout,
                     absl::FunctionRef<Expr(const std::vector<Expr>&)> combine) {
  std::vector<Expr> storage;
  std::vector<Monomial> monomials;
  for (const Value& part : parts) {
    storage.push_back(part.storage());
    for (const SymbolicTerm& term : part.terms()) {
      if (!std::ranges::contains(monomials, term.monomial)) monomials.push_back(term.monomial);
    }
  }
  const Value base = parts[0].WithStorage(combine(storage), std::move(layout));
  Graph& graph = base.context().graph();

  SymbolicTerms terms;
  for (const Monomial& monomial : monomials) {
    std::vector<Expr> coefficients;
    std::vector<std::optional<double>> scalars;
    for (const Value& part : parts) {
      const auto term = std::ranges::find(part.terms(), monomial, &SymbolicTerm::monomial);
      coefficients.push_back(term != part.terms().end()
                                 ? term->coefficient
                                 : Broadcast(Number(graph, 0), part.storage().shape()));
      if (!part.empty()) scalars.push_back(coefficients.back().MatchScalarConstant());
    }
    // A uniform coefficient stays uniform, although `combine` may fill padding with zeros.
    const bool is_uniform = std::ranges::all_of(
        scalars, [&](std::optional<double> scalar) { return scalar && scalar == scalars[0]; });
    terms.push_back({monomial, is_uniform
                                   ? Broadcast(Number(graph, *scalars[0]), base.storage().shape())
                                   : combine(coefficients)});
  }
  return MakeSymbolicValue(base, std::move(terms));
}

Value ReshapeStorage(const Value& x, TensorLayout layout) {
  const Shape shape = GetStorageShape(layout);
  return TransformStorage(x, std::move(layout),
                          [&](const Expr& storage) { return Reshape(storage, shape); });
}

Expr GatherStorage(const Expr& storage, int axis, const Expr& positions) {
  const Expr table = Unsqueeze(MoveAxis(storage, axis, 0), {axis + 1});
  const Expr indexes = Unsqueeze(positions, MakeAxisRange(1, storage.rank() - axis));
  return Gather(table, {indexes});
}

const Symbol& GetDocumentIndex(SymbolTable& symbols, const AxisLayout& axis) {
  return axis.GetSortedIndex() != nullptr ? *axis.GetSortedIndex() : symbols.document_index();
}

std::optional<DocumentOffset> SplitDocumentOffset(const Value& x, const AxisLayout& axis) {
  Size offset;
  SymbolicTerms other_terms;
  for (const SymbolicTerm& term : x.terms()) {
    if (!HasSymbolOfKind(term.monomial, Symbol::Kind::kDocumentIndex)) {
      other_terms.push_back(term);
    } else if (const std::optional<double> scalar = term.coefficient.MatchScalarConstant();
               scalar && std::abs(*scalar) < 0x1p53) {
      offset = offset + Size(0, {{term.monomial, static_cast<int64_t>(*scalar)}});
    } else {
      return std::nullopt;
    }
  }
  const std::optional<Size> stride =
      DivideExactly(offset, Size(GetDocumentIndex(x.symbols(), axis)));
  if (!stride || HasBatchSymbol(*stride)) return std::nullopt;
  return DocumentOffset{*stride, x.WithTerms(std::move(other_terms))};
}

}  // namespace oi::ops
