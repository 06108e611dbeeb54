// How an axis of symbolic size is stored.
//
// An axis is a product of factors, outermost first, because a reshape can merge several axes into
// one. Each factor is stored at its capacity: a run-time size at its upper bound, with padding
// after the valid elements, and the batch at 1, since the IR scores one document.
#pragma once

#include <optional>
#include <vector>

#include "operations/sizes/size.h"

namespace oi::ops {

struct AxisFactor {
  enum class Kind : uint8_t {
    kStatic,
    kBounded,    // Its size is known when scoring.
    kDocuments,  // The batch, with different elements for each document.
    kCopies,     // The batch, with the same elements for each document, as in a query input.
  };

  bool is_batch() const { return kind == Kind::kDocuments || kind == Kind::kCopies; }

  Kind kind = Kind::kStatic;
  Size size;
  int64_t capacity = 1;

  // For kBounded: a vector that is 1 at the valid elements, or kNoNode if those are a prefix.
  NodeId mask = kNoNode;

  // For kDocuments: the symbol of a document's index along this factor, if the batch was sorted.
  const Symbol* sorted_index = nullptr;
};

// The factors of one axis. Adjacent static factors are merged, and an axis of size 1 has none.
class AxisLayout {
 public:
  AxisLayout() = default;

  // The layout whose valid elements are a prefix of the storage, with the batch outermost. Throws
  // if `size` cannot be the size of an axis.
  explicit AxisLayout(const Size& size, AxisFactor::Kind batch_kind = AxisFactor::Kind::kCopies);

  std::span<const AxisFactor> factors() const { return factors_; }
  Size size() const;
  int64_t capacity() const;

  bool is_unit() const { return factors_.empty(); }
  bool is_static() const;
  bool HasFactor(AxisFactor::Kind kind) const;
  bool HasBatchFactor() const;

  // Whether the valid elements are a prefix of the storage.
  bool IsCompact() const;

  // These add inner factors.
  void Append(const AxisFactor& factor);
  void Append(const AxisLayout& inner);

  void SetBatchKind(AxisFactor::Kind kind, const Symbol* sorted_index = nullptr);

  // AxisFactor::sorted_index of the batch factor.
  const Symbol* GetSortedIndex() const;

 private:
  SmallVector<AxisFactor> factors_;
};

// An axis split around its first batch factor.
struct BatchSplit {
  AxisLayout outer;
  AxisLayout batch;
  AxisLayout inner;
};
BatchSplit SplitAtBatchFactor(const AxisLayout& axis);

// Whether both have the same factors. kCopies equals kDocuments in any order.
bool HaveSameFactors(const AxisLayout& a, const AxisLayout& b);

// The layout of each axis of a tensor.
using TensorLayout = std::vector<AxisLayout>;

TensorLayout MakeTensorLayout(const SizeList& sizes);
Shape GetStorageShape(const TensorLayout& layout);

// The layout of one axis that contains all of `axes`.
AxisLayout MergeAxisLayouts(std::span<const AxisLayout> axes);

// Splits `axis` into axes of `sizes` without moving its elements, if its factors allow that.
std::optional<TensorLayout> SplitAxisLayout(const AxisLayout& axis, const SizeList& sizes);

}  // namespace oi::ops
