#include "operations/sizes/size.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/strings.h"
#include "operations/sizes/symbol_table.h"

namespace oi::ops {
namespace {

// Bounds the cost of arithmetic on a polynomial. Shapes need only a few terms of low degree.
constexpr size_t kMaxTermCount = 64;
constexpr size_t kMaxDegree = 8;

[[noreturn]] void ThrowSizeOverflow() { ThrowInvalidInput("a size overflows int64"); }

int64_t AddChecked(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) ThrowSizeOverflow();
  return a;
}

int64_t MultiplyChecked(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) ThrowSizeOverflow();
  return a;
}

// Graded lexicographic order, highest first, as polynomial division requires.
bool PrecedesMonomial(const Monomial& a, const Monomial& b) {
  if (a.size() != b.size()) return a.size() > b.size();
  return std::ranges::lexicographical_compare(a, b, {}, &Symbol::id, &Symbol::id);
}

// The terms of `size`, followed by its constant as a term with an empty monomial.
std::vector<Size::Term> GetAllTerms(const Size& size) {
  std::vector<Size::Term> terms(size.terms().begin(), size.terms().end());
  if (size.constant() != 0) terms.push_back({{}, size.constant()});
  return terms;
}

// Interval arithmetic on `terms`. With `from_zero`, each symbol is its excess over its lower bound.
ValueRange InferTermRange(std::span<const Size::Term> terms, int64_t min_batch_size,
                          bool from_zero) {
  ValueRange sum{0, 0, true, false};
  for (const auto& [monomial, coefficient] : terms) {
    const auto scale = static_cast<double>(coefficient);
    ValueRange product{scale, scale, true, false};
    for (const Symbol* symbol : monomial) {
      ValueRange range = symbol->range;
      if (symbol->kind == Symbol::Kind::kBatchSize) range.low = static_cast<double>(min_batch_size);
      if (from_zero && range.low > 0) range.high -= std::exchange(range.low, 0);
      product = InferRange(ScalarOp::kMul, std::array{product, range});
    }
    sum = InferRange(ScalarOp::kAdd, std::array{sum, product});
  }
  return sum;
}

// Rewrites each symbol with a positive lower bound as that bound plus an excess. Terms then cancel
// in cases such as batch * n - n, for which interval arithmetic alone finds no lower bound.
std::optional<ValueRange> InferShiftedRange(const Size& size, int64_t min_batch_size) {
  constexpr double kMaxShift = 64;
  Monomial symbols;
  for (const Size::Term& term : size.terms()) {
    for (const Symbol* symbol : term.monomial) {
      if (!symbol->range.integral || symbol->range.low > kMaxShift) return std::nullopt;
      if (symbol->range.low > 0 && !std::ranges::contains(symbols, symbol)) {
        symbols.push_back(symbol);
      }
    }
  }
  Size shifted = size;
  for (const Symbol* symbol : symbols) {
    const bool is_batch_size = symbol->kind == Symbol::Kind::kBatchSize;
    const int64_t low = is_batch_size ? min_batch_size : static_cast<int64_t>(symbol->range.low);
    shifted = Substitute(shifted, *symbol, Size(*symbol) + low);
  }
  return InferTermRange(GetAllTerms(shifted), min_batch_size, /*from_zero=*/true);
}

std::optional<bool> DecideSign(ScalarOp op, const ValueRange& difference) {
  const ValueRange result = InferRange(op, std::array{difference, ValueRange{0, 0, true, false}});
  return result.low == result.high ? std::optional(result.low != 0) : std::nullopt;
}

SymbolTable& GetSymbolTable(const Size& a, const Size& b) {
  return a.is_static() ? b.table() : a.table();
}

}  // namespace

Monomial MultiplyMonomials(const Monomial& a, const Monomial& b) {
  Monomial product;
  std::ranges::merge(a, b, std::back_inserter(product), {}, &Symbol::id, &Symbol::id);
  if (product.size() > kMaxDegree) {
    ThrowUnsupported("a size is a product of more than {} symbolic sizes", kMaxDegree);
  }
  return product;
}

bool HasSymbolOfKind(const Monomial& monomial, Symbol::Kind kind) {
  return std::ranges::contains(monomial, kind, &Symbol::kind);
}

bool HasBatchSymbol(const Monomial& monomial) {
  return HasSymbolOfKind(monomial, Symbol::Kind::kBatchSize) ||
         HasSymbolOfKind(monomial, Symbol::Kind::kDocumentIndex);
}

Size::Size(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, PrecedesMonomial, &Term::monomial);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.monomial.empty()) {
      constant_ = AddChecked(constant_, term.coefficient);
    } else if (!merged.empty() && merged.back().monomial == term.monomial) {
      merged.back().coefficient = AddChecked(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.size() > kMaxTermCount) {
    ThrowUnsupported("a size is a sum of more than {} symbolic sizes", kMaxTermCount);
  }
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

void Size::ThrowNotStatic() const { table().ThrowNotStatic(*this); }

Size operator+(const Size& a, const Size& b) {
  const int64_t constant = AddChecked(a.constant(), b.constant());
  if (a.is_static() && b.is_static()) return constant;
  std::vector<Size::Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {constant, std::move(terms)};
}

Size operator-(const Size& a, const Size& b) { return a + b * -1; }

Size operator*(const Size& a, const Size& b) {
  if (a.is_static() && b.is_static()) return MultiplyChecked(a.constant(), b.constant());
  if (AreIdentical(a, 1)) return b;
  if (AreIdentical(b, 1)) return a;
  std::vector<Size::Term> terms;
  for (const Size::Term& left : GetAllTerms(a)) {
    for (const Size::Term& right : GetAllTerms(b)) {
      terms.push_back({MultiplyMonomials(left.monomial, right.monomial),
                       MultiplyChecked(left.coefficient, right.coefficient)});
    }
  }
  return {0, std::move(terms)};
}

bool AreIdentical(const Size& a, const Size& b) {
  return a.constant() == b.constant() && std::ranges::equal(a.terms(), b.terms());
}

std::optional<Size> DivideExactly(const Size& a, const Size& b) {
  if (AreIdentical(b, 0)) return std::nullopt;
  if (AreIdentical(b, 1)) return a;
  if (AreIdentical(b, -1)) return a * -1;
  if (AreIdentical(a, b)) return 1;
  if (a.is_static() && b.is_static()) {
    return a.constant() % b.constant() == 0 ? std::optional<Size>(a.constant() / b.constant())
                                            : std::nullopt;
  }
  // Long division by the leading term.
  const Size::Term divisor = GetAllTerms(b).front();
  Size quotient;
  for (Size remainder = a; !AreIdentical(remainder, 0);) {
    const Size::Term dividend = GetAllTerms(remainder).front();
    const std::optional<Size> scale = DivideExactly(dividend.coefficient, divisor.coefficient);
    Monomial monomial;
    std::ranges::set_difference(dividend.monomial, divisor.monomial, std::back_inserter(monomial),
                                {}, &Symbol::id, &Symbol::id);
    if (!scale || monomial.size() + divisor.monomial.size() != dividend.monomial.size()) {
      return std::nullopt;
    }
    const Size term(0, {{monomial, scale->constant()}});
    quotient = quotient + term;
    remainder = remainder - term * b;
  }
  return quotient;
}

Size Substitute(const Size& size, const Symbol& symbol, const Size& replacement) {
  Size sum = size.constant();
  for (const auto& [monomial, coefficient] : size.terms()) {
    Size product = coefficient;
    for (const Symbol* factor : monomial) {
      product = product * (factor == &symbol ? replacement : Size(*factor));
    }
    sum = sum + product;
  }
  return sum;
}

bool HasBatchSymbol(const Size& size) {
  return std::ranges::any_of(size.terms(),
                             [](const Size::Term& term) { return HasBatchSymbol(term.monomial); });
}

ValueRange InferDifferenceRange(const Size& a, const Size& b, int64_t min_batch_size) {
  // The constants are subtracted separately, since either may be a limit of int64.
  const auto offset = static_cast<double>(static_cast<long double>(a.constant()) - b.constant());
  if (a.is_static() && b.is_static()) return {offset, offset, true, false};
  const auto get_variable_part = [](const Size& size) {
    return Size(0, {size.terms().begin(), size.terms().end()});
  };
  const Size difference = get_variable_part(a) - get_variable_part(b);
  ValueRange range = InferTermRange(difference.terms(), min_batch_size, /*from_zero=*/false);
  if (difference.terms().size() > 1) {
    if (const std::optional<ValueRange> shifted = InferShiftedRange(difference, min_batch_size)) {
      range.low = std::max(range.low, shifted->low);
      range.high = std::min(range.high, shifted->high);
    }
  }
  range.low += offset;
  range.high += offset;
  return range;
}

std::optional<bool> DecideComparison(ScalarOp op, const Size& a, const Size& b) {
  if (const std::optional<bool> result = DecideSign(op, InferDifferenceRange(a, b))) return result;
  const std::optional<bool> result = DecideSign(op, InferDifferenceRange(a, b, 2));
  if (result) GetSymbolTable(a, b).SplitOnBatchSize();
  return result;
}

bool CompareSizes(ScalarOp op, const Size& a, const Size& b) {
  const std::optional<bool> result = DecideComparison(op, a, b);
  if (!result) GetSymbolTable(a, b).ThrowNotStatic(a.is_static() ? b : a);
  return *result;
}

Size MinSize(const Size& a, const Size& b) {
  const ValueRange difference = InferDifferenceRange(a, b);
  if (difference.high <= 0) return a;
  if (difference.low >= 0) return b;
  return GetSymbolTable(a, b).DeriveSize(ScalarOp::kMin, {a, b});
}

Size MaxSize(const Size& a, const Size& b) {
  const ValueRange difference = InferDifferenceRange(a, b);
  if (difference.low >= 0) return a;
  if (difference.high <= 0) return b;
  return GetSymbolTable(a, b).DeriveSize(ScalarOp::kMax, {a, b});
}

Size FloorDivide(const Size& a, const Size& b) {
  if (a.is_static() && b.is_static()) {
    return a.constant() / b.constant() - (a.constant() % b.constant() < 0 ? 1 : 0);
  }
  // a = quotient * b + remainder, where the remainder's own quotient is static or a new symbol.
  Size quotient;
  Size remainder = a.constant();
  for (const Size::Term& term : a.terms()) {
    const Size part(0, {term});
    const std::optional<Size> exact =
        GetSymbolTable(a, b).IsSumOverDocuments(term.monomial) && !b.is_static()
            ? std::nullopt
            : DivideExactly(part, b);
    (exact ? quotient : remainder) = exact ? quotient + *exact : remainder + part;
  }
  if (remainder.is_static() && b.is_static()) return quotient + FloorDivide(remainder, b);
  if (AreIdentical(remainder, b)) return quotient + 1;
  if (IsAlwaysLessEqual(0, remainder) && IsAlwaysLess(remainder, b)) return quotient;
  SymbolTable& table = GetSymbolTable(remainder, b);
  return quotient +
         table.DeriveSize(ScalarOp::kFloor, {table.DeriveSize(ScalarOp::kDiv, {remainder, b})});
}

Size SelectIfNegative(const Size& condition, const Size& then, const Size& otherwise) {
  const ValueRange range = InferRange(condition);
  if (range.high < 0) return then;
  if (range.low >= 0) return otherwise;
  SymbolTable& table = condition.table();
  return table.DeriveSize(ScalarOp::kSelect,
                          {table.DeriveSize(ScalarOp::kLess, {condition, 0}), then, otherwise});
}

bool RequireEqualSizes(const Size& a, const Size& b) {
  if (AreIdentical(a, b)) return true;
  if (a.is_static() && b.is_static()) return false;
  return GetSymbolTable(a, b).RequireEqual(a, b);
}

bool SizeList::is_static() const { return std::ranges::all_of(*this, &Size::is_static); }

Size CountElements(std::span<const Size> sizes) {
  Shape static_sizes;
  Size product = 1;
  for (const Size& size : sizes) {
    if (size.is_static()) {
      static_sizes.push_back(size.constant());
    } else {
      product = product * size;
    }
  }
  return product * CountCells(static_sizes);
}

bool AreIdentical(const SizeList& a, const SizeList& b) {
  return std::ranges::equal(a, b, [](const Size& x, const Size& y) { return AreIdentical(x, y); });
}

std::string ToString(const Size& size) {
  if (size.is_static()) return absl::StrCat(size.constant());
  std::string text;
  for (const auto& [monomial, coefficient] : GetAllTerms(size)) {
    std::vector<std::string> factors;
    if (coefficient != 1 || monomial.empty()) factors.push_back(absl::StrCat(coefficient));
    for (const Symbol* symbol : monomial) {
      factors.push_back(symbol->name.empty() ? "?" : Printable(symbol->name));
    }
    absl::StrAppend(&text, text.empty() || coefficient < 0 ? "" : "+", absl::StrJoin(factors, "*"));
  }
  return text;
}

std::string ToString(const SizeList& sizes) {
  const auto append_size = [](std::string* text, const Size& size) { *text += ToString(size); };
  return absl::StrCat("[", absl::StrJoin(sizes, ",", append_size), "]");
}

}  // namespace oi::ops

std::format_context::iterator std::formatter<oi::ops::Size>::format(
    const oi::ops::Size& size, std::format_context& context) const {
  return formatter<std::string_view>::format(ToString(size), context);
}
