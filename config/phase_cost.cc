// Each estimate is a linear function of the counts in `Work`. The unit costs minimize the squared
// logarithmic error over the measured models, regularized toward the costs of single operations.
#include "config/phase_cost.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <variant>

#include "config/codegen/forest_form.h"
#include "expression/cost_model.h"

namespace oi {
namespace {

// Counts of work, or the nanoseconds for one unit of each.
struct Work {
  double calls = 0;  // Evaluations of the model.
  double nodes = 0;  // Of the optimized program.
  double onnx_nodes = 0;
  double multiply_adds = 0;
  double matrix_cells = 0;      // The operands of contractions.
  double arithmetic_cells = 0;  // Operators with a vectorized loop on a content node.
  double function_cells = 0;    // Other scalar functions, and comparisons.
  double transcendental_cells = 0;
  double reduced_cells = 0;
  double moved_cells = 0;
  double concat_pairs = 0;  // In Java, a concat takes time quadratic in its number of rows.
  double lookups = 0;
  double scanned_cells = 0;      // Java scans a whole table for each row that it looks up.
  double tree_tests = 0;         // On one path through each tree.
  double target_tree_tests = 0;  // The expressions repeat a tree for each of its targets.
  double compiled_tests = 0;     // Tests of doubles, outside the forest evaluators.
  double interpreted_tests = 0;
  double tree_splits = 0;  // In all trees.
};

constexpr Work kContentNodeNanoseconds = {.calls = 21,
                                          .nodes = 12,
                                          .multiply_adds = 0.0097,
                                          .matrix_cells = 0.019,
                                          .arithmetic_cells = 0.086,
                                          .function_cells = 1.3,
                                          .transcendental_cells = 4.2,
                                          .reduced_cells = 1.4,
                                          .moved_cells = 0.26,
                                          .lookups = 92,
                                          .target_tree_tests = 3.4,
                                          .compiled_tests = 6.3,
                                          .interpreted_tests = 32};
constexpr Work kJavaNanoseconds = {.calls = 2600,
                                   .nodes = 440,
                                   .multiply_adds = 28,
                                   .matrix_cells = 2.2,
                                   .arithmetic_cells = 16,
                                   .function_cells = 33,
                                   .transcendental_cells = 57,
                                   .reduced_cells = 64,
                                   .moved_cells = 110,
                                   .concat_pairs = 1400,
                                   .lookups = 940,
                                   .scanned_cells = 13,
                                   .target_tree_tests = 410,
                                   .compiled_tests = 410,
                                   .interpreted_tests = 410,
                                   .tree_splits = 40};
constexpr Work kOnnxRuntimeNanoseconds = {.calls = 1100,
                                          .onnx_nodes = 160,
                                          .multiply_adds = 0.0081,
                                          .matrix_cells = 0.022,
                                          .arithmetic_cells = 0.089,
                                          .function_cells = 0.12,
                                          .transcendental_cells = 1.4,
                                          .reduced_cells = 0.13,
                                          .moved_cells = 0.16,
                                          .lookups = 5.3,
                                          .tree_tests = 6.2};
// The container's conversion of the tensors, and the JNI call.
constexpr double kOnnxInJavaMicroseconds = 30;

double ComputeMicroseconds(const Work& work, const Work& nanoseconds) {
  double total = 0;
  for (const double Work::* unit :
       {&Work::calls, &Work::nodes, &Work::onnx_nodes, &Work::multiply_adds, &Work::matrix_cells,
        &Work::arithmetic_cells, &Work::function_cells, &Work::transcendental_cells,
        &Work::reduced_cells, &Work::moved_cells, &Work::concat_pairs, &Work::lookups,
        &Work::scanned_cells, &Work::tree_tests, &Work::target_tree_tests, &Work::compiled_tests,
        &Work::interpreted_tests, &Work::tree_splits}) {
    total += work.*unit * nanoseconds.*unit;
  }
  return total / 1000;
}

// Adds the work of `node`, with one overload for each node kind.
struct WorkCounter {
  void operator()(const InputOp&) const {}
  void operator()(const ConstantOp&) const {}
  void operator()(const ReduceOp&) const { work.reduced_cells += EstimateCost(node); }
  void operator()(const StridedViewOp&) const { work.moved_cells += GetCellCount(node); }

  void operator()(const ConcatOp& op) const {
    const double row_count = GetCellCount(node) / static_cast<double>(node.shape[op.axis]);
    work.moved_cells += GetCellCount(node);
    work.concat_pairs += row_count * row_count * static_cast<double>(op.sizes.size() - 1);
  }

  void operator()(const ElementwiseOp& elementwise) const {
    using enum ScalarOp;
    const ScalarOp op = elementwise.op;
    if (op == kAdd || op == kSub || op == kMul || op == kDiv || op == kNeg || op == kCast) {
      work.arithmetic_cells += GetCellCount(node);
    } else if ((op >= kExp && op <= kAtan) || op == kPow || op == kAtan2) {
      work.transcendental_cells += GetCellCount(node);
    } else {
      work.function_cells += GetCellCount(node);
    }
  }

  void operator()(const ContractOp&) const {
    work.multiply_adds += EstimateCost(node);
    for (const Operand& operand : node.operands)
      work.matrix_cells += GetCellCount(graph[operand.node]);
  }

  void operator()(const GatherOp&) const {
    double lookup_count = 1;
    for (size_t i = 1; i < node.operands.size(); ++i)
      lookup_count = std::max(lookup_count, GetCellCount(graph[node.operands[i].node]));
    work.lookups += lookup_count;
    work.moved_cells += GetCellCount(node);
    if (dialect == Dialect::kModel || !EmitsSlices(lookup_count, GetCellCount(node))) return;
    work.scanned_cells += lookup_count * GetCellCount(graph[node.operands[0].node]);
    work.concat_pairs += (lookup_count - 1) * std::pow(GetCellCount(node) / lookup_count, 2);
  }

  void operator()(const SortRankOp& op) const {
    work.function_cells += GetCellCount(node) * static_cast<double>(node.shape[op.axis]);
  }

  void operator()(const ForestOp& op) const {
    double targets_per_tree = 0;
    for (const Forest::Tree& tree : op.forest->trees)
      targets_per_tree += tree.target_count / static_cast<double>(op.forest->trees.size());
    work.tree_tests += EstimateCost(node);
    const codegen::ForestForm form = codegen::SelectForestForm(graph, node, dialect);
    const double repetitions = targets_per_tree * form.leaf_term_count;
    double& double_tests = form.is_interpreted ? work.interpreted_tests : work.compiled_tests;
    (form.uses_float_trees ? work.target_tree_tests : double_tests) +=
        EstimateCost(node) * repetitions;
    const double row_count = GetCellCount(node) / op.forest->target_count;
    for (const auto& [feature, thresholds] : form.ranked_thresholds)
      double_tests += row_count * (2 + std::log2(thresholds.size()));
    work.tree_splits += static_cast<double>(op.forest->splits.size()) * repetitions;
  }

  static double GetCellCount(const Node& value) { return static_cast<double>(value.size()); }

  // A single cell is a peek, and many lookups are a generate; neither scans the table.
  static bool EmitsSlices(double lookup_count, double cell_count) {
    return lookup_count <= kMaxUnrolledLookups && cell_count > 1 &&
           (lookup_count == 1 || cell_count >= lookup_count * kMinCellsPerSlice);
  }

  const Graph& graph;
  const Node& node;
  Dialect dialect;
  Work& work;
};

// Two significant digits: `0.72 us`, `34 ms`, `120 s`.
std::string FormatDuration(double microseconds) {
  const char* unit = microseconds < 995 ? "us" : microseconds < 995e3 ? "ms" : "s";
  const double value = microseconds / (microseconds < 995 ? 1 : microseconds < 995e3 ? 1e3 : 1e6);
  const double exponent = std::floor(std::log10(std::max(value, 0.1))) - 1;
  const double step = std::pow(10, exponent);
  return std::format("{:.{}f} {}", std::round(value / step) * step,
                     std::max(0, static_cast<int>(-exponent)), unit);
}

}  // namespace

PhaseCosts EstimatePhaseCosts(const Program& program, Dialect dialect) {
  Work query;
  Work document = {.calls = 1};
  Work total = {.calls = 1, .onnx_nodes = static_cast<double>(program.origins.size())};
  std::vector<NodeId> outputs;  // Vespa does not evaluate the checks.
  for (const Program::Output& output : program.outputs) outputs.push_back(output.node);
  for (const NodeId id : program.graph.FindReachable(outputs)) {
    const Node& node = program.graph[id];
    if (node.stage == Stage::kConstant || node.As<InputOp>() != nullptr) continue;
    for (Work* work : {node.stage == Stage::kQuery ? &query : &document, &total}) {
      ++work->nodes;
      std::visit(WorkCounter{program.graph, node, dialect, *work}, node.op);
    }
  }
  const double onnx = ComputeMicroseconds(total, kOnnxRuntimeNanoseconds);
  return {.content_node = {ComputeMicroseconds(document, kContentNodeNanoseconds), onnx},
          .content_node_query = ComputeMicroseconds(query, kContentNodeNanoseconds),
          .global_phase = {ComputeMicroseconds(total, kJavaNanoseconds),
                           onnx + kOnnxInJavaMicroseconds}};
}

bool IsFarSlowerThanOnnx(const PhaseCost& cost) {
  constexpr double kMaxSlowdown = 10;
  return cost.expressions > kMaxSlowdown * cost.onnx;
}

std::string FormatPhaseCost(const PhaseCost& cost) {
  return std::format("{}, against {} with onnx()", FormatDuration(cost.expressions),
                     FormatDuration(cost.onnx));
}

std::string FormatPhaseCosts(const PhaseCosts& costs) {
  std::string text = "\nEstimated CPU time for each document:\n\n    first-phase, second-phase  " +
                     FormatPhaseCost(costs.content_node);
  if (costs.content_node_query > 0)
    text += "; plus " + FormatDuration(costs.content_node_query) + " once for the query";
  return text + "\n    global-phase               " + FormatPhaseCost(costs.global_phase) + "\n";
}

}  // namespace oi
