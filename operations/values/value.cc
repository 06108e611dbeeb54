#include "operations/values/value.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "expression/builder.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {

Value Value::FromTensor(Context& context, const OnnxTensor& tensor) {
  if (!tensor.error_message.empty())
    ThrowInvalidInput("tensor {}: {}", Quoted(tensor.name), tensor.error_message);
  for (const std::string& text : tensor.strings) context.InternString(text);
  context.graph().budget().CreditWeights(tensor.cells.size());
  return {context, Constant(context.graph(), tensor.cells), tensor.element};
}

Value Value::FromNumbers(Context& context, ElementType type, const Shape& shape,
                         std::span<const double> values) {
  return {context,
          Constant(context.graph(), Array::FromValues(GetComputeCellType(type), shape, values)),
          type};
}

int Value::NormalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    ThrowInvalidInput("axis {} is out of range for a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

SizeList Value::shape() const {
  if (has_static_shape()) return storage_.shape();
  SizeList sizes;
  for (const AxisLayout& axis : *layout_) sizes.push_back(axis.size());
  return sizes;
}

Size Value::size() const {
  return has_static_shape() ? Size(storage_.size()) : CountElements(shape());
}

Size Value::size(int64_t axis) const {
  const int index = NormalizeAxis(axis);
  return has_static_shape() ? Size(storage_.size(index)) : (*layout_)[index].size();
}

Expr Value::expr() const {
  if (!has_static_shape()) shape().ToShape();
  return ResolveTerms(*this).storage();
}

ValueRange Value::range() const {
  return terms_ == nullptr ? storage_.range() : InferSymbolicRange(*this);
}

std::optional<double> Value::MatchScalarConstant() const {
  return terms_ == nullptr ? storage_.MatchScalarConstant() : std::nullopt;
}

Value Value::WithType(ElementType type) const {
  Value result = *this;
  result.type_ = type;
  return result;
}

TensorLayout Value::layout() const {
  return has_static_shape() ? MakeTensorLayout(storage_.shape()) : *layout_;
}

AxisLayout Value::axis_layout(int64_t axis) const {
  const int index = NormalizeAxis(axis);
  return has_static_shape() ? AxisLayout(storage_.size(index)) : (*layout_)[index];
}

Value Value::WithStorage(Expr storage) const {
  Value result = WithExpr(std::move(storage));
  result.layout_ = layout_;
  return result;
}

Value Value::WithStorage(Expr storage, TensorLayout layout) const {
  Value result = WithExpr(std::move(storage));
  if (!std::ranges::all_of(layout, &AxisLayout::is_static)) {
    result.layout_ = std::make_shared<const TensorLayout>(std::move(layout));
  }
  return result;
}

Value Value::WithTerms(SymbolicTerms terms) const {
  Value result = *this;
  result.terms_ = terms.empty() ? nullptr : std::make_shared<const SymbolicTerms>(std::move(terms));
  return result;
}

Value Value::MakeScalar(double number) const {
  return WithExpr(Number(storage_.graph(), RoundToCell(cell(), number)));
}

Value Value::MakeIntVector(const SizeList& numbers) const {
  return MakeSizeTensor(*context_, {std::ssize(numbers)}, numbers);
}

Array Value::KnownArray() const {
  if (terms_ != nullptr) ToSizes().ToShape();
  const Expr cells = expr();
  if (cells.stage() != Stage::kConstant) {
    if (const auto dependence = symbols().FindBatchDependence(cells.id())) {
      symbols().ThrowBatchDependence(dependence->kind);
    }
    context_->ThrowNotConstant(cells);
  }
  Array array = EvaluateConstant(cells);
  // The caller copies the cells into a list, and usually derives a second list from it.
  context_->graph().budget().Consume(2 * WorkBudget::kWorkPerCell * cells.size());
  return array;
}

IntList Value::KnownInts() const {
  if (type_ == ElementType::kString)
    ThrowInvalidInput("a size or an axis must be an integer, got a string");
  const std::vector<double> numbers = KnownNumbers();
  for (const double number : numbers) {
    if (number != std::trunc(number)) {
      ThrowInvalidInput("a size or an axis must be an exactly representable integer, got {:g}",
                        number);
    }
  }
  IntList ints(numbers.size());
  EncodeElements(ElementType::kInt64, numbers, ints.data());
  return ints;
}

int64_t Value::KnownInt() const { return ToSize(); }

SizeList Value::ToSizes() const {
  if (is_constant() || !has_static_shape()) return KnownInts();
  return GetElementSizes(*this);
}

Size Value::ToSize() const {
  if (!RequireEqualSizes(size(), 1))
    ThrowInvalidInput("expected a tensor with exactly 1 element, got shape {}", ToString(shape()));
  return ToSizes()[0];
}

void Value::Require(double low, double high, const std::string& message) const {
  if (empty() || range().IsWithin(low, high)) return;
  const RangeAssertion bounds{low, high, message};
  const Value resolved = ResolveTerms(*this);
  if (!HasPadding(resolved)) return context_->Require(resolved.storage(), bounds);
  if (is_constant() &&
      !bounds.FindFirstViolation(EvaluateConstant(RemoveBroadcast(storage_)).ToDoubles())) {
    return;
  }
  const FactoredExpr cells = SplitFactors(resolved, MakeAxisRange(0, rank()));
  context_->Require(MaskPadding(cells, std::clamp(0.0, low, std::max(low, high))), bounds);
}

const Value& Value::ExpectType(ElementType type, const std::string& description) const {
  if (type_ != type)
    ThrowInvalidInput("{} must be {}, got {}", description, ToString(type), ToString(type_));
  return *this;
}

const Value& Value::ExpectRank(int rank, const std::string& description) const {
  if (this->rank() != rank)
    ThrowInvalidInput("{} must have rank {}, got shape {}", description, rank, ToString(shape()));
  return *this;
}

const Value& Value::ExpectShape(const SizeList& shape, const std::string& description) const {
  if (!std::ranges::equal(this->shape(), shape, RequireEqualSizes)) {
    ThrowInvalidInput("{} must have shape {}, got {}", description, ToString(shape),
                      ToString(this->shape()));
  }
  return *this;
}

Datum Datum::MakeSequence(std::vector<Value> items) {
  Datum datum;
  datum.kind = Kind::kSequence;
  datum.values = std::move(items);
  return datum;
}

Datum Datum::MakeBatchSequence(Value item) {
  Datum datum(std::move(item));
  datum.kind = Kind::kBatchSequence;
  return datum;
}

const Value& Datum::tensor() const {
  if (kind == Kind::kTokens) {
    ThrowUnsupported(
        "the number of tokens is unbounded, so only Flatten and TfIdfVectorizer can read them; "
        "tokenize the text outside the model");
  }
  if (kind != Kind::kTensor) {
    ThrowInvalidInput("expected a tensor, got {}",
                      kind == Kind::kNone ? "an empty optional" : "a sequence");
  }
  return values[0];
}

const std::vector<Value>& Datum::sequence() const {
  if (kind == Kind::kBatchSequence) {
    values[0].symbols().ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
  }
  if (kind != Kind::kSequence) {
    ThrowInvalidInput("expected a sequence, got {}",
                      kind == Kind::kTensor ? "a tensor" : "an empty optional");
  }
  return values;
}

void ConsumeUnrollBudget(Context& context, int64_t step_count) {
  constexpr int64_t kCellsPerStep = 4096;
  context.graph().budget().Consume(step_count * kCellsPerStep);
}

}  // namespace oi::ops
