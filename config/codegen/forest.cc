// A content node has specialized evaluators for a function that is only a sum of trees whose splits
// compare a scalar feature with a number. forest_form.h selects whether they are used.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "config/codegen/expression_emitter.h"
#include "config/codegen/forest_form.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;
using Branch = Forest::Branch;

// Returns t such that, for every float x, `x < t` if and only if `x < threshold`.
double RoundThresholdToFloat(double threshold) {
  if (threshold > FLT_MAX) return 1e39;  // Rounds to float infinity, which has no literal.
  const auto nearest = static_cast<float>(std::max<double>(threshold, -FLT_MAX));
  return nearest < threshold ? std::nextafter(nearest, HUGE_VALF) : nearest;
}

// Appends a binary search for the number of `thresholds` that `x` reaches, plus `offset`.
void AppendRankSearch(const std::string& x, std::span<const double> thresholds, size_t offset,
                      std::string& text) {
  if (thresholds.empty()) return absl::StrAppend(&text, offset);
  const size_t middle = thresholds.size() / 2;
  absl::StrAppend(&text, "if(", x, " >= ", print::Number(thresholds[middle]).text, ", ");
  AppendRankSearch(x, thresholds.subspan(middle + 1), offset + middle + 1, text);
  text += ", ";
  AppendRankSearch(x, thresholds.first(middle), offset, text);
  text += ")";
}

// A content node interprets a function that contains a tensor, instead of compiling it.
CodeFragment PreventCompilation(CodeFragment scalar) {
  return print::Reduce(print::Literal({CellType::kDouble, {{"d0", 1}}}, {std::move(scalar)}),
                       Aggregator::kSum, {"d0"});
}

// Emits the trees for one row of features.
class ForestRowEmitter {
 public:
  // `address` contains the row's indexes, and nullopt for the feature dimension.
  ForestRowEmitter(ExpressionEmitter& emitter, const Forest& forest, const ForestForm& form,
                   std::vector<std::optional<CodeFragment>> address)
      : emitter_(emitter),
        forest_(forest),
        source_(emitter.ReadAsFeature(emitter.node().operands[0].node)),
        address_(std::move(address)),
        form_(form) {}

  CodeFragment EmitScore(int32_t target, const std::vector<int32_t>& trees) {
    // Single-leaf trees are summed separately, or Vespa would not recognize the forest.
    double constant_sum = -0.0;
    std::vector<Forest::Tree> split_trees;
    for (const int32_t tree_index : trees) {
      const Forest::Tree& tree = forest_.trees[tree_index];
      if (tree.root >= 0) {
        split_trees.push_back(tree);
      } else {
        constant_sum += forest_.leaf_values[~tree.root + target - tree.first_target];
      }
    }
    if (split_trees.empty()) return print::Number(constant_sum);

    emits_residuals_ = false;
    CodeFragment score = EmitTreeSum(target, split_trees);
    if (form_.leaf_term_count > 1) {
      emits_residuals_ = true;
      score = print::Apply(kAdd, {std::move(score), EmitTreeSum(target, split_trees)});
    }
    // Java mutates a computed number in place, so the unwrapped sum must be read only once.
    const bool is_stored_in_tensor = emitter_.node().cell != CellType::kDouble;
    return constant_sum == 0 && is_stored_in_tensor
               ? score
               : print::Apply(kAdd, {std::move(score), print::Number(constant_sum)});
  }

 private:
  // Returns a call of a function that is the sum of `trees`.
  CodeFragment EmitTreeSum(int32_t target, const std::vector<Forest::Tree>& trees) {
    TreeExpression sum;
    for (const Forest::Tree& tree : trees) {
      if (!sum.text.empty()) sum.text += " + ";
      AppendTree(tree.root, target - tree.first_target, sum);
    }
    // A subtree calls only subtrees that were found after it, so they are defined in reverse order.
    std::vector<std::pair<std::string, TreeExpression>> subtrees;
    for (size_t bytes = sum.text.size(); !pending_subtrees_.empty();) {
      auto subtree = pending_subtrees_.extract(pending_subtrees_.begin());
      subtrees.emplace_back(std::move(subtree.mapped()), TreeExpression());
      AppendTree(subtree.key().first, subtree.key().second, subtrees.back().second);
      emitter_.builder().CheckEmittedBytes(bytes += subtrees.back().second.text.size());
    }
    for (auto subtree = subtrees.rbegin(); subtree != subtrees.rend(); ++subtree) {
      auto& [name, expression] = *subtree;
      const CodeFragment call =
          emitter_.builder().DefineFunction(name, MakeFragment(std::move(expression)));
      subtree_feature_depths_[name] = call.feature_depth;
    }

    CodeFragment score = MakeFragment(std::move(sum));
    if (trees.size() > 1) {
      score.text = absl::StrCat("(", score.text, ")");
      score.is_computed_number = false;
      score.may_be_tree_sum = true;
    }
    if (form_.is_interpreted && !form_.uses_float_trees)
      score = PreventCompilation(std::move(score));
    return emitter_.WrapInFunction(std::move(score), emits_residuals_ ? "residuals" : "trees");
  }

  double GetLeafTerm(double leaf) const {
    if (form_.leaf_term_count == 1) return leaf;
    const auto rounded = static_cast<float>(leaf);
    return emits_residuals_ ? static_cast<float>(leaf - rounded) : rounded;
  }

  // The condition of an `if`, and whether its true branch is the split's `pass` branch.
  struct Condition {
    std::string text;
    int feature_depth = 1;
    bool true_is_pass = true;
  };

  // The text of one or more trees, with its dependencies.
  struct TreeExpression {
    std::string text;
    int feature_depth = 1;  // The maximum over its conditions.
    std::vector<std::string> called_subtrees;
  };

  // The subtrees that `expression` calls must already be defined.
  CodeFragment MakeFragment(TreeExpression expression) const {
    int feature_depth = expression.feature_depth;
    for (const std::string& name : expression.called_subtrees) {
      feature_depth = std::max(feature_depth, subtree_feature_depths_.at(name));
    }
    return {.text = std::move(expression.text),
            .is_computed_number = true,
            .feature_depth = feature_depth};
  }

  void AppendTree(Branch root, int32_t column, TreeExpression& expression) {
    std::string& text = expression.text;
    struct PendingBranch {
      const char* prefix;
      std::optional<Branch> branch;
      int depth;
    };
    std::vector<PendingBranch> stack = {{"", root, 0}};
    while (!stack.empty()) {
      const auto [prefix, branch, depth] = stack.back();
      stack.pop_back();
      text += prefix;
      if (!branch) continue;
      if (*branch < 0) {
        text += print::Number(GetLeafTerm(forest_.leaf_values[~*branch + column])).text;
      } else if (depth == kMaxTreeDepth) {
        std::string& name = pending_subtrees_[{*branch, column}];
        if (name.empty())
          name = emitter_.builder().AllocateName(emitter_.GetNameHint(emitter_.id()) + " branch");
        text += emitter_.builder().EmitCall(name, {}).text;
        expression.called_subtrees.push_back(name);
      } else {
        const Forest::Split& split = forest_.splits[*branch];
        const Condition condition = EmitCondition(split);
        absl::StrAppend(&text, "if(", condition.text);
        expression.feature_depth = std::max(expression.feature_depth, condition.feature_depth);
        stack.push_back({")", std::nullopt, depth});
        stack.push_back({", ", condition.true_is_pass ? split.fail : split.pass, depth + 1});
        stack.push_back({", ", condition.true_is_pass ? split.pass : split.fail, depth + 1});
        emitter_.builder().CheckEmittedBytes(text.size());
      }
    }
  }

  Condition EmitCondition(const Forest::Split& split) {
    if (split.set >= 0 && !forest_.sets[split.set].empty()) return EmitSetCondition(split);
    const double threshold = split.threshold;
    if (!IsThresholdSplit(split)) {  // False for every non-NaN value.
      const CodeFragment& is_missing = GetMissingFlag(split.feature);
      return {absl::StrCat(is_missing.text, split.nan_passes ? " < 0.5" : " < 2"),
              is_missing.feature_depth, false};
    }
    const auto ranked = form_.ranked_thresholds.find(split.feature);
    const bool is_ranked = ranked != form_.ranked_thresholds.end();
    const CodeFragment& x = is_ranked ? GetRank(split.feature) : GetFeature(split.feature);
    if (form_.uses_float_trees) {
      const std::string bound = print::FormatNumberLiteral(
          is_ranked ? static_cast<double>(std::ranges::upper_bound(ranked->second, threshold) -
                                          ranked->second.begin())
                    : RoundThresholdToFloat(threshold));
      return {split.nan_passes ? absl::StrCat("!(", x.text, " >= ", bound, ")")
                               : absl::StrCat(x.text, " < ", bound),
              x.feature_depth};
    }
    // The forest evaluators do not recognize these two forms, so Vespa keeps double precision.
    if (split.nan_passes) {
      return {absl::StrCat(x.text, " >= ", print::Number(threshold).text), x.feature_depth, false};
    }
    return {absl::StrCat(x.text, " <= ", print::Number(std::nextafter(threshold, -kInfinity)).text),
            x.feature_depth};
  }

  Condition EmitSetCondition(const Forest::Split& split) {
    const std::vector<double>& set = forest_.sets[split.set];
    const CodeFragment& x =
        GetCategory(split.feature, split.nan_passes ? std::optional(set[0]) : std::nullopt);
    if (std::isfinite(set.front()) && std::isfinite(set.back())) {
      const auto append_literal = [](std::string* text, double member) {
        *text += print::FormatNumberLiteral(member);
      };
      return {absl::StrCat(x.text, " in [", absl::StrJoin(set, ", ", append_literal), "]"),
              x.feature_depth};
    }
    // An `in` list accepts only literals, and the infinities have none.
    const auto append_equality = [&](std::string* text, double member) {
      *text += print::Apply(kEqual, {x, print::Number(member)}).text;
    };
    return {absl::StrJoin(set, " || ", append_equality), x.feature_depth};
  }

  const CodeFragment& GetFeature(int32_t feature) {
    CodeFragment& term = features_[feature];
    if (term.text.empty()) {
      std::vector<std::optional<CodeFragment>> address = address_;
      for (std::optional<CodeFragment>& index : address) {
        if (!index) index = print::Number(feature);
      }
      CodeFragment cell = EmitCellRead(emitter_, source_, std::move(address));
      const std::string hint = emitter_.GetNameHint(emitter_.node().operands[0].node);
      cell.origins.push_back(emitter_.node().origin);
      term = emitter_.builder().DefineFunction(
          emitter_.builder().AllocateName(absl::StrCat(hint, " ", feature)), std::move(cell));
    }
    return term;
  }

  // Returns the number of its thresholds that `feature` reaches, or NaN if it is NaN.
  const CodeFragment& GetRank(int32_t feature) {
    CodeFragment& term = ranks_[feature];
    if (term.text.empty()) {
      const CodeFragment& x = GetFeature(feature);
      TreeExpression search = {.feature_depth = x.feature_depth};
      AppendRankSearch(x.text, form_.ranked_thresholds.at(feature), 0, search.text);
      CodeFragment rank = print::If(print::Apply(kIsNan, {x}), x, MakeFragment(std::move(search)));
      if (form_.is_interpreted) rank = PreventCompilation(std::move(rank));
      term = emitter_.WrapInFunction(std::move(rank), "rank");
    }
    return term;
  }

  // Returns 1 if `feature` is NaN, otherwise 0.
  const CodeFragment& GetMissingFlag(int32_t feature) {
    CodeFragment& term = missing_flags_[feature];
    if (term.text.empty())
      term = emitter_.WrapInFunction(print::Apply(kIsNan, {GetFeature(feature)}), "missing");
    return term;
  }

  // Returns `feature` as the left operand of `in`, with NaN replaced by `nan_replacement`.
  const CodeFragment& GetCategory(int32_t feature, std::optional<double> nan_replacement) {
    CodeFragment& term = categories_[{feature, nan_replacement}];
    if (term.text.empty()) {
      CodeFragment x = GetFeature(feature);
      if (nan_replacement)
        x = print::If(print::Apply(kIsNan, {x}), print::Number(*nan_replacement), x);
      // In Java's model evaluator, `call in [...]` matches only if the call is a computed number.
      x = print::Apply(kAdd, {print::Number(-0.0), std::move(x)});
      x.is_computed_number = false;
      term = emitter_.WrapInFunction(std::move(x), "category");
    }
    return term;
  }

  ExpressionEmitter& emitter_;
  const Forest& forest_;
  EmittedValue source_;
  std::vector<std::optional<CodeFragment>> address_;
  const ForestForm& form_;
  bool emits_residuals_ = false;
  std::map<int32_t, CodeFragment> ranks_;
  std::map<int32_t, CodeFragment> features_;
  std::map<int32_t, CodeFragment> missing_flags_;
  std::map<std::pair<int32_t, std::optional<double>>, CodeFragment> categories_;
  // The function names of subtrees that are called but not yet defined, by root and leaf column.
  std::map<std::pair<Branch, int32_t>, std::string> pending_subtrees_;
  std::map<std::string, int> subtree_feature_depths_;  // Keyed by function name.
};

}  // namespace

CodeFragment EmitForest(ExpressionEmitter& emitter, const Forest& forest) {
  const Node& node = emitter.node();
  std::vector<std::vector<int32_t>> trees(forest.target_count);
  size_t leaf_count = 0;
  for (size_t tree_index = 0; tree_index < forest.trees.size(); ++tree_index) {
    const Forest::Tree& tree = forest.trees[tree_index];
    emitter.builder().CheckEmittedBytes(leaf_count += tree.target_count);
    for (int32_t t = 0; t < tree.target_count; ++t)
      trees[tree.first_target + t].push_back(tree_index);
  }

  const ForestForm form =
      SelectForestForm(emitter.graph(), node,
                       emitter.builder().for_model_file() ? Dialect::kModel : Dialect::kProfile);
  std::map<std::vector<int64_t>, ForestRowEmitter> rows;
  std::vector<CodeFragment> scores;
  ForEachCell(emitter.GetDimensions(), [&](std::vector<int64_t> index) {
    const auto target =
        static_cast<int32_t>(forest.target_count > 1 ? std::exchange(index.back(), 0) : 0);
    auto row = rows.find(index);
    if (row == rows.end()) {
      std::vector<std::optional<CodeFragment>> address;
      for (const int axis : node.operands[0].axes) {
        address.emplace_back();
        if (axis != Operand::kIndexed)
          address.back() = print::Number(static_cast<double>(index[axis]));
      }
      row = rows.try_emplace(index, emitter, forest, form, std::move(address)).first;
    }
    scores.push_back(row->second.EmitScore(target, trees[target]));
    emitter.builder().CheckEmittedBytes(scores.size() * sizeof(CodeFragment));
  });
  if (node.rank() == 0) return EmitRounding(std::move(scores[0]), node.cell);
  return print::Literal({node.cell, emitter.GetDimensions()}, std::move(scores));
}

}  // namespace oi::codegen
