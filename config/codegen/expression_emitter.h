// Emits the nodes of a program in topological order, and decides which become functions.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "config/codegen/dimension_naming.h"
#include "config/codegen/module_builder.h"
#include "config/codegen/use_analysis.h"

namespace oi::codegen {

// The expression of a node. Its cells equal the node's values exactly; its cell type may differ.
struct EmittedValue {
  CodeFragment term;
  // The name in `term` of each dimension of the node. Any other dimension of `term` has size 1.
  DimensionNames names;
};

// Dimensions that are merged into the dimension `name`, outermost first.
struct DimensionGroup {
  std::string name;
  Axes members;
};

// The state shared by the Emit functions of all node kinds.
class ExpressionEmitter {
 public:
  // A shared expression of at most `max_inlined_bytes` without a contraction is inlined at each
  // use, which reduces the feature depth.
  ExpressionEmitter(const Program& program, const UseAnalysis& analysis,
                    const DimensionNaming& naming, ModuleBuilder& builder,
                    size_t max_inlined_bytes);

  const Graph& graph() const { return program_.graph; }
  const UseAnalysis::NodeInfo& node_info(NodeId id) const { return analysis_.node_info[id]; }
  ModuleBuilder& builder() { return builder_; }
  bool minimizes_depth() const { return max_inlined_bytes_ > 0; }

  // The values of the operands of `id` must already be stored.
  void SetCurrentNode(NodeId id);
  NodeId id() const { return id_; }
  const Node& node() const { return graph()[id_]; }
  const DimensionNames& loop_names() const { return loop_names_; }
  std::vector<Dimension> GetDimensions() const;

  // Stores the value of the current node, wrapping it in a function if necessary.
  void StoreValue(EmittedValue value);

  // Returns node `id` with exactly the dimensions `names`, or a scalar if `names` is empty. A
  // tensor is cast to `cell`.
  CodeFragment ReadValue(NodeId id, const DimensionNames& names, std::optional<CellType> cell = {});

  // Returns an operand of the current node, with its dimensions named after the loop axes.
  CodeFragment ReadValue(const Operand& operand, std::optional<CellType> cell = {});
  DimensionNames GetOperandNames(const Operand& operand) const;

  // Returns the constant `id` as a tensor with one dimension per group.
  CodeFragment ReadConstant(NodeId id, std::vector<DimensionGroup> groups, CellType cell);

  // Constants have no stored value.
  const EmittedValue& stored_value(NodeId id) const { return values_[id]; }
  CellType GetCellType(NodeId id) const;

  // Returns node `id` as a feature, which can be referenced repeatedly and peeked into. A constant
  // gets the dimension names `names`, if provided.
  EmittedValue ReadAsFeature(NodeId id, DimensionNames names = {});

  // Returns a call of a new function named after the current node. A feature or number is returned
  // unchanged.
  CodeFragment WrapInFunction(CodeFragment term, const char* suffix);

  // Wraps `term`, which depends only on node `id`, in a function if `id` has an earlier stage than
  // the current node.
  CodeFragment HoistIfInvariant(NodeId id, CodeFragment term);

  // Wraps `term` in a function if further nesting would exceed Vespa's limit.
  CodeFragment LimitNesting(CodeFragment term);

  // Returns the base name for a function that computes node `id`.
  std::string GetNameHint(NodeId id) const;

 private:
  bool NeedsFunction(const CodeFragment& term) const;

  const Program& program_;
  const UseAnalysis& analysis_;
  const DimensionNaming& naming_;
  ModuleBuilder& builder_;
  size_t max_inlined_bytes_;

  NodeId id_ = kNoNode;
  DimensionNames loop_names_;
  std::vector<EmittedValue> values_;
  std::map<std::string, CodeFragment> hoisted_calls_;  // Keyed by the hoisted expression.
  std::map<std::tuple<NodeId, CellType, std::vector<Axes>, DimensionNames>, CodeFragment>
      constants_;
};

// One function per node kind. Each returns a term with the current node's dimension names or, for a
// single-cell node, a scalar or a single-cell tensor.
CodeFragment EmitElementwise(ExpressionEmitter& emitter);                     // elementwise.cc
CodeFragment EmitReduce(ExpressionEmitter& emitter, const ReduceOp& op);      // reductions.cc
CodeFragment EmitSortRank(ExpressionEmitter& emitter, const SortRankOp& op);  // reductions.cc
CodeFragment EmitContraction(ExpressionEmitter& emitter);                     // contraction.cc
CodeFragment EmitStridedView(ExpressionEmitter& emitter, const StridedViewOp& op);  // views.cc
CodeFragment EmitGather(ExpressionEmitter& emitter, const GatherOp& op);            // gather.cc
CodeFragment EmitConcat(ExpressionEmitter& emitter, const ConcatOp& op);            // concat.cc
CodeFragment EmitForest(ExpressionEmitter& emitter, const Forest& forest);          // forest.cc

// Concatenates `parts` along `dimension`.
CodeFragment EmitBalancedConcat(ExpressionEmitter& emitter, std::vector<CodeFragment> parts,
                                const std::string& dimension);

// Rounds `term` to `cell` if its cell type is wider. Only tensors can be rounded, so a scalar is
// wrapped in a single-cell tensor.
CodeFragment EmitRounding(CodeFragment term, CellType cell);

// Views (views.cc).

// Returns, for each axis of the shape `source`, the index of the cell at the row-major offset
// `op.offset + op.strides . i`, where i ranges over `dimensions`.
std::vector<CodeFragment> EmitSourceIndexes(const std::vector<Dimension>& dimensions,
                                            const StridedViewOp& op, const Shape& source);

// Slices the feature `source`: dimensions with an entry in `indexes` are fixed, and the rest
// remain.
CodeFragment EmitPeek(const EmittedValue& source, std::vector<std::optional<CodeFragment>> indexes);

// Reads one cell of the feature `source`, outside a generate.
CodeFragment EmitCellRead(ExpressionEmitter& emitter, const EmittedValue& source,
                          std::vector<std::optional<CodeFragment>> indexes);

// Cell i of `dimensions` is the cell of the feature `source` at `op.offset + op.strides . i`.
CodeFragment EmitViewGenerate(const EmittedValue& source, const std::vector<Dimension>& dimensions,
                              const StridedViewOp& op);

// Calls `visit(index)` for each cell of `dimensions`, in the cell order of a tensor literal. The
// components of `index` are in the order of `dimensions`.
template <typename Visitor>
void ForEachCell(const std::vector<Dimension>& dimensions, Visitor visit) {
  const TensorType type(CellType::kDouble, dimensions);
  const Strides strides = ComputeRowMajorStrides(type.shape());
  std::vector<int64_t> index(dimensions.size());
  for (int64_t cell = 0, count = CountCells(type.shape()); cell < count; ++cell) {
    for (size_t i = 0; i < index.size(); ++i) {
      index[i] = cell / strides[*type.Find(dimensions[i].name)] % dimensions[i].size;
    }
    visit(index);
  }
}

}  // namespace oi::codegen
