#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "importer/diagnostic_list.h"
#include "importer/lowering_context.h"
#include "importer/node_resolver.h"
#include "importer/scope.h"

namespace oi {

// Lowers ONNX nodes into a Graph, in the order of scheduler.h, and inlines subgraphs and functions.
// It recurses only into those. The users of a failed node are skipped and lowering continues, so
// that one run reports every error.
class GraphLowering final : private SubgraphInliner {
 public:
  GraphLowering(NodeResolver& resolver, Graph& graph, Fix batch_fix);
  GraphLowering(const GraphLowering&) = delete;
  GraphLowering& operator=(const GraphLowering&) = delete;

  // Lowers the nodes of `scope` that the value `name` depends on, and returns the value. Returns
  // null if that fails; the cause is then in diagnostics().
  const ops::Datum* LowerValue(Scope& scope, std::string_view name);

  Scope& main_scope() { return main_scope_; }
  DiagnosticList& diagnostics() { return diagnostics_; }
  LoweringContext& context() { return context_; }

 private:
  // Looks up `name` in `scope` and its parents. Returns null if the value failed to lower.
  const ops::Datum* ReadValue(Scope& scope, std::string_view name);

  // Calls LowerNode, and stores the results or the failure in the slots of the node's outputs.
  void VisitNode(Scope& scope, const OnnxNode& node);
  ops::DatumList LowerNode(Scope& scope, const OnnxNode& node, NodeResolver::ResolvedNode& resolved,
                           ops::DatumList inputs);
  ops::DatumList InlineFunction(const OnnxFunction& function, Scope::Attributes call_attributes,
                                const ops::DatumList& inputs);
  ops::DatumList InlineSubgraph(const OnnxGraph& graph, const ops::DatumList& inputs,
                                const std::optional<Expr>& condition) override;
  const ops::Datum* FindCapturedValue(const OnnxGraph& graph, const std::string& name) override;

  // Binds `inputs` in the new `scope`, and lowers its outputs under `guard`.
  ops::DatumList LowerScope(Scope& scope, const ops::DatumList& inputs, std::optional<Expr> guard);
  void ReportUnsupported(const OnnxNode& node, const OnnxFunction* function);

  NodeResolver& resolver_;
  Graph& graph_;
  Scope main_scope_;
  Scope* current_scope_;
  std::vector<const OnnxGraph*> graph_stack_;  // The subgraphs and functions being inlined.
  std::set<const OnnxGraph*> scanned_graphs_;  // Those that ReportUnsupported has visited.
  int64_t lowered_node_count_ = 0;

  DiagnosticList diagnostics_;
  LoweringContext context_;
};

}  // namespace oi
