#include "importer/graph_lowering.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/builder.h"
#include "importer/scheduler.h"
#include "importer/wide_inputs.h"

namespace oi {
namespace {

using State = Scope::Slot::State;

// Thrown from a lowering whose subgraph failed. The diagnostics are already recorded.
struct SubgraphFailed {};

// In a function, an attribute may refer to an attribute of the call. It is omitted if the call does
// not have that attribute.
Scope::Attributes ResolveAttributes(const OnnxNode& node, const Scope& scope) {
  Scope::Attributes attributes;
  attributes.reserve(node.attributes.size());
  for (const OnnxAttribute& attribute : node.attributes) {
    if (attribute.ref_attr_name.empty()) {
      attributes.push_back({attribute.name, &attribute});
      continue;
    }
    if (scope.call_attributes == nullptr) {
      ThrowInvalidInput("the attribute {} refers to a function attribute outside any function",
                        Quoted(attribute.name));
    }
    const auto argument = std::ranges::find(*scope.call_attributes, attribute.ref_attr_name,
                                            &Scope::Attributes::value_type::name);
    if (argument != scope.call_attributes->end())
      attributes.push_back({attribute.name, argument->value});
  }
  return attributes;
}

std::vector<NodeId> GetStorageNodes(const ops::DatumList& data) {
  std::vector<NodeId> nodes;
  for (const ops::Datum& datum : data) {
    for (const ops::Value& value : datum.values) nodes.push_back(value.storage().id());
  }
  return nodes;
}

}  // namespace

GraphLowering::GraphLowering(NodeResolver& resolver, Graph& graph, Fix batch_fix)
    : resolver_(resolver),
      graph_(graph),
      main_scope_(resolver.model().graph, resolver.GetGraphIndex(resolver.model().graph)),
      current_scope_(&main_scope_),
      context_(graph, *this, std::move(batch_fix)) {}

const ops::Datum* GraphLowering::LowerValue(Scope& scope, std::string_view name) {
  ScheduleProducers(scope, name, [&](const OnnxNode& node) { VisitNode(scope, node); });
  return ReadValue(scope, name);
}

const ops::Datum* GraphLowering::ReadValue(Scope& scope, std::string_view name) {
  static const ops::Datum kAbsent;
  if (name.empty()) return &kAbsent;
  Scope* owner = &scope;
  while (owner != nullptr && owner->index.FindValueId(name) < 0) owner = owner->parent;
  if (owner == nullptr) ThrowInvalidInput("undefined value {}", Quoted(name));

  const int value_id = owner->index.FindValueId(name);
  Scope::Slot& slot = owner->slots[value_id];
  const int initializer = owner->index.sources()[value_id].initializer;
  if (slot.state == State::kPending && initializer >= 0) {
    const ops::Value value =
        ops::Value::FromTensor(context_, owner->graph.initializers[initializer]);
    graph_.SetNameIfEmpty(value.storage().id(), std::string(name));
    slot = {State::kLowered, value};
  }
  if (slot.error != nullptr) diagnostics_.AddError(*slot.error);
  return slot.state == State::kLowered ? &slot.datum : nullptr;
}

void GraphLowering::VisitNode(Scope& scope, const OnnxNode& node) {
  NodeResolver::ResolvedNode& resolved = resolver_.Resolve(node, scope.function);
  const OriginId outer_origin = graph_.origin_tracker().current();
  const absl::Cleanup restore = [&] { graph_.origin_tracker().set_current(outer_origin); };
  graph_.origin_tracker().set_current(resolved.origin);

  std::optional<ops::DatumList> results;
  try {
    ops::DatumList inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) {
      if (const ops::Datum* input = ReadValue(scope, name)) inputs.push_back(*input);
    }
    if (inputs.size() == node.inputs.size() && !resolved.error) {
      results = LowerNode(scope, node, resolved, std::move(inputs));
    } else {
      ReportUnsupported(node, scope.function);
    }
  } catch (const Error& error) {
    diagnostics_.AddError(resolver_.AddNodeContext(resolved, error));
  } catch (const SubgraphFailed&) {
    results.reset();
  }

  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Scope::Slot* slot = scope.FindSlot(node.outputs[i]);
    if (slot == nullptr) continue;
    *slot = results ? Scope::Slot{State::kLowered, std::move((*results)[i])}
                    : Scope::Slot{State::kFailed};
    if (slot->datum.kind == ops::Datum::Kind::kTensor)
      graph_.SetNameIfEmpty(slot->datum.tensor().storage().id(), node.outputs[i]);
  }
}

ops::DatumList GraphLowering::LowerNode(Scope& scope, const OnnxNode& node,
                                        NodeResolver::ResolvedNode& resolved,
                                        ops::DatumList inputs) {
  graph_.limits().Check(&Limits::nodes, ++lowered_node_count_);
  ops::DatumList results;
  if (resolved.function != nullptr) {
    results = InlineFunction(*resolved.function, ResolveAttributes(node, scope), inputs);
  } else {
    // In a function, the node's attributes can differ between calls, so its memo is not reused.
    std::shared_ptr<const void> call_memo;
    ops::IntermediateOperation operation(context_, node, resolved.opset, std::move(inputs),
                                         ResolveAttributes(node, scope),
                                         scope.function != nullptr ? call_memo : resolved.memo);
    try {
      const std::optional<ops::Value> exact = TryLowerWideNode(scope, node, operation);
      results = exact ? ops::DatumList{*exact} : resolved.op->Lower(operation);
    } catch (SingleDocumentRequired& required) {
      if (required.operands.empty()) required.operands = GetStorageNodes(operation.AllInputs());
      throw;
    }
    operation.RejectUnreadInputsAndAttributes();
  }
  for (size_t i = results.size(); i < node.outputs.size(); ++i) {
    if (!node.outputs[i].empty()) {
      ThrowInvalidInput("the operator has no output {} ({})", i, Quoted(node.outputs[i]));
    }
  }
  for (const ops::Datum& result : results) {
    if (result.kind == ops::Datum::Kind::kTensor)
      graph_.limits().Check(&Limits::rank, result.tensor().rank());
  }
  return results;
}

ops::DatumList GraphLowering::InlineFunction(const OnnxFunction& function,
                                             Scope::Attributes call_attributes,
                                             const ops::DatumList& inputs) {
  if (std::ranges::contains(graph_stack_, &function.body)) {
    ThrowInvalidInput("the function calls itself recursively");
  }
  for (const OnnxAttribute& default_attribute : function.defaults)
    call_attributes.push_back({default_attribute.name, &default_attribute});
  Scope scope(function.body, resolver_.GetGraphIndex(function.body));
  scope.function = &function;
  scope.call_attributes = &call_attributes;
  // Omitted trailing inputs are absent values.
  ops::DatumList padded_inputs = inputs;
  padded_inputs.resize(std::max(inputs.size(), function.body.inputs.size()));
  return LowerScope(scope, padded_inputs, context_.guard());
}

ops::DatumList GraphLowering::InlineSubgraph(const OnnxGraph& graph, const ops::DatumList& inputs,
                                             const std::optional<Expr>& condition) {
  Scope& parent = *current_scope_;
  const GraphIndex& index = resolver_.GetGraphIndex(graph);
  RequireCaptures(parent, index.captures());

  Scope scope(graph, index);
  scope.parent = &parent;
  scope.function = parent.function;
  scope.call_attributes = parent.call_attributes;
  std::optional<Expr> guard = context_.guard();
  if (condition) {
    const Expr scalar_condition = Reshape(*condition, {});
    guard = guard ? Apply(ScalarOp::kAnd, CellType::kFloat, {*guard, scalar_condition})
                  : scalar_condition;
  }
  return LowerScope(scope, inputs, std::move(guard));
}

const ops::Datum* GraphLowering::FindCapturedValue(const OnnxGraph& graph,
                                                   const std::string& name) {
  const GraphIndex& index = resolver_.GetGraphIndex(graph);
  if (!std::ranges::contains(index.captures(), name)) return nullptr;
  RequireCaptures(*current_scope_, index.captures());
  return ReadValue(*current_scope_, name);
}

ops::DatumList GraphLowering::LowerScope(Scope& scope, const ops::DatumList& inputs,
                                         std::optional<Expr> guard) {
  const OnnxGraph& graph = scope.graph;
  graph_.limits().Check(&Limits::graph_nesting, std::ssize(graph_stack_) + 1);
  graph_.limits().Check(&Limits::nodes, ++lowered_node_count_);
  graph_.budget().Consume(std::ssize(scope.slots));

  graph_stack_.push_back(&graph);
  Scope* const outer_scope = std::exchange(current_scope_, &scope);
  std::optional<Expr> outer_guard = context_.ExchangeGuard(std::move(guard));
  const absl::Cleanup restore = [&] {
    context_.ExchangeGuard(std::move(outer_guard));
    current_scope_ = outer_scope;
    graph_stack_.pop_back();
  };

  for (size_t i = 0; i < std::max(inputs.size(), graph.inputs.size()); ++i) {
    const int value_id =
        i < graph.inputs.size() ? scope.index.FindValueId(graph.inputs[i].name) : -1;
    if (i >= graph.inputs.size() ||
        (i >= inputs.size() && value_id >= 0 && scope.index.sources()[value_id].initializer < 0)) {
      ThrowInvalidInput("graph {} expects {} inputs, got {}", Quoted(graph.name),
                        graph.inputs.size(), inputs.size());
    }
    if (value_id >= 0 && i < inputs.size()) scope.slots[value_id] = {State::kLowered, inputs[i]};
  }
  ops::DatumList results;
  for (const OnnxValueInfo& output : graph.outputs) {
    if (const ops::Datum* result = LowerValue(scope, output.name)) results.push_back(*result);
  }
  if (results.size() != graph.outputs.size()) throw SubgraphFailed{};
  return results;
}

// For a node that cannot be lowered, reports every unsupported operator in the node itself, its
// subgraphs and the functions that they call.
void GraphLowering::ReportUnsupported(const OnnxNode& node, const OnnxFunction* function) {
  std::vector<std::pair<const OnnxNode*, const OnnxFunction*>> worklist = {{&node, function}};
  const auto enqueue_nodes = [&](const OnnxGraph& graph, const OnnxFunction* enclosing_function) {
    if (!scanned_graphs_.insert(&graph).second) return;
    for (const OnnxNode& inner : graph.nodes) worklist.emplace_back(&inner, enclosing_function);
  };
  for (size_t next = 0; next < worklist.size(); ++next) {
    const auto [current, enclosing_function] = worklist[next];
    const NodeResolver::ResolvedNode& resolved = resolver_.Resolve(*current, enclosing_function);
    if (resolved.error) diagnostics_.AddError(resolver_.AddNodeContext(resolved, *resolved.error));
    if (resolved.function != nullptr) enqueue_nodes(resolved.function->body, resolved.function);
    for (const OnnxAttribute& attribute : current->attributes) {
      for (const auto& graph : attribute.graphs) enqueue_nodes(*graph, enclosing_function);
    }
  }
}

}  // namespace oi
