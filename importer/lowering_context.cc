#include "importer/lowering_context.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/builder.h"
#include "importer/batch_independence.h"
#include "tensor/vespa_strings.h"

namespace oi {

void LoweringContext::Require(const Expr& value, const RangeAssertion& bounds) {
  Expr cells(graph_, value.id());
  if (cells.stage() == Stage::kConstant) {
    const std::optional<double> violation =
        bounds.FindFirstViolation(EvaluateConstant(cells).ToDoubles());
    if (!violation) return;
    if (!guard_) ThrowError(ErrorCode::kCheckFailed, "{}", bounds.FormatViolation(*violation));
  }
  if (guard_) {
    const Expr valid_value = Number(graph_, std::max(bounds.low, std::min(bounds.high, 0.0)));
    cells = Apply(ScalarOp::kSelect, CellType::kDouble, {*guard_, cells, valid_value});
  }
  checks_.push_back({cells.id(), bounds, graph_.origin_tracker().current()});
}

std::optional<Error> LoweringContext::CheckDataIndependence(const Expr& value) {
  std::vector<std::string> names;
  Fix fix{"if those values are constant, provide them with"};
  for (const NodeId id : graph_.FindReachable(std::vector{value.id()})) {
    if (graph_[id].As<InputOp>() == nullptr || size_inputs_.contains(id)) continue;
    shape_inputs_.insert(graph_[id].name);
    names.push_back(Quoted(graph_[id].name));
    fix.settings.push_back({"constants", graph_[id].name});
  }
  if (names.empty()) return std::nullopt;
  return MakeError(ErrorCode::kUnsupported,
                   "a size, an axis or a count depends on the values of input {}, but a ranking "
                   "expression has static shapes",
                   absl::StrJoin(names, " and "))
      .AddFix(fix);
}

void LoweringContext::ThrowNotConstant(const Expr& value) {
  if (std::optional<Error> error = CheckDataIndependence(value)) throw *std::move(error);
  const std::vector<NodeId> nodes = graph_.FindReachable(std::vector{value.id()});
  const auto size = std::ranges::find_first_of(nodes, size_inputs_);
  const std::string name = size == nodes.end() ? "" : graph_[*size].name;
  throw MakeError(ErrorCode::kUnsupported, "the operator does not support the run-time size {}",
                  Quoted(name))
      .AddFix("fix the size with", {"dims", name});
}

double LoweringContext::InternString(const std::string& text) {
  return strings_.emplace(HashString(text), text).first->first;
}

Error LoweringContext::MakeBatchDependenceError(ops::BatchDependence::Kind kind) const {
  return MakeListwiseError(kind, batch_fix_);
}

void LoweringContext::RequireSingleDocument() {
  // Under a guard, larger batches are still valid whenever the guard is false.
  if (guard_) symbols_.ThrowBatchDependence(ops::BatchDependence::Kind::kBatchSize);
  throw SingleDocumentRequired{};
}

}  // namespace oi
