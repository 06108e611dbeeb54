#include "expression/node.h"

#include <cstring>
#include <string_view>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "base/strings.h"

namespace oi {
namespace {

// Constants up to this size are compared by value, larger ones by buffer address and strides.
constexpr int64_t kMaxCellsComparedByValue = 256;

size_t HashConstant(const Array& value) {
  if (value.size() > kMaxCellsComparedByValue)
    return absl::HashOf(value.GetAddress(), value.strides());
  const auto hash_bytes = [](const Array& cells) {
    return absl::HashOf(std::string_view(static_cast<const char*>(cells.data()),
                                         cells.size() * GetCellBytes(cells.cell())));
  };
  return hash_bytes(value.Decode().ToContiguous());
}

// Hashes the parameters of an op, with one overload for each node kind.
struct OpHasher {
  size_t operator()(const InputOp& op) const { return absl::HashOf(op.index); }
  size_t operator()(const ConstantOp& op) const { return HashConstant(op.value); }
  size_t operator()(const ElementwiseOp& op) const { return absl::HashOf(op.op); }
  size_t operator()(const ReduceOp& op) const { return absl::HashOf(op.aggregator); }
  size_t operator()(const ContractOp&) const { return 0; }
  size_t operator()(const StridedViewOp& op) const { return absl::HashOf(op.offset, op.strides); }
  size_t operator()(const GatherOp& op) const { return absl::HashOf(op.from_end); }
  size_t operator()(const ConcatOp& op) const { return absl::HashOf(op.axis, op.sizes); }
  size_t operator()(const SortRankOp& op) const { return absl::HashOf(op.axis, op.descending); }
  size_t operator()(const ForestOp& op) const { return absl::HashOf(op.forest.get()); }
};

// Formats an op, with one overload for each node kind.
struct OpFormatter {
  std::string operator()(const InputOp& op) const { return absl::StrCat("input ", op.index); }
  std::string operator()(const ConstantOp& op) const {
    return op.value.shape().empty() ? DoubleToString(op.value.LoadCell(0)) : "constant";
  }
  std::string operator()(const ElementwiseOp& op) const { return GetScalarOpInfo(op.op).name; }
  std::string operator()(const ReduceOp& op) const {
    return absl::StrCat("reduce ", GetAggregatorName(op.aggregator));
  }
  std::string operator()(const ContractOp&) const { return "contract"; }
  std::string operator()(const StridedViewOp& op) const {
    return absl::StrCat("strided_view ", op.offset, "+", ToString(op.strides));
  }
  std::string operator()(const GatherOp& op) const {
    return op.from_end ? "gather from_end" : "gather";
  }
  std::string operator()(const ConcatOp& op) const {
    return absl::StrCat("concat ", op.axis, " ", ToString(op.sizes));
  }
  std::string operator()(const SortRankOp& op) const {
    return absl::StrCat("sort_rank ", op.axis, op.descending ? " descending" : "");
  }
  std::string operator()(const ForestOp& op) const {
    if (op.forest == nullptr) return "forest";
    return absl::StrCat("forest trees=", op.forest->trees.size(),
                        " splits=", op.forest->splits.size());
  }
};

}  // namespace

bool ConstantOp::operator==(const ConstantOp& other) const {
  if (value.cell() != other.value.cell() || value.shape() != other.value.shape()) return false;
  if (value.GetAddress() == other.value.GetAddress() && value.strides() == other.value.strides())
    return true;
  if (value.size() > kMaxCellsComparedByValue) return false;
  return std::memcmp(value.Decode().ToContiguous().data(),
                     other.value.Decode().ToContiguous().data(),
                     value.size() * GetCellBytes(value.cell())) == 0;
}

Shape Node::GetLoopShape() const {
  Shape loop_shape = shape;
  loop_shape.insert(loop_shape.end(), reduced.begin(), reduced.end());
  return loop_shape;
}

Strides ComputeLoopStrides(const Operand& operand, const Strides& strides, size_t loop_rank) {
  Strides result(loop_rank);
  for (size_t dimension = 0; dimension < operand.axes.size(); ++dimension) {
    const int axis = operand.axes[dimension];
    if (axis != Operand::kIndexed) result[axis] = strides[dimension];
  }
  return result;
}

size_t HashNode(const Node& node) {
  size_t hash =
      absl::HashOf(node.op.index(), std::visit(OpHasher(), node.op), node.cell, node.shape);
  for (const Operand& operand : node.operands) {
    hash = absl::HashOf(hash, operand.node, operand.axes);
  }
  return hash;
}

bool AreEquivalent(const Node& a, const Node& b) {
  return a.cell == b.cell && a.shape == b.shape && a.reduced == b.reduced &&
         a.operands == b.operands && a.op == b.op;
}

std::string FormatOp(const Node& node) { return std::visit(OpFormatter(), node.op); }

}  // namespace oi
