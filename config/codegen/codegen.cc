#include "config/codegen.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/error.h"
#include "config/codegen/forest_form.h"
#include "config/codegen/port_emitter.h"
#include "config/codegen/top_k_chunking.h"

namespace oi {
namespace codegen {
namespace {

// Leaves a margin for the profile's own expression, and for the dependencies of bound features.
constexpr int kTargetFeatureDepth = kMaxFeatureDepth - 8;

// Emits the current node of `emitter` and stores its value.
struct NodeEmitter {
  ExpressionEmitter& emitter;
  PortEmitter& port_emitter;

  void operator()(const InputOp& op) const { emitter.StoreValue(port_emitter.EmitInput(op)); }
  void operator()(const ConstantOp&) const {}  // Emitted by each user, in that user's layout.
  void operator()(const ElementwiseOp&) const { StoreResult(EmitElementwise(emitter)); }
  void operator()(const ReduceOp& op) const { StoreResult(EmitReduce(emitter, op)); }
  void operator()(const ContractOp&) const { StoreResult(EmitContraction(emitter)); }
  void operator()(const StridedViewOp& op) const { StoreResult(EmitStridedView(emitter, op)); }
  void operator()(const GatherOp& op) const { StoreResult(EmitGather(emitter, op)); }
  void operator()(const ConcatOp& op) const { StoreResult(EmitConcat(emitter, op)); }
  void operator()(const SortRankOp& op) const { StoreResult(EmitSortRank(emitter, op)); }
  void operator()(const ForestOp& op) const { StoreResult(EmitForest(emitter, *op.forest)); }

  // The dimensions of `result` are named after the node's loop axes.
  void StoreResult(CodeFragment result) const {
    const DimensionNames& names = emitter.loop_names();
    emitter.StoreValue({std::move(result), {names.begin(), names.begin() + emitter.node().rank()}});
  }
};

CodegenResult EmitWithInlining(const Program& program, Dialect dialect,
                               const CodegenOptions& options, const UseAnalysis& analysis,
                               const DimensionNaming& naming, size_t max_inlined_bytes) {
  ModuleBuilder builder(program, dialect, options);
  ExpressionEmitter emitter(program, analysis, naming, builder, max_inlined_bytes);
  PortEmitter port_emitter(program, emitter);
  for (const NodeId id : analysis.order) {
    const Node& node = program.graph[id];
    if (analysis.node_info[id].is_fused) continue;
    emitter.SetCurrentNode(id);
    try {
      std::visit(NodeEmitter{emitter, port_emitter}, node.op);
    } catch (const Error& error) {
      if (node.origin == kNoOrigin) throw;
      throw error.AddContext(MakeNodeContext(program, node.origin));
    }
  }
  port_emitter.EmitOutputsAndChecks();
  return {std::move(builder.module()), port_emitter.feature_depth()};
}

}  // namespace
}  // namespace codegen

CodegenResult EmitModuleWithDepth(const Program& source, Dialect dialect,
                                  const CodegenOptions& options) {
  CheckAllCellCounts(source);
  // Chunking renumbers the nodes, to which `mapped_nodes` refers.
  const std::optional<Program> chunked =
      options.mapped_nodes.empty() ? codegen::ChunkTopKSelections(source) : std::nullopt;
  const Program& program = chunked ? *chunked : source;
  const bool include_checks = dialect != Dialect::kModel;
  const codegen::UseAnalysis analysis = codegen::AnalyzeUses(program, include_checks);
  const codegen::DimensionNaming naming(program, analysis.order);

  // Inlining cheap shared values at their uses may bring an excessive depth under the limit. It
  // removes only a fraction of the depth, so much deeper modules are not retried.
  CodegenResult result = codegen::EmitWithInlining(program, dialect, options, analysis, naming, 0);
  const int depth = result.feature_depth;
  if (depth > codegen::kTargetFeatureDepth && depth < 4 * kMaxFeatureDepth) {
    for (const size_t max_inlined_bytes : {256, 512, 1024, 2048}) {
      CodegenResult inlined =
          codegen::EmitWithInlining(program, dialect, options, analysis, naming, max_inlined_bytes);
      if (inlined.feature_depth > codegen::kTargetFeatureDepth) continue;
      result = std::move(inlined);
      break;
    }
  }
  result.module.origins = program.origins;
  const auto is_string = [](const auto& item) { return item.port.element == ElementType::kString; };
  if (std::ranges::any_of(program.outputs, is_string) ||
      std::ranges::any_of(program.inputs, is_string)) {
    for (const auto& [hash, text] : program.strings) result.module.strings.push_back(text);
  }
  return result;
}

ExpressionModule EmitModule(const Program& program, Dialect dialect) {
  return EmitModuleWithDepth(program, dialect).module;
}

bool ShouldUseFastForest(const Program& program) {
  return std::ranges::any_of(program.graph.FindReachable(program.GetRoots()), [&](NodeId id) {
    const Node& node = program.graph[id];
    return node.As<ForestOp>() != nullptr &&
           codegen::SelectForestForm(program.graph, node, Dialect::kProfile).uses_float_trees;
  });
}

}  // namespace oi
