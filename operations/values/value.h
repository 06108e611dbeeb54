#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expression/expr.h"
#include "operations/context.h"
#include "operations/sizes/axis_layout.h"
#include "tensor/element_type.h"

namespace oi::ops {

// `coefficient * monomial`, one summand of a Value. `coefficient` has the shape of the storage.
struct SymbolicTerm {
  Monomial monomial;
  Expr coefficient;
};
using SymbolicTerms = std::vector<SymbolicTerm>;

// An ONNX tensor: an expression, and the element type whose arithmetic rules it follows.
//
// Both its shape and its elements can be symbolic. An axis of symbolic size is stored as its
// AxisLayout says. Elements that are computed from sizes, such as a shape or a row offset, are the
// storage plus the symbolic terms. The functions of this directory maintain both, so a lowering
// that is written with them needs no rule of its own for the batch or for run-time sizes.
class Value {
 public:
  Value() = default;
  Value(Context& context, Expr storage, ElementType type)
      : context_(&context), storage_(std::move(storage)), type_(type) {}

  // These create constants. `values` is in row-major order.
  static Value FromTensor(Context& context, const OnnxTensor& tensor);
  static Value FromNumbers(Context& context, ElementType type, const Shape& shape,
                           std::span<const double> values);

  Context& context() const { return *context_; }
  SymbolTable& symbols() const { return context_->symbols(); }
  ElementType type() const { return type_; }
  CellType cell() const { return GetComputeCellType(type_); }

  SizeList shape() const;
  int rank() const { return storage_.rank(); }
  Size size() const;
  Size size(int64_t axis) const;
  bool has_static_shape() const { return layout_ == nullptr; }
  bool empty() const { return storage_.empty(); }

  // The elements as an expression for the builder. Throws unless has_static_shape().
  Expr expr() const;

  // Bounds all elements, including the symbolic terms.
  ValueRange range() const;

  // The element, if it is a constant that is the same everywhere.
  std::optional<double> MatchScalarConstant() const;

  // Returns `axis` as a non-negative index, or throws if it is out of range. In every function on
  // values, a negative axis counts from the end.
  int NormalizeAxis(int64_t axis) const { return NormalizeAxis(axis, rank()); }
  static int NormalizeAxis(int64_t axis, int rank);

  bool is_constant() const { return storage_.stage() == Stage::kConstant && terms_ == nullptr; }

  // Returns `expr`, of static shape, with this value's element type.
  Value WithExpr(Expr expr) const { return {*context_, std::move(expr), type_}; }

  // Changes the element type without converting the cells, which must be representable in `type`.
  Value WithType(ElementType type) const;

  // These create a scalar of this value's type, and an int64 vector.
  Value MakeScalar(double number) const;
  Value MakeIntVector(const SizeList& numbers) const;

  // These return the elements of a value that must be known at import, such as a list of axes, and
  // otherwise throw. Integers outside the int64 range saturate.
  Array KnownArray() const;
  std::vector<double> KnownNumbers() const { return KnownArray().ToDoubles(); }
  IntList KnownInts() const;
  int64_t KnownInt() const;

  // These return the elements of a value that contains sizes or offsets, which may be symbolic.
  SizeList ToSizes() const;
  Size ToSize() const;

  // See Context::Require. `message` describes a violation, such as "an index is out of range".
  void Require(double low, double high, const std::string& message) const;

  // These throw if the type, rank or shape differs. `description` names the value in the error.
  const Value& ExpectType(ElementType type, const std::string& description) const;
  const Value& ExpectRank(int rank, const std::string& description) const;
  const Value& ExpectShape(const SizeList& shape, const std::string& description) const;

  // The representation. Only the functions of this directory use the remaining members.

  const Expr& storage() const { return storage_; }
  TensorLayout layout() const;
  AxisLayout axis_layout(int64_t axis) const;
  std::span<const SymbolicTerm> terms() const {
    return terms_ == nullptr ? std::span<const SymbolicTerm>() : *terms_;
  }

  // These return `storage` with this value's element type and no terms. The first keeps the layout.
  Value WithStorage(Expr storage) const;
  Value WithStorage(Expr storage, TensorLayout layout) const;

  // Replaces the terms. MakeSymbolicValue also normalises them.
  Value WithTerms(SymbolicTerms terms) const;

  bool SharesLayoutWith(const Value& other) const { return layout_ == other.layout_; }

 private:
  Context* context_ = nullptr;
  Expr storage_;
  std::shared_ptr<const TensorLayout> layout_;  // Null if the shape is static.
  std::shared_ptr<const SymbolicTerms> terms_;  // Null if there are none.
  ElementType type_ = ElementType::kFloat;
};

// The value on an edge of an ONNX graph. An optional is represented by its content, or by kNone.
struct Datum {
  // A kBatchSequence has one item for each document, and `values` contains that of the current one.
  // kTokens is the result of a Tokenizer. Its last axis has the size 1 and stands for all tokens,
  // and `labels` has the token that pads them.
  enum class Kind : uint8_t { kNone, kTensor, kSequence, kBatchSequence, kTokens };

  Datum() = default;
  Datum(Value tensor) : kind(Kind::kTensor), values{std::move(tensor)} {}  // NOLINT(*-explicit-*)
  static Datum MakeSequence(std::vector<Value> items);
  static Datum MakeBatchSequence(Value item);

  // These throw if `kind` does not match.
  const Value& tensor() const;
  const std::vector<Value>& sequence() const;

  Kind kind = Kind::kNone;
  std::vector<Value> values;
  std::vector<std::string> labels;  // If the tensor represents a map: the key of each column.
};

using DatumList = std::vector<Datum>;

// Consumes work budget for `step_count` unrolled steps, so that an infinite loop exceeds the limit.
void ConsumeUnrollBudget(Context& context, int64_t step_count);

}  // namespace oi::ops
