// The symbols of one lowering of a model, and the record of how it uses the batch.
//
// The IR scores one document. A value that would also depend on the other documents of a batch, or
// on their number, has no expression there, so it becomes a placeholder node. The importer rejects
// the model if a placeholder reaches an output.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "operations/sizes/size.h"

namespace oi::ops {

class Context;

// Why a value cannot be computed for one document alone.
struct BatchDependence {
  enum class Kind : uint8_t { kOtherDocuments, kBatchSize };

  Kind kind = Kind::kOtherDocuments;
  OriginId origin = kNoOrigin;
};

class SymbolTable {
 public:
  // Large enough for any batch, and below the constants that exporters use for "to the end".
  static constexpr int64_t kMaxBatchSize = int64_t{1} << 29;

  explicit SymbolTable(Context& context);
  SymbolTable(const SymbolTable&) = delete;
  SymbolTable& operator=(const SymbolTable&) = delete;

  Graph& graph() const;
  const Symbol& batch_size() const { return symbols_[0]; }
  const Symbol& document_index() const { return symbols_[1]; }

  // Returns the size that the scalar `value` contains. Equal expressions give identical sizes.
  Size InternSize(const Expr& value, const std::string& name = "");

  // Returns the size `count` of the selection by `mask`. It is symbolic even if it is constant.
  Size InternCount(const Expr& count, NodeId mask, bool is_interleaved);

  // Throws if `size` counts elements of an interleaved list, whose documents are not contiguous.
  void RejectInterleaved(const Size& size);

  // Returns a new symbol for the index of a document in a sorted batch.
  const Symbol& AddSortedIndex();

  // Returns op(operands) as a new symbol.
  Size DeriveSize(ScalarOp op, const SizeList& operands, CellType cell = CellType::kDouble);

  // Returns the scalar expression that computes `size` when scoring.
  Expr BuildRuntimeValue(const Size& size);

  // The number of elements that storage for an axis of this size needs.
  // Throws if `size` is unbounded or depends on the batch.
  int64_t ComputeCapacity(const Size& size);

  // Whether `monomial` is the batch size times a count that differs between documents, such as the
  // number of non-zero elements. It then stands for the sum of that count over the batch.
  bool IsSumOverDocuments(const Monomial& monomial) const;

  // See RequireEqualSizes.
  bool RequireEqual(const Size& a, const Size& b);

  // Throws the error for a lowering that needs `size` as a plain integer.
  [[noreturn]] void ThrowNotStatic(const Size& size);

  // Throws the error for a dependence of the current node on the batch.
  [[noreturn]] void ThrowBatchDependence(BatchDependence::Kind kind);

  // Returns a dependence of the current node, and a placeholder for a value that has it.
  BatchDependence MakeDependence(BatchDependence::Kind kind) const;
  Expr MakePlaceholder(const BatchDependence& dependence, CellType cell, const Shape& shape,
                       const ValueRange& range);

  // Returns the dependence of a placeholder that `node` reads, if there is one.
  std::optional<BatchDependence> FindBatchDependence(NodeId node);

  // Records that the current node was lowered for batches of at least 2 documents. The importer
  // then lowers the model for a batch of 1 as well, and requires the same outputs.
  void SplitOnBatchSize();
  const std::optional<OriginId>& batch_size_split() const { return batch_size_split_; }

  // True in the body of a loop whose iteration number is the document index. A value without a
  // batch axis then belongs to the document of that iteration.
  bool in_batch_loop() const { return in_batch_loop_; }
  void set_in_batch_loop(bool value) { in_batch_loop_ = value; }

 private:
  Symbol& AddRuntimeSymbol(const Expr& value, const std::string& name);
  Expr BuildSymbolValue(const Symbol& symbol);
  void RejectBatchDependence(const Size& size);

  Context& context_;
  std::deque<Symbol> symbols_;
  std::map<NodeId, Size> sizes_by_node_;
  std::map<std::pair<NodeId, bool>, Size> counts_by_mask_;
  std::vector<BatchDependence> placeholders_;
  std::vector<int> reached_placeholders_;  // By node: an index into `placeholders_`, or -1.
  std::optional<OriginId> batch_size_split_;
  bool in_batch_loop_ = false;
};

}  // namespace oi::ops
