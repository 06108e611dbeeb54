// Symbolic sizes. A size is a polynomial over symbols such as the batch size or a sequence length,
// so shape arithmetic stays exact when those are not known at import. See docs/dynamic-sizes.md.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <format>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expression/expr.h"

namespace oi::ops {

class SymbolTable;

struct Symbol {
  enum class Kind : uint8_t {
    kBatchSize,      // The number of documents, when the model's batch axis has no fixed size.
    kDocumentIndex,  // The index of a document in its batch.
    kRuntimeValue,   // The scalar `value`, which is known when scoring.
  };

  SymbolTable* table = nullptr;
  int id = 0;  // Orders the symbols of a Monomial.
  Kind kind = Kind::kRuntimeValue;
  std::string name;  // Empty for a value that the model computes.
  ValueRange range;
  Expr value;
  OriginId origin = kNoOrigin;  // The node that computes `value`.

  // Whether it counts a document's elements in a list in which the documents alternate.
  bool is_interleaved = false;
};

// A product of symbols, sorted by id.
using Monomial = SmallVector<const Symbol*>;

Monomial MultiplyMonomials(const Monomial& a, const Monomial& b);
bool HasSymbolOfKind(const Monomial& monomial, Symbol::Kind kind);

// Whether `monomial` contains the batch size or the document index.
bool HasBatchSymbol(const Monomial& monomial);

class Size {
 public:
  struct Term {
    Monomial monomial;  // Not empty.
    int64_t coefficient = 1;
    bool operator==(const Term&) const = default;
  };

  Size() = default;
  template <std::integral Integer>
  Size(Integer constant) : constant_(static_cast<int64_t>(constant)) {}  // NOLINT(*-explicit-*)
  explicit Size(const Symbol& symbol) : Size(0, {{{&symbol}}}) {}
  Size(int64_t constant, std::vector<Term> terms);

  bool is_static() const { return terms_ == nullptr; }
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const { return is_static() ? std::span<const Term>() : *terms_; }

  // Requires !is_static().
  SymbolTable& table() const { return *terms()[0].monomial[0]->table; }

  // Throws unless the size is static. A lowering that treats a size as a plain integer therefore
  // rejects a symbolic one, and cannot silently specialise on it.
  operator int64_t() const {  // NOLINT(*-explicit-*)
    if (!is_static()) ThrowNotStatic();
    return constant_;
  }

 private:
  [[noreturn]] void ThrowNotStatic() const;

  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

// These throw on int64 overflow.
Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);

// Whether `a` and `b` are the same polynomial.
bool AreIdentical(const Size& a, const Size& b);

// Returns a / b if `b` divides the polynomial `a`.
std::optional<Size> DivideExactly(const Size& a, const Size& b);

// Replaces `symbol` by `replacement`.
Size Substitute(const Size& size, const Symbol& symbol, const Size& replacement);

bool HasBatchSymbol(const Size& size);

// Bounds a - b for batches of at least `min_batch_size` documents.
ValueRange InferDifferenceRange(const Size& a, const Size& b, int64_t min_batch_size = 1);
inline ValueRange InferRange(const Size& size) { return InferDifferenceRange(size, 0); }

// Whether a < b, or a <= b, for all values of the symbols.
inline bool IsAlwaysLess(const Size& a, const Size& b) {
  return InferDifferenceRange(a, b).high < 0;
}
inline bool IsAlwaysLessEqual(const Size& a, const Size& b) {
  return InferDifferenceRange(a, b).high <= 0;
}

// Evaluates the comparison `op`, or returns nullopt if the result varies with the symbols. A result
// that differs only for a batch of 1 is that of larger batches; see SymbolTable::SplitOnBatchSize.
std::optional<bool> DecideComparison(ScalarOp op, const Size& a, const Size& b);

// The comparison operators throw if DecideComparison cannot decide.
bool CompareSizes(ScalarOp op, const Size& a, const Size& b);

// These return a new symbol if the result is not a polynomial.
Size MinSize(const Size& a, const Size& b);
Size MaxSize(const Size& a, const Size& b);
Size FloorDivide(const Size& a, const Size& b);  // `b` must be positive.
Size SelectIfNegative(const Size& condition, const Size& then, const Size& otherwise);

// Requires a == b, with a run-time check if necessary. Returns false if they are never equal.
[[nodiscard]] bool RequireEqualSizes(const Size& a, const Size& b);

// Two sizes, or a size and an integer. Without an exact match for the integer, an operator would be
// ambiguous with the built-in one.
template <typename A, typename B>
concept SizeOperands = (std::same_as<A, Size> && (std::same_as<B, Size> || std::integral<B>)) ||
                       (std::integral<A> && std::same_as<B, Size>);

#define OI_SIZE_ARITHMETIC(op)                           \
  template <typename A, typename B>                      \
    requires SizeOperands<A, B> && (!std::same_as<A, B>) \
  Size operator op(const A& a, const B& b) {             \
    return Size(a) op Size(b);                           \
  }
OI_SIZE_ARITHMETIC(+)
OI_SIZE_ARITHMETIC(-)
OI_SIZE_ARITHMETIC(*)
#undef OI_SIZE_ARITHMETIC

#define OI_SIZE_COMPARISON(op, scalar_op)                       \
  template <typename A, typename B>                             \
    requires SizeOperands<A, B>                                 \
  bool operator op(const A& a, const B& b) {                    \
    return CompareSizes(ScalarOp::scalar_op, Size(a), Size(b)); \
  }
OI_SIZE_COMPARISON(==, kEqual)
OI_SIZE_COMPARISON(!=, kNotEqual)
OI_SIZE_COMPARISON(<, kLess)
OI_SIZE_COMPARISON(<=, kLessEqual)
OI_SIZE_COMPARISON(>, kGreater)
OI_SIZE_COMPARISON(>=, kGreaterEqual)
#undef OI_SIZE_COMPARISON

// The shape of a Value.
class SizeList : public SmallVector<Size> {
 public:
  using SmallVector<Size>::SmallVector;
  SizeList(const Shape& shape) : SizeList(shape.begin(), shape.end()) {}  // NOLINT(*-explicit-*)

  bool is_static() const;

  // Throws unless is_static().
  Shape ToShape() const { return {begin(), end()}; }
};

// The product of `sizes`. Throws if a size is negative or the product overflows.
Size CountElements(std::span<const Size> sizes);

bool AreIdentical(const SizeList& a, const SizeList& b);

// "2*batch*sequence+1" and "[batch,4]", safe to print.
std::string ToString(const Size& size);
std::string ToString(const SizeList& sizes);

}  // namespace oi::ops

template <>
struct std::formatter<oi::ops::Size> : std::formatter<std::string_view> {
  std::format_context::iterator format(const oi::ops::Size& size,
                                       std::format_context& context) const;
};
