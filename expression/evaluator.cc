#include "expression/evaluator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "base/error.h"
#include "tensor/loop_nest.h"

namespace oi {
namespace {

constexpr int64_t kBlockSize = 256;

bool ContainsNan(std::span<const double> values) {
  return std::ranges::any_of(values, [](double x) { return std::isnan(x); });
}

double ComputeMedian(std::span<double> values) {
  if (ContainsNan(values)) return kNan;
  std::ranges::sort(values);
  const size_t middle = values.size() / 2;
  return values.size() % 2 == 1 ? values[middle] : (values[middle - 1] + values[middle]) / 2;
}

double Aggregate(Aggregator aggregator, std::span<double> values) {
  const auto fold = [&](double start, auto combine) {
    return std::accumulate(values.begin(), values.end(), start, combine);
  };
  switch (aggregator) {
    case Aggregator::kSum:
      return fold(0, std::plus());
    case Aggregator::kAvg:
      return fold(0, std::plus()) / static_cast<double>(values.size());
    case Aggregator::kProd:
      return fold(1, std::multiplies());
    case Aggregator::kMax:
      return fold(-kInfinity, [](double a, double b) { return std::max(a, b); });
    case Aggregator::kMin:
      return fold(kInfinity, [](double a, double b) { return std::min(a, b); });
    case Aggregator::kPropagatingMax:
    case Aggregator::kPropagatingMin:
      return ContainsNan(values) ? kNan : Aggregate(RemoveNanPropagation(aggregator), values);
    default:
      return ComputeMedian(values);
  }
}

// Computes the cells of one node, with one overload for each node kind.
class NodeEvaluator {
 public:
  NodeEvaluator(const Node& node, std::span<const Array> operands, void* cells)
      : node_(node),
        operands_(operands),
        output_(cells),
        output_strides_(ComputeRowMajorStrides(node.shape)) {
    for (size_t i = 0; i < operands.size(); ++i) {
      operand_strides_.push_back(ComputeLoopStrides(node.operands[i], operands[i].strides(),
                                                    node.rank() + node.reduced.size()));
    }
  }

  void operator()(const InputOp&) {
    ThrowError(ErrorCode::kInternal, "EvaluateNode cannot evaluate an InputOp");
  }

  void operator()(const ConstantOp& op) {
    CopyCells(op.value, node_.cell, output_, output_strides_);
  }

  void operator()(const ElementwiseOp& op) {
    std::vector<double> blocks(4 * std::min(kBlockSize, node_.size()));
    const auto block = [&](size_t i) { return &blocks[i * blocks.size() / 4]; };
    const std::array<const double*, 3> inputs = {block(0), block(1), block(2)};
    int64_t output_offset = 0;
    for (RowIterator row(node_.shape, operand_strides_); !row.done(); row.Next()) {
      for (int64_t start = 0; start < row.length(); start += kBlockSize) {
        const size_t count = std::min(kBlockSize, row.length() - start);
        for (size_t i = 0; i < operands_.size(); ++i) {
          LoadOperand(i, row.offset(i) + start * row.stride(i), row.stride(i), {block(i), count});
        }
        GetScalarOpInfo(op.op).apply(inputs.data(), {block(3), count});
        StoreCells(node_.cell, {block(3), count}, output_, output_offset, 1);
        output_offset += static_cast<int64_t>(count);
      }
    }
  }

  void operator()(const ReduceOp& op) {
    ReduceCells([&](auto& reduced_cells) { return Aggregate(op.aggregator, reduced_cells[0]); });
  }

  void operator()(const ContractOp&) {
    ReduceCells([](auto& reduced_cells) {
      return std::inner_product(reduced_cells[0].begin(), reduced_cells[0].end(),
                                reduced_cells[1].begin(), 0.0);
    });
  }

  void operator()(const StridedViewOp& op) {
    const Array view = operands_[0].ToContiguous().View(node_.shape, op.strides, op.offset);
    CopyCells(view, node_.cell, output_, output_strides_);
  }

  void operator()(const GatherOp& op) {
    const Array& table = operands_[0];
    int64_t output_offset = 0;
    ForEachCell(node_.shape, operand_strides_, [&](std::span<const int64_t> offsets) {
      int64_t offset = offsets[0];
      bool in_range = true;
      for (size_t dimension = 0, next = 1; in_range && next < operands_.size(); ++dimension) {
        if (node_.operands[0].axes[dimension] != Operand::kIndexed) continue;
        const auto size = static_cast<double>(table.shape()[dimension]);
        double index = std::trunc(operands_[next].LoadCell(offsets[next]));
        ++next;
        if (op.from_end && index < 0) index += size;
        in_range = index >= 0 && index < size;
        if (in_range) offset += static_cast<int64_t>(index) * table.strides()[dimension];
      }
      StoreOutput(output_offset++, in_range ? table.LoadCell(offset) : 0);
    });
  }

  void operator()(const ConcatOp& op) {
    Shape shape = node_.shape;
    int64_t start = 0;
    for (size_t i = 0; i < operands_.size(); start += op.sizes[i++]) {
      shape[op.axis] = op.sizes[i];
      CopyCells(operands_[i].View(shape, operand_strides_[i]), node_.cell, output_, output_strides_,
                start * output_strides_[op.axis]);
    }
  }

  void operator()(const SortRankOp& op) {
    Shape outer_shape = node_.shape;
    std::vector<double> keys(std::exchange(outer_shape[op.axis], 1));
    std::vector<int64_t> order(keys.size());
    const std::vector<Strides> buffers = {operand_strides_[0], output_strides_};
    ForEachCell(outer_shape, buffers, [&](std::span<const int64_t> offsets) {
      LoadOperand(0, offsets[0], operand_strides_[0][op.axis], keys);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
        if (op.descending) std::swap(a, b);
        return std::isnan(keys[b]) ? !std::isnan(keys[a]) : keys[a] < keys[b];
      });
      for (size_t position = 0; position < order.size(); ++position) {
        StoreOutput(offsets[1] + order[position] * output_strides_[op.axis],
                    static_cast<double>(position));
      }
    });
  }

  void operator()(const ForestOp& op) {
    const Axes& axes = node_.operands[0].axes;
    const size_t dimension = std::ranges::find(axes, Operand::kIndexed) - axes.begin();
    const bool has_feature_axis = dimension < axes.size();
    std::vector<double> features(has_feature_axis ? operands_[0].shape()[dimension] : 1);
    std::vector<double> targets(op.forest->target_count);
    Shape row_shape = node_.shape;
    if (targets.size() > 1) row_shape.back() = 1;
    const std::vector<Strides> buffers = {operand_strides_[0], output_strides_};
    ForEachCell(row_shape, buffers, [&](std::span<const int64_t> offsets) {
      LoadOperand(0, offsets[0], has_feature_axis ? operands_[0].strides()[dimension] : 0,
                  features);
      std::ranges::fill(targets, 0);
      op.forest->AddScores(features, targets);
      StoreCells(node_.cell, targets, output_, offsets[1], 1);
    });
  }

 private:
  void LoadOperand(size_t operand, int64_t offset, int64_t stride, std::span<double> values) const {
    operands_[operand].LoadCells(offset, stride, values);
  }

  void StoreOutput(int64_t offset, double value) {
    StoreCells(node_.cell, {&value, 1}, output_, offset, 1);
  }

  // For each cell of `shape` in row-major order, calls `visit` with its offset in each of
  // `buffers`.
  template <typename Visitor>
  static void ForEachCell(const Shape& shape, const std::vector<Strides>& buffers, Visitor visit) {
    std::vector<int64_t> offsets(buffers.size());
    for (RowIterator row(shape, buffers); !row.done(); row.Next()) {
      for (int64_t i = 0; i < row.length(); ++i) {
        for (size_t b = 0; b < offsets.size(); ++b) {
          offsets[b] = row.offset(b) + i * row.stride(b);
        }
        visit(offsets);
      }
    }
  }

  // Computes each output cell by calling `combine` on each operand's cells along the reduced axes.
  template <typename Combine>
  void ReduceCells(Combine combine) {
    std::vector<Strides> reduced_strides;
    for (const Strides& strides : operand_strides_) {
      reduced_strides.emplace_back(strides.begin() + node_.rank(), strides.end());
    }
    RowIterator row(node_.reduced, reduced_strides);
    std::vector reduced_cells(operands_.size(), std::vector<double>(CountCells(node_.reduced)));
    int64_t output_offset = 0;
    ForEachCell(node_.shape, operand_strides_, [&](std::span<const int64_t> offsets) {
      row.Restart();
      for (int64_t read_count = 0; !row.done(); row.Next(), read_count += row.length()) {
        for (size_t i = 0; i < reduced_cells.size(); ++i) {
          LoadOperand(i, offsets[i] + row.offset(i), row.stride(i),
                      std::span(reduced_cells[i]).subspan(read_count, row.length()));
        }
      }
      StoreOutput(output_offset++, combine(reduced_cells));
    });
  }

  const Node& node_;
  std::span<const Array> operands_;
  void* output_;
  Strides output_strides_;
  std::vector<Strides> operand_strides_;  // The strides of each operand along the loop axes.
};

}  // namespace

Array EvaluateNode(const Node& node, std::span<const Array> operands) {
  if (const auto* constant = node.As<ConstantOp>()) return constant->value;
  // A contraction reads each cell many times, so its operands are decoded first.
  if (node.As<ContractOp>() != nullptr && std::ranges::any_of(operands, &Array::quantized))
    return EvaluateNode(node, std::array{operands[0].Decode(), operands[1].Decode()});
  return Array::Build(node.cell, node.shape, [&](void* cells) {
    std::visit(NodeEvaluator(node, operands, cells), node.op);
  });
}

std::vector<Array> Evaluate(const Graph& graph, std::span<const NodeId> roots,
                            std::span<const Array> inputs) {
  // Fast path: constant folding mostly evaluates roots that are already ConstantOp nodes.
  const auto is_constant_node = [&](NodeId id) {
    return id != kNoNode && graph[id].As<ConstantOp>() != nullptr;
  };
  if (std::ranges::all_of(roots, is_constant_node)) {
    std::vector<Array> constants;
    constants.reserve(roots.size());
    for (const NodeId root : roots) constants.push_back(graph[root].As<ConstantOp>()->value);
    return constants;
  }

  const std::vector<NodeId> order = graph.FindReachable(roots);
  absl::flat_hash_map<NodeId, int64_t> use_counts;
  for (const NodeId root : roots) ++use_counts[root];
  for (const NodeId id : order) {
    for (const Operand& operand : graph[id].operands) ++use_counts[operand.node];
  }

  absl::flat_hash_map<NodeId, Array> values = {
      {kNoNode, Array::FromValues(CellType::kFloat, {0}, {})}};
  for (const NodeId id : order) {
    const Node& node = graph[id];
    if (const auto* input = node.As<InputOp>()) {
      if (input->index >= std::ssize(inputs)) {
        ThrowInvalidInput("missing value for input {}: got {} inputs", input->index, inputs.size());
      }
      values.emplace(id, inputs[input->index].ConvertTo(node.cell).Reshape(node.shape));
      continue;
    }
    std::vector<Array> operands;
    for (const Operand& operand : node.operands) {
      operands.push_back(values.at(operand.node));
      if (--use_counts[operand.node] == 0) values.erase(operand.node);
    }
    values.emplace(id, EvaluateNode(node, operands));
  }

  std::vector<Array> results;
  for (const NodeId root : roots) results.push_back(values.at(root));
  return results;
}

}  // namespace oi
