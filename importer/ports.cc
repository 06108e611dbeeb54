#include "importer/ports.h"

#include <algorithm>

#include "base/error.h"
#include "expression/builder.h"
#include "operations/batch_loop.h"
#include "operations/values/conversion.h"
#include "operations/values/elementwise.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi {
namespace {

Port MakeSizePort(std::string name) {
  return {.name = std::move(name), .element = ElementType::kInt64, .is_size = true};
}

}  // namespace

ops::Value InputBuilder::AddInput(const ResolvedInput& input, const Binding& binding,
                                  bool symbolic_batch) {
  Port port = input.port;
  Graph& graph = context_.graph();
  ops::SymbolTable& symbols = context_.symbols();
  const bool per_query = binding.IsPerQuery();
  const Expr storage =
      MakeInput(graph, static_cast<int>(inputs_.size()), GetComputeCellType(port.element),
                port.shape, per_query ? Stage::kQuery : Stage::kDocument, InferRange(port.element));
  graph.SetNameIfEmpty(storage.id(), port.name);

  ops::TensorLayout layout = ops::MakeTensorLayout(port.shape);
  for (size_t axis = 0; axis < layout.size() && !storage.empty(); ++axis) {
    const auto& [kind, name] = input.axes[axis];
    if (kind == InputAxis::Kind::kBatch && symbolic_batch) {
      layout[axis] = ops::AxisLayout(
          ops::Size(symbols.batch_size()),
          per_query ? ops::AxisFactor::Kind::kCopies : ops::AxisFactor::Kind::kDocuments);
    } else if (kind == InputAxis::Kind::kBounded) {
      const size_t index = GetSizeInput(name, port.shape[axis], per_query);
      layout[axis] = ops::AxisLayout(symbols.InternSize({graph, size_inputs_[index].node}, name));
      port.size_ports.resize(layout.size(), Port::kStaticSize);
      port.size_ports[axis] = static_cast<int>(input_count_ + index);
    }
  }
  inputs_.push_back({port, binding, storage.id()});
  return ops::Value(context_, storage, port.element).WithStorage(storage, std::move(layout));
}

size_t InputBuilder::GetSizeInput(const std::string& dimension, int64_t max_size, bool per_query) {
  const auto found = std::ranges::find_if(size_inputs_, [&](const Program::Input& input) {
    return input.port.name == dimension && input.binding.IsPerQuery() == per_query;
  });
  if (found != size_inputs_.end()) return found - size_inputs_.begin();
  const ValueRange range{1, static_cast<double>(max_size), true, false};
  const Expr size =
      MakeInput(context_.graph(), static_cast<int>(input_count_ + size_inputs_.size()),
                GetComputeCellType(ElementType::kInt64), {},
                per_query ? Stage::kQuery : Stage::kDocument, range);
  context_.graph().SetNameIfEmpty(size.id(), dimension);
  context_.AddSizeInput(size.id());
  size_inputs_.push_back(
      {MakeSizePort(dimension), {per_query ? "query(size)" : "attribute(size)"}, size.id()});
  return size_inputs_.size() - 1;
}

std::vector<Program::Input> InputBuilder::TakeInputs() && {
  inputs_.append_range(size_inputs_);
  return std::move(inputs_);
}

void OutputBuilder::AddOutput(const std::string& name, const ops::Datum& datum, OriginId producer) {
  if (datum.kind != ops::Datum::Kind::kTensor && datum.kind != ops::Datum::Kind::kTokens) {
    throw MakeError(ErrorCode::kUnsupported,
                    "expected a tensor, got a sequence or an empty optional")
        .AddFix("select a tensor with", {"outputs"});
  }
  if (const ops::DerivedInputs* derived = context_.derived_inputs();
      derived != nullptr && datum.tensor().type() == ElementType::kString &&
      derived->IsDerived(datum.tensor())) {
    throw MakeError(ErrorCode::kUnsupported, "a string that the model computes cannot be an output")
        .AddFix("select a numeric value with", {"outputs"});
  }
  OriginTracker& origin = context_.graph().origin_tracker();
  origin.set_current(producer);
  ops::Value result = ops::ResolveTerms(datum.tensor());
  if (std::ranges::any_of(result.layout(), &ops::AxisLayout::GetSortedIndex)) {
    result = ops::MakeBatchPlaceholder(result, result.range());
  }
  origin.set_current(kNoOrigin);
  Port port{.name = name,
            .element = result.type(),
            .batched = result.rank() > 0 && ops::IsBatchSize(result.size(0))};
  ops::Value value = ops::RemoveBatchFactors(ops::RequireExact(result));
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (value.size(axis).is_static()) continue;
    value = ops::CompactAxis(value, axis);
    port.size_ports.resize(value.rank(), Port::kStaticSize);
    port.size_ports[axis] = GetSizeOutput(value.size(axis));
  }
  port.shape = value.storage().shape();
  const NodeId node = Materialize(value.storage()).id();
  context_.graph().SetNameIfEmpty(node, name);
  outputs_.push_back({std::move(port), node, datum.labels});
}

int OutputBuilder::GetSizeOutput(const ops::Size& size) {
  for (const ops::Size::Term& term : size.terms()) {
    for (const ops::Symbol* symbol : term.monomial) {
      if (const std::optional<Error> error = context_.CheckDataIndependence(symbol->value)) {
        throw error->AddContext(MakeNodeContext(program_, symbol->origin));
      }
    }
  }
  const NodeId node = context_.symbols().BuildRuntimeValue(ops::MaxSize(size, 0)).id();
  auto found = std::ranges::find(size_outputs_, node, &Program::Output::node);
  if (found == size_outputs_.end()) {
    found = size_outputs_.insert(found, {MakeSizePort(ToString(size)), node});
  }
  return static_cast<int>(found - size_outputs_.begin());
}

std::vector<Program::Output> OutputBuilder::TakeOutputs() && {
  for (Program::Output& output : outputs_) {
    for (int& size_port : output.port.size_ports) {
      if (size_port != Port::kStaticSize) size_port += static_cast<int>(outputs_.size());
    }
  }
  outputs_.append_range(size_outputs_);
  return std::move(outputs_);
}

}  // namespace oi
