#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "config/codegen/expression_emitter.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;

// Java cannot peek with a negative or NaN index, so those are mapped to the out-of-bounds `size`.
CodeFragment EmitGuardedIndex(CodeFragment index, const ValueRange& range, double size,
                              bool from_end) {
  if (range.IsWithin(0, 0x1p30)) return index;
  const CodeFragment cell = print::Argument(0);
  const CodeFragment end = print::Number(size);
  const auto compare = [&](ScalarOp op, double bound) {
    return print::Apply(op, {cell, print::Number(bound)});
  };
  const CodeFragment if_negative =
      from_end ? print::If(compare(kGreaterEqual, -size), print::Apply(kAdd, {cell, end}), end)
               : end;
  const CodeFragment body =
      print::If(compare(kGreater, -1), print::Apply(kMin, {cell, end}), if_negative);
  if (size >= 0x1p24 && !index.is_scalar())
    index = print::Cast(std::move(index), CellType::kDouble);
  return print::Lambda({std::move(index)}, body);
}

class GatherEmitter {
 public:
  GatherEmitter(ExpressionEmitter& emitter, const GatherOp& op)
      : emitter_(emitter),
        node_(emitter.node()),
        table_axes_(node_.operands[0].axes),
        dimensions_(emitter.GetDimensions()),
        op_(op) {
    // A constant table is stored so that the result of one lookup is contiguous.
    DimensionNames names;
    for (size_t dimension = 0; dimension < table_axes_.size(); ++dimension) {
      const bool indexed = table_axes_[dimension] == Operand::kIndexed;
      names.push_back(indexed ? absl::StrCat("c", dimension)
                              : emitter.loop_names()[table_axes_[dimension]]);
      if (indexed) AddIndex(dimension);
    }
    table_ = emitter.ReadAsFeature(node_.operands[0].node, std::move(names));
    for (int axis = 0; axis < node_.rank(); ++axis) {
      const auto has_axis = [&](const IndexOperand& x) {
        return std::ranges::contains(x.use.axes, axis);
      };
      if (std::ranges::any_of(indexes_, has_axis)) lookup_axes_.push_back(axis);
    }
    std::ranges::sort(lookup_axes_, {}, [&](int axis) { return dimensions_[axis].name; });
  }

  CodeFragment Emit() {
    std::vector<std::optional<int64_t>> position(node_.rank());
    if (node_.rank() == 0) return EmitCellRead(emitter_, table_, EmitAddress(position, false));
    int64_t lookup_count = 1;
    for (const int axis : lookup_axes_) lookup_count *= node_.shape[axis];
    const TensorType type(table_.term.type.cell(), dimensions_);
    // Java scans the entire table for each slice.
    if (lookup_count <= kMaxUnrolledLookups && !emitter_.builder().for_model_file()) {
      if (lookup_count == 1 || node_.size() / lookup_count >= kMinCellsPerSlice)
        return EmitSlices(position, 0);
      if (node_.size() <= kMaxUnrolledLookups) {
        std::vector<CodeFragment> cells;
        ForEachCell(dimensions_, [&](const std::vector<int64_t>& index) {
          cells.push_back(EmitPeek(table_, EmitAddress({index.begin(), index.end()}, false)));
        });
        return print::Literal(type, std::move(cells));
      }
    }
    return print::Generate(type, EmitPeek(table_, EmitAddress(position, true)));
  }

 private:
  struct IndexOperand {
    Operand use;
    size_t dimension;  // The indexed dimension of the table.
    std::optional<EmittedValue> value;
  };

  void AddIndex(size_t dimension) {
    indexes_.push_back({node_.operands[indexes_.size() + 1], dimension});
  }

  double GetDimensionSize(const IndexOperand& index) const {
    return static_cast<double>(emitter_.graph()[node_.operands[0].node].shape[index.dimension]);
  }

  // Returns the guarded indexes as a feature, unless they are a scalar that is read once.
  const EmittedValue& GetIndexValue(IndexOperand& index) {
    if (index.value) return *index.value;
    const NodeId id = index.use.node;
    const ValueRange& range = emitter_.graph()[id].range;
    if (range.IsWithin(0, 0x1p30)) return *(index.value = emitter_.ReadAsFeature(id));
    CodeFragment term = EmitGuardedIndex(emitter_.ReadValue(index.use), range,
                                         GetDimensionSize(index), op_.from_end);
    const bool read_once = lookup_axes_.empty() && !emitter_.builder().for_model_file();
    term = emitter_.HoistIfInvariant(id, std::move(term));
    if (!read_once || term.brace_depth > 1)
      term = emitter_.WrapInFunction(std::move(term), "index");
    return *(index.value = EmittedValue{std::move(term), emitter_.GetOperandNames(index.use)});
  }

  // Returns the table address for the result cell at `position`. An axis without a position becomes
  // a generate index if `in_generate` is set, and otherwise remains a dimension of the slice.
  std::vector<std::optional<CodeFragment>> EmitAddress(
      const std::vector<std::optional<int64_t>>& position, bool in_generate) {
    const auto emit_axis_index = [&](int axis) -> std::optional<CodeFragment> {
      if (position[axis]) return print::Number(static_cast<double>(*position[axis]));
      return in_generate ? std::optional(print::Index(dimensions_[axis].name)) : std::nullopt;
    };
    std::vector<std::optional<CodeFragment>> address;
    for (const int axis : table_axes_) {
      address.push_back(axis == Operand::kIndexed ? std::nullopt : emit_axis_index(axis));
    }
    for (IndexOperand& index : indexes_) {
      const auto* constant = emitter_.graph()[index.use.node].As<ConstantOp>();
      if (constant != nullptr && (!in_generate || index.use.axes.empty())) {
        address[index.dimension] = EmitConstantIndex(index, constant->value, position);
        continue;
      }
      std::vector<std::optional<CodeFragment>> index_address;
      for (const int axis : index.use.axes) index_address.push_back(emit_axis_index(axis));
      address[index.dimension] = EmitPeek(GetIndexValue(index), std::move(index_address));
    }
    return address;
  }

  CodeFragment EmitConstantIndex(const IndexOperand& index, const Array& cells,
                                 const std::vector<std::optional<int64_t>>& position) const {
    int64_t offset = 0;
    for (size_t i = 0; i < index.use.axes.size(); ++i) {
      offset += *position[index.use.axes[i]] * cells.strides()[i];
    }
    const double size = GetDimensionSize(index);
    double value = std::trunc(cells.LoadCell(offset));
    if (op_.from_end && value < 0) value += size;
    return print::Number(value >= 0 && value < size ? value : size);
  }

  // Emits and concatenates the slices at all positions along the lookup axes from `level` onward.
  CodeFragment EmitSlices(std::vector<std::optional<int64_t>>& position, size_t level) {
    if (level == lookup_axes_.size()) {
      DimensionNames from;
      DimensionNames to;
      for (size_t dimension = 0; dimension < table_axes_.size(); ++dimension) {
        const int axis = table_axes_[dimension];
        if (axis == Operand::kIndexed || position[axis]) continue;
        from.push_back(table_.names[dimension]);
        to.push_back(dimensions_[axis].name);
      }
      return print::Rename(EmitPeek(table_, EmitAddress(position, false)), from, to);
    }
    const int axis = lookup_axes_[level];
    std::vector<CodeFragment> parts;
    for (int64_t i = 0; i < node_.shape[axis]; ++i) {
      position[axis] = i;
      parts.push_back(EmitSlices(position, level + 1));
    }
    return EmitBalancedConcat(emitter_, std::move(parts), dimensions_[axis].name);
  }

  ExpressionEmitter& emitter_;
  const Node& node_;
  const Axes& table_axes_;
  std::vector<Dimension> dimensions_;
  GatherOp op_;
  EmittedValue table_;
  std::vector<IndexOperand> indexes_;
  Axes lookup_axes_;  // The axes along which an index varies, outermost first.
};

}  // namespace

CodeFragment EmitGather(ExpressionEmitter& emitter, const GatherOp& op) {
  return GatherEmitter(emitter, op).Emit();
}

}  // namespace oi::codegen
