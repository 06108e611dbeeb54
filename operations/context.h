// The interface through which lowerings call back into the importer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "expression/expr.h"
#include "expression/signature.h"
#include "operations/model.h"
#include "operations/sizes/symbol_table.h"

namespace oi::ops {

class DerivedInputs;
struct Datum;

class Context {
 public:
  virtual ~Context() = default;

  virtual Graph& graph() = 0;
  virtual SymbolTable& symbols() = 0;

  // Null if the program must be expressible as a ranking expression.
  virtual DerivedInputs* derived_inputs() = 0;

  // Asserts that every cell of `value` is within `bounds`. A constant is checked at import, and any
  // other value at scoring time. The assertion has no effect inside a branch that is not taken.
  virtual void Require(const Expr& value, const RangeAssertion& bounds) = 0;

  // Throws the error for a `value` that must be known at import, but depends on a model input.
  [[noreturn]] virtual void ThrowNotConstant(const Expr& value) = 0;

  // Lowers a subgraph of the current node and returns its outputs. `condition` is a scalar bool,
  // provided if it is decided only at scoring time whether the subgraph executes. If a value that
  // the subgraph captures is not lowered yet, this throws an exception that is not an Error, and
  // the importer later runs the calling lowering again.
  virtual std::vector<Datum> InlineSubgraph(
      const OnnxGraph& graph, const std::vector<Datum>& inputs,
      const std::optional<Expr>& condition = std::nullopt) = 0;

  // Returns the value `name` of an enclosing graph that `graph` reads, or null. Like
  // InlineSubgraph, it may run the calling lowering again.
  virtual const Datum* FindCapturedValue(const OnnxGraph& graph, const std::string& name) = 0;

  // Returns the hash of `text`, and records `text` so that string outputs can be decoded.
  virtual double InternString(const std::string& text) = 0;

  // Returns the error for a node that depends on the batch in the way that `kind` says.
  virtual Error MakeBatchDependenceError(BatchDependence::Kind kind) const = 0;

  // Reports that the current node is invalid for a batch of more than one document. The importer
  // then lowers the model again with a batch size of 1, its only valid meaning.
  [[noreturn]] virtual void RequireSingleDocument() = 0;
};

}  // namespace oi::ops
