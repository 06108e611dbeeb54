#include "operations/sizes/symbol_table.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "expression/builder.h"
#include "operations/context.h"

namespace oi::ops {
namespace {

// A placeholder is an input node whose index is negative, so that it is no input of the program.
int GetPlaceholderIndex(int input_index) { return -1 - input_index; }

}  // namespace

SymbolTable::SymbolTable(Context& context) : context_(context) {
  symbols_.push_back({this, 0, Symbol::Kind::kBatchSize, "batch", {1, kMaxBatchSize, true, false}});
  symbols_.push_back(
      {this, 1, Symbol::Kind::kDocumentIndex, "document", {0, kMaxBatchSize - 1, true, false}});
}

Graph& SymbolTable::graph() const { return context_.graph(); }

Size SymbolTable::InternSize(const Expr& value, const std::string& name) {
  const ValueRange range = value.range();
  if (range.integral && range.low == range.high && range.IsWithin(-0x1p62, 0x1p62)) {
    return static_cast<int64_t>(range.low);
  }
  const auto [entry, is_new] = sizes_by_node_.try_emplace(value.id());
  if (is_new) entry->second = Size(AddRuntimeSymbol(value, name));
  return entry->second;
}

Symbol& SymbolTable::AddRuntimeSymbol(const Expr& value, const std::string& name) {
  return symbols_.emplace_back(this, static_cast<int>(symbols_.size()), Symbol::Kind::kRuntimeValue,
                               name, value.range(), Reshape(value, {}),
                               graph().origin_tracker().current());
}

Size SymbolTable::InternCount(const Expr& count, NodeId mask, bool is_interleaved) {
  if (!is_interleaved) {
    if (const Size size = InternSize(count); !size.is_static()) return size;
  }
  const auto [entry, is_new] = counts_by_mask_.try_emplace({mask, is_interleaved});
  if (is_new) {
    Symbol& symbol = AddRuntimeSymbol(count, "");
    symbol.is_interleaved = is_interleaved;
    entry->second = Size(symbol);
  }
  return entry->second;
}

void SymbolTable::RejectInterleaved(const Size& size) {
  for (const Size::Term& term : size.terms()) {
    if (std::ranges::any_of(term.monomial, &Symbol::is_interleaved)) {
      ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
    }
  }
}

const Symbol& SymbolTable::AddSortedIndex() {
  Symbol& symbol = symbols_.emplace_back(document_index());
  symbol.id = static_cast<int>(symbols_.size()) - 1;
  return symbol;
}

Size SymbolTable::DeriveSize(ScalarOp op, const SizeList& operands, CellType cell) {
  std::vector<Expr> values;
  for (const Size& operand : operands) values.push_back(BuildRuntimeValue(operand));
  return InternSize(Apply(op, cell, std::move(values)));
}

Expr SymbolTable::BuildSymbolValue(const Symbol& symbol) {
  if (symbol.kind == Symbol::Kind::kRuntimeValue) return symbol.value;
  return MakePlaceholder(MakeDependence(BatchDependence::Kind::kBatchSize), CellType::kDouble, {},
                         symbol.range);
}

Expr SymbolTable::BuildRuntimeValue(const Size& size) {
  Graph& graph = context_.graph();
  Expr sum = Number(graph, static_cast<double>(size.constant()));
  for (const auto& [monomial, coefficient] : size.terms()) {
    Expr product = Number(graph, static_cast<double>(coefficient));
    for (const Symbol* symbol : monomial) {
      product = Apply(ScalarOp::kMul, CellType::kDouble, {BuildSymbolValue(*symbol), product});
    }
    sum = sum.MatchScalarConstant() == 0 ? product
                                         : Apply(ScalarOp::kAdd, CellType::kDouble, {product, sum});
  }
  if (!size.is_static()) sizes_by_node_.try_emplace(sum.id(), size);
  return sum;
}

void SymbolTable::RejectBatchDependence(const Size& size) {
  for (const Size::Term& term : size.terms()) {
    for (const Symbol* symbol : term.monomial) {
      if (symbol->kind != Symbol::Kind::kRuntimeValue) {
        ThrowBatchDependence(BatchDependence::Kind::kBatchSize);
      }
      if (const auto dependence = FindBatchDependence(symbol->value.id())) {
        ThrowBatchDependence(dependence->kind);
      }
    }
  }
}

int64_t SymbolTable::ComputeCapacity(const Size& size) {
  RejectBatchDependence(size);
  const ValueRange range = InferRange(size);
  // A size that only an integer type bounds is unbounded in practice.
  if (!range.integral || range.high > static_cast<double>(context_.graph().limits().computed_cells))
    ThrowNotStatic(size);
  return static_cast<int64_t>(std::max(range.high, 0.0));
}

bool SymbolTable::IsSumOverDocuments(const Monomial& monomial) const {
  return HasSymbolOfKind(monomial, Symbol::Kind::kBatchSize) &&
         std::ranges::any_of(monomial, [](const Symbol* symbol) {
           return symbol->name.empty() && symbol->value.stage() == Stage::kDocument;
         });
}

bool SymbolTable::RequireEqual(const Size& a, const Size& b) {
  const auto excludes_zero = [](const ValueRange& range) {
    return range.low > 0 || range.high < 0;
  };
  if (excludes_zero(InferDifferenceRange(a, b))) return false;
  Size difference = a - b;
  if (const auto per_document = DivideExactly(difference, Size(batch_size()))) {
    difference = *per_document;
  }
  if (HasBatchSymbol(difference) && AreIdentical(Substitute(difference, batch_size(), 1), 0) &&
      excludes_zero(InferDifferenceRange(difference, 0, 2))) {
    context_.RequireSingleDocument();
  }
  RejectBatchDependence(difference);
  context_.Require(BuildRuntimeValue(difference),
                   {0, 0, "two axes must have the same size, but their difference is not zero"});
  return true;
}

void SymbolTable::ThrowNotStatic(const Size& size) {
  RejectBatchDependence(size);
  context_.ThrowNotConstant(BuildRuntimeValue(size));
  std::unreachable();  // GCC ignores [[noreturn]] on a virtual call.
}

void SymbolTable::ThrowBatchDependence(BatchDependence::Kind kind) {
  throw context_.MakeBatchDependenceError(kind);
}

BatchDependence SymbolTable::MakeDependence(BatchDependence::Kind kind) const {
  return {kind, context_.graph().origin_tracker().current()};
}

Expr SymbolTable::MakePlaceholder(const BatchDependence& dependence, CellType cell,
                                  const Shape& shape, const ValueRange& range) {
  placeholders_.push_back(dependence);
  return MakeInput(context_.graph(),
                   GetPlaceholderIndex(static_cast<int>(placeholders_.size()) - 1), cell, shape,
                   Stage::kDocument, range);
}

std::optional<BatchDependence> SymbolTable::FindBatchDependence(NodeId node) {
  if (placeholders_.empty() || node == kNoNode) return std::nullopt;
  const Graph& graph = context_.graph();
  for (auto id = static_cast<NodeId>(reached_placeholders_.size()); id <= node; ++id) {
    const auto* input = graph[id].As<InputOp>();
    int reached = input != nullptr && input->index < 0 ? GetPlaceholderIndex(input->index) : -1;
    for (const Operand& operand : graph[id].operands) {
      if (reached < 0) reached = reached_placeholders_[operand.node];
    }
    reached_placeholders_.push_back(reached);
  }
  const int reached = reached_placeholders_[node];
  return reached < 0 ? std::nullopt : std::optional(placeholders_[reached]);
}

void SymbolTable::SplitOnBatchSize() {
  if (!batch_size_split_) batch_size_split_ = context_.graph().origin_tracker().current();
}

}  // namespace oi::ops
