#include "config/codegen/input_usage.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <variant>

#include "base/error.h"
#include "base/strings.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;

// An order comparison with a larger constant tests for overflow, rather than for an id.
constexpr double kMaxComparedId = 0x1p31 - 2;
constexpr double kMaxId = 0x1p53;

// The type represents every integer from 0 to the result.
double GetMaxExactId(CellType cell) {
  switch (cell) {
    case CellType::kInt8:
      return 127;
    case CellType::kBFloat16:
      return 256;
    case CellType::kFloat:
      return 0x1p24;
    case CellType::kDouble:
      break;
  }
  return kMaxId;
}

// Each operator returns whether its node still contains ids that derive from the input.
class UsageTracer {
 public:
  UsageTracer(const Graph& graph, const Program::Input& input)
      : graph_(graph), input_(input), is_derived_(graph.size()) {}

  InputUsage Trace() && {
    is_derived_[input_.node] = true;
    for (NodeId id = input_.node + 1; id < graph_.size(); ++id) {
      node_ = &graph_[id];
      max_operand_id_ = 0;
      for (const Operand& operand : node_->operands) {
        if (IsDerived(operand))
          max_operand_id_ = std::max(max_operand_id_, GetMaxExactId(graph_[operand.node].cell));
      }
      if (max_operand_id_ > 0) is_derived_[id] = std::visit(*this, node_->op);
    }
    std::ranges::sort(usage_.keys);
    usage_.keys.erase(std::ranges::unique(usage_.keys).begin(), usage_.keys.end());
    return std::move(usage_);
  }

  bool operator()(const InputOp&) const { return false; }
  bool operator()(const ConstantOp&) const { return false; }
  bool operator()(const ReduceOp& op) const { return IsMinOrMax(op.aggregator); }
  bool operator()(const ContractOp&) const { return false; }
  bool operator()(const StridedViewOp&) const { return true; }
  bool operator()(const ConcatOp&) const { return true; }
  bool operator()(const SortRankOp&) const { return false; }

  bool operator()(const GatherOp&) {
    const Operand& table = node_->operands[0];
    auto index = node_->operands.begin();
    for (size_t dimension = 0; dimension < table.axes.size(); ++dimension) {
      if (table.axes[dimension] != Operand::kIndexed || !IsDerived(*++index)) continue;
      RequireId(static_cast<double>(graph_[table.node].shape[dimension] - 1));
    }
    return IsDerived(table);
  }

  bool operator()(const ForestOp& op) {
    for (const std::vector<double>& set : op.forest->sets) {
      for (const double member : set) AddKey(member);
    }
    return false;
  }

  bool operator()(const ElementwiseOp& elementwise) {
    const Operand& first = node_->operands.front();
    const Operand& last = node_->operands.back();
    const Operand& other = IsDerived(first) ? last : first;
    const bool is_integer = !IsFloating(input_.port.element);
    switch (elementwise.op) {
      case kEqual:
      case kNotEqual:
        if (first != last) VisitComparedConstants(other, [&](double key) { AddKey(key); });
        return false;
      case kLess:
      case kLessEqual:
      case kGreater:
      case kGreaterEqual:
        if (!is_integer) return false;
        VisitComparedConstants(other, [&](double bound) {
          if (std::fabs(bound) <= kMaxComparedId) RequireId(bound);
        });
        return false;
      case kMod:
        // A hash bucket depends on the last digit of any id.
        if (is_integer && IsDerived(first)) RequireId(kMaxId);
        return IsDerived(first);
      case kSelect:
        return IsDerived(node_->operands[1]) || IsDerived(last);
      case kMul:
      case kDiv:
        // Scaling a real number quantizes it, and a mask is not limited by the sums that it
        // selects.
        return is_integer && graph_[other.node].range.integral &&
               graph_[other.node].As<ContractOp>() == nullptr;
      case kAdd:
      case kSub:
        return IsDerived(other) || graph_[other.node].range.integral;
      case kAbs:
      case kCast:
      case kCeil:
      case kFloor:
      case kMax:
      case kMin:
      case kNeg:
      case kRelu:
      case kRound:
        return true;
      default:
        return false;
    }
  }

 private:
  bool IsDerived(const Operand& operand) const { return is_derived_[operand.node]; }

  void RequireId(double id) {
    usage_.max_id = std::max(usage_.max_id, std::min(std::fabs(id), max_operand_id_));
  }

  void AddKey(double key) {
    if (std::isnan(key)) return;
    usage_.keys.push_back(key);
    if (key == std::trunc(key) && std::fabs(key) < kMaxId) RequireId(key);
  }

  // Calls `visit` for each cell of the constants that may be copied unchanged to `operand`.
  template <typename Visitor>
  void VisitComparedConstants(const Operand& operand, Visitor visit) {
    std::vector<NodeId> worklist = {operand.node};
    std::set<NodeId> visited;
    while (!worklist.empty()) {
      const NodeId id = worklist.back();
      worklist.pop_back();
      if (!visited.insert(id).second) continue;
      const Node& node = graph_[id];
      if (const auto* constant = node.As<ConstantOp>()) {
        std::ranges::for_each(constant->value.ToDoubles(), visit);
      } else if (node.As<InputOp>() != nullptr) {
        usage_.is_compared_with_input = true;
      } else if (node.As<ConcatOp>() != nullptr || node.Is(kSelect)) {
        for (size_t i = node.Is(kSelect) ? 1 : 0; i < node.operands.size(); ++i)
          worklist.push_back(node.operands[i].node);
      } else if (node.As<GatherOp>() != nullptr || node.As<StridedViewOp>() != nullptr ||
                 node.Is(kCast)) {
        worklist.push_back(node.operands[0].node);
      }
    }
  }

  const Graph& graph_;
  const Program::Input& input_;
  std::vector<bool> is_derived_;  // Indexed by NodeId.
  const Node* node_ = nullptr;
  double max_operand_id_ = 0;  // The model itself rounds larger ids before they reach `node_`.
  InputUsage usage_;
};

}  // namespace

InputUsage AnalyzeInputUsage(const Graph& graph, const Program::Input& input) {
  return input.node == kNoNode ? InputUsage() : UsageTracer(graph, input).Trace();
}

void CheckIdRange(const Graph& graph, const Program::Input& input, const std::string& feature,
                  CellType cell) {
  const ElementType element = input.port.element;
  if (input.node == kNoNode || PromoteCellTypes(cell, GetComputeCellType(element)) == cell) return;
  if (element == ElementType::kString) {
    throw MakeError(ErrorCode::kInvalidOption,
                    "{} has {} cells, which cannot represent the hash of a string", feature,
                    ToString(cell))
        .AddFix({"use double cells"})
        .AddContext(ContextKind::kInput, input.port.name);
  }
  const double max_id =
      std::min(AnalyzeInputUsage(graph, input).max_id, GetElementInfo(element).highest);
  if (max_id <= GetMaxExactId(cell)) return;
  throw MakeError(ErrorCode::kInvalidOption,
                  "the model distinguishes integers up to {}, but {} has {} cells, which are exact "
                  "only up to {}",
                  DoubleToString(max_id), feature, ToString(cell),
                  DoubleToString(GetMaxExactId(cell)))
      .AddFix({max_id <= GetMaxExactId(CellType::kFloat) ? "use float cells" : "use double cells"})
      .AddContext(ContextKind::kInput, input.port.name);
}

}  // namespace oi::codegen
