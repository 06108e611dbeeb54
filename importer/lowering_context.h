#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "expression/program.h"
#include "operations/context.h"
#include "operations/derived/derived_inputs.h"
#include "operations/values/value.h"

namespace oi {

// Thrown by RequireSingleDocument. It is not an Error, so it ends the whole lowering.
struct SingleDocumentRequired {
  std::vector<NodeId> operands;  // Of the ONNX node that requires it.
};

// The part of ops::Context that needs the ONNX scopes.
class SubgraphInliner {
 public:
  virtual ~SubgraphInliner() = default;
  virtual ops::DatumList InlineSubgraph(const OnnxGraph& graph, const ops::DatumList& inputs,
                                        const std::optional<Expr>& condition) = 0;
  virtual const ops::Datum* FindCapturedValue(const OnnxGraph& graph, const std::string& name) = 0;
};

// Implements the interface that operator lowerings call, and collects the run-time checks and the
// strings that they add to the program.
class LoweringContext final : public ops::Context {
 public:
  // `batch_fix` has the settings that would give the batch a fixed size.
  LoweringContext(Graph& graph, SubgraphInliner& inliner, Fix batch_fix)
      : graph_(graph), inliner_(inliner), batch_fix_(std::move(batch_fix)), symbols_(*this) {}

  Graph& graph() override { return graph_; }
  ops::SymbolTable& symbols() override { return symbols_; }
  ops::DerivedInputs* derived_inputs() override {
    return derived_inputs_ ? &*derived_inputs_ : nullptr;
  }
  void Require(const Expr& value, const RangeAssertion& bounds) override;
  [[noreturn]] void ThrowNotConstant(const Expr& value) override;
  ops::DatumList InlineSubgraph(const OnnxGraph& graph, const ops::DatumList& inputs,
                                const std::optional<Expr>& condition) override {
    return inliner_.InlineSubgraph(graph, inputs, condition);
  }
  const ops::Datum* FindCapturedValue(const OnnxGraph& graph, const std::string& name) override {
    return inliner_.FindCapturedValue(graph, name);
  }
  double InternString(const std::string& text) override;
  Error MakeBatchDependenceError(ops::BatchDependence::Kind kind) const override;
  [[noreturn]] void RequireSingleDocument() override;

  // `inputs` are all inputs of the program so far.
  ops::DerivedInputs& EnableDerivedInputs(std::vector<Program::Input> inputs) {
    return derived_inputs_.emplace(*this, std::move(inputs));
  }

  // Declares that the input `node` contains a run-time size.
  void AddSizeInput(NodeId node) { size_inputs_.insert(node); }

  // Returns an error if `value`, which determines a shape, reads an input other than a size.
  std::optional<Error> CheckDataIndependence(const Expr& value);

  // The run-time condition under which the current node executes, or nullopt if it always does.
  // A check that Require() adds passes whenever the guard is false.
  const std::optional<Expr>& guard() const { return guard_; }

  // Sets the guard, and returns the previous one.
  std::optional<Expr> ExchangeGuard(std::optional<Expr> guard) {
    return std::exchange(guard_, std::move(guard));
  }

  std::vector<Program::Check>& checks() { return checks_; }
  std::map<double, std::string>& strings() { return strings_; }

  // The names of the inputs for which CheckDataIndependence() returned an error.
  const std::set<std::string>& shape_inputs() const { return shape_inputs_; }

 private:
  Graph& graph_;
  SubgraphInliner& inliner_;
  Fix batch_fix_;
  ops::SymbolTable symbols_;
  std::optional<ops::DerivedInputs> derived_inputs_;
  std::set<NodeId> size_inputs_;
  std::optional<Expr> guard_;
  std::vector<Program::Check> checks_;
  std::map<double, std::string> strings_;
  std::set<std::string> shape_inputs_;
};

}  // namespace oi
