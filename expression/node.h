// The typed intermediate representation (IR) between ONNX, ranking expressions and the engine.
//
// A node is a loop nest. Its loop axes are the dimensions of its result, followed by its reduced
// axes. Dimensions are numbered, not named, and none has size 1. Each operand has an axis map from
// its dimensions to the loop axes of the consuming node, as in an einsum. Transposition and
// broadcasting therefore need no node, and the dimension solver assigns names later.
//
// A node reads its operands exactly, whatever their cell types, and rounds its result once, to its
// own cell type. So there is no widening cast, and a node may be float wherever float is exact.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "expression/forest.h"
#include "expression/scalar_op.h"
#include "expression/value_range.h"
#include "tensor/array.h"

namespace oi {

// Ids are in topological order: an operand has a lower id than its consumers.
using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

// An index into Program::origins.
using OriginId = int32_t;
inline constexpr OriginId kNoOrigin = -1;

// How often a value must be recomputed: never, once per query, or once per document.
enum class Stage : uint8_t { kConstant, kQuery, kDocument };

struct Operand {
  // In `axes`: the dimension maps to no loop axis, and the consumer's op defines how it is indexed.
  static constexpr int kIndexed = -1;

  NodeId node = kNoNode;
  Axes axes;  // The axis map: for each dimension of `node`, the consumer's loop axis.

  bool operator==(const Operand&) const = default;
};

struct InputOp {
  int index = 0;  // An index into Program::inputs.
  bool operator==(const InputOp&) const = default;
};

struct ConstantOp {
  Array value;
  bool operator==(const ConstantOp& other) const;
};

struct ElementwiseOp {
  ScalarOp op = ScalarOp::kCast;
  bool operator==(const ElementwiseOp&) const = default;
};

// Aggregates one operand, which has every loop axis, over the reduced axes, in unspecified order.
struct ReduceOp {
  Aggregator aggregator = Aggregator::kSum;
  bool operator==(const ReduceOp&) const = default;
};

// Sums the product of two operands over the reduced axes, in unspecified order. Both operands have
// every reduced axis.
struct ContractOp {
  bool operator==(const ContractOp&) const = default;
};

// The cell at index vector i is the operand's cell at the row-major offset
// `offset + dot(strides, i)`, which is always in bounds. This represents slices, reshapes, sliding
// windows, diagonals, and transposed or broadcast copies.
struct StridedViewOp {
  int64_t offset = 0;
  Strides strides;
  bool operator==(const StridedViewOp&) const = default;
};

// Reads the first operand (the table). The other operands provide the indexes of its kIndexed
// dimensions, in order. An index is truncated toward zero; an out-of-bounds or NaN index yields 0.
struct GatherOp {
  // Whether a negative index counts from the end. If so, all indexes are integers.
  bool from_end = false;
  bool operator==(const GatherOp&) const = default;
};

// Operand i fills the next `sizes[i]` indexes of `axis`. An operand is broadcast along the loop
// axes that it lacks.
struct ConcatOp {
  int axis = 0;
  IntList sizes;
  bool operator==(const ConcatOp&) const = default;
};

// The 0-based position of each cell in a stable sort along `axis`. NaN is the largest value.
struct SortRankOp {
  int axis = 0;
  bool descending = false;
  bool operator==(const SortRankOp&) const = default;
};

// Evaluates `forest` on rows of features. With several features, the operand's kIndexed dimension
// is the feature axis. With several targets, the result's last dimension is the target axis. Leaf
// values are summed in unspecified order.
struct ForestOp {
  std::shared_ptr<const Forest> forest;
  bool operator==(const ForestOp&) const = default;
};

// Code that must handle every kind uses std::visit with one overload per kind and no generic
// fallback, so that adding a kind here fails to compile until it is handled.
using Op = std::variant<InputOp, ConstantOp, ElementwiseOp, ReduceOp, ContractOp, StridedViewOp,
                        GatherOp, ConcatOp, SortRankOp, ForestOp>;

struct Node {
  Op op;
  CellType cell = CellType::kFloat;
  Shape shape;
  Shape reduced;  // The sizes of loop axes shape.size(), shape.size() + 1, ...
  std::vector<Operand> operands;

  // Inferred from the fields above.
  ValueRange range;
  Stage stage = Stage::kConstant;

  // Provenance.
  OriginId origin = kNoOrigin;
  // The ONNX value or function that the node computes, if any. It may not be a valid identifier.
  std::string name;

  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&op);
  }
  bool Is(ScalarOp scalar_op) const {
    const auto* elementwise = As<ElementwiseOp>();
    return elementwise != nullptr && elementwise->op == scalar_op;
  }
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return CountCells(shape); }
  Shape GetLoopShape() const;
};

// Returns the stride of each of `loop_rank` loop axes in an operand whose dimensions have
// `strides`.
Strides ComputeLoopStrides(const Operand& operand, const Strides& strides, size_t loop_rank);

// Hashes the fields that AreEquivalent compares.
size_t HashNode(const Node& node);

// Whether `a` and `b` apply the same op to the same operands. Ignores inferred fields and
// provenance.
bool AreEquivalent(const Node& a, const Node& b);

// Formats the node's op and its parameters, for tests and debugging: `reduce sum`.
std::string FormatOp(const Node& node);

}  // namespace oi
