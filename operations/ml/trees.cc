// Tree ensembles. Each lowers to one node of the expression graph, regardless of its tree count.
#include <algorithm>
#include <map>
#include <memory>

#include "base/strings.h"
#include "expression/builder.h"
#include "operations/ml/common.h"
#include "operations/ml/ensemble.h"

namespace oi::ops {
namespace {

// Memoized between lowerings of one node. There is one forest for each feature cell type, because
// the input type may differ between calls of a function.
struct CachedEnsemble {
  Ensemble ensemble;
  mutable std::map<CellType, std::shared_ptr<const Forest>> forests;
};

int64_t ReadTargetCount(Node& node) {
  const int64_t target_count = node.Int("n_targets", 1);
  if (target_count < 1)
    ThrowInvalidInput("attribute \"n_targets\" must be positive, got {}", target_count);
  node.context().graph().limits().Check(&Limits::computed_cells, target_count);
  return target_count;
}

template <typename Enum>
Enum ReadEnumAttribute(Node& node, std::string_view name, Enum default_value, Enum last) {
  const int64_t number = node.Int(name, static_cast<int64_t>(default_value));
  if (number < 0 || number > static_cast<int64_t>(last)) {
    ThrowInvalidInput("attribute {} must be in [0, {}], got {}", Quoted(name),
                      static_cast<int>(last), number);
  }
  return static_cast<Enum>(number);
}

// Integer features are compared as floats.
Value ReadFeatures(Node& node) {
  const Value x = ReshapeToMatrix(node.Input(0));
  return IsFloating(x.type()) ? x : Convert(x, ElementType::kFloat);
}

// Returns the aggregated scores, [rows, target_count], in the type of `x`.
Value ComputeScores(const Value& x, const CachedEnsemble& trees, int64_t target_count,
                    AggregateFunction aggregate) {
  const int64_t tree_count = std::ssize(trees.ensemble.roots);
  std::shared_ptr<const Forest>& forest = trees.forests[x.cell()];
  if (forest == nullptr) {
    forest = std::make_shared<Forest>(
        BuildForest(trees.ensemble, target_count, aggregate, x.cell(), x.context().graph()));
  }
  if (tree_count == 0) return Broadcast(x.MakeScalar(0), {x.size(0), target_count});
  Value sums = TransformTrailingAxes(
      x, 1, [&](const Expr& rows) { return ScoreForest(x.cell(), forest, rows); });
  if (aggregate == AggregateFunction::kSum) return sums;
  if (aggregate == AggregateFunction::kAverage) return sums / static_cast<double>(tree_count);

  // A target for which no reached leaf has a weight scores 0.
  const Value per_tree = Reshape(sums, {x.size(0), tree_count, target_count});
  const Value extremum =
      Squeeze(aggregate == AggregateFunction::kMin ? Min(per_tree, 1) : Max(per_tree, 1), 1);
  return Where(extremum == (aggregate == AggregateFunction::kMin ? kInfinity : -kInfinity), 0,
               extremum);
}

// base_values has one value for each target, or one for all. `scores` may omit trailing targets.
Value AddBaseValues(Node& node, const Value& scores, int64_t target_count) {
  ListAttribute base = ReadList(node, {.floats = "base_values", .tensor = "base_values_as_tensor"});
  if (base.size() > 1) {
    ExpectAttributeLength("base_values", base.size(), target_count);
    base.cells.resize(scores.size(1));
  }
  if (std::ranges::count(base.cells, 0) == base.size()) return scores;
  return scores + Convert(base.ToValue(node.context()), scores.type());
}

Value TreeEnsemble(Node& node) {
  const int64_t target_count = ReadTargetCount(node);
  const CachedEnsemble& trees =
      node.Memoize([&] { return CachedEnsemble{ReadEnsemble(node, target_count)}; });
  const auto aggregate = ReadEnumAttribute(node, "aggregate_function", AggregateFunction::kSum,
                                           AggregateFunction::kMax);
  return ApplyPostTransform(
      ComputeScores(ReadFeatures(node), trees, target_count, aggregate),
      ReadEnumAttribute(node, "post_transform", PostTransform::kNone, PostTransform::kProbit));
}

Value TreeEnsembleRegressor(Node& node) {
  const int64_t target_count = ReadTargetCount(node);
  const CachedEnsemble& trees = node.Memoize(
      [&] { return CachedEnsemble{ReadLegacyEnsemble(node, "target_", target_count)}; });
  const std::string name = node.Choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const AggregateFunction aggregate = name == "SUM"       ? AggregateFunction::kSum
                                      : name == "AVERAGE" ? AggregateFunction::kAverage
                                      : name == "MIN"     ? AggregateFunction::kMin
                                                          : AggregateFunction::kMax;
  const Value scores = AddBaseValues(
      node, ComputeScores(ReadFeatures(node), trees, target_count, aggregate), target_count);
  return ApplyPostTransform(Convert(scores, ElementType::kFloat), ReadPostTransform(node));
}

DatumList TreeEnsembleClassifier(Node& node) {
  const ListAttribute labels =
      ReadRequiredList(node, {.ints = "classlabels_int64s", .strings = "classlabels_strings"});
  const CachedEnsemble& trees = node.Memoize(
      [&] { return CachedEnsemble{ReadLegacyEnsemble(node, "class_", labels.size())}; });
  const PostTransform transform = ReadPostTransform(node);
  const auto compute_scores = [&](int64_t target_count) {
    const Value sums =
        ComputeScores(ReadFeatures(node), trees, target_count, AggregateFunction::kSum);
    return Convert(AddBaseValues(node, sums, labels.size()), ElementType::kFloat);
  };

  const std::vector<Ensemble::Weight>& weights = trees.ensemble.weights;
  const auto all_weights_target = [&](int32_t target) {
    return std::ranges::count(weights, target, &Ensemble::Weight::target) == std::ssize(weights);
  };
  if (labels.size() != 2 || !(all_weights_target(0) || all_weights_target(1))) {
    const Value scores = compute_scores(labels.size());
    return {LookupLabel(labels, ArgMax(scores, 1)), ApplyPostTransform(scores, transform)};
  }

  // Binary case: only one class has weights, and they score the second class. Without a transform
  // and without negative weights, their sum is interpreted as a probability.
  const auto is_negative = [](const Ensemble::Weight& weight) { return weight.value < 0; };
  const bool is_probability = transform == PostTransform::kNone
                                  ? std::ranges::none_of(weights, is_negative)
                                  : transform == PostTransform::kProbit;
  const bool has_single_column = all_weights_target(0);
  const Value scores = compute_scores(has_single_column ? 1 : 2);
  return {LookupLabel(labels,
                      Slice(scores, 1, has_single_column ? 0 : 1, 1) > (is_probability ? 0.5 : 0)),
          has_single_column ? ComputeBinaryScores(scores, transform, is_probability)
                            : ApplyPostTransform(scores, transform)};
}

constexpr Operator kTreeOperators[] = {
    {"TreeEnsemble", 5, TreeEnsemble},
    {"TreeEnsembleClassifier", 1, TreeEnsembleClassifier},
    {"TreeEnsembleRegressor", 1, TreeEnsembleRegressor},
};

}  // namespace

OperatorList GetTreeOperators() { return kTreeOperators; }

}  // namespace oi::ops
