// Assigns dimension names by graph coloring with coalescing, like a register allocator. Vespa joins
// tensors by dimension name, and orders their layout by those names. Each dimension of each value
// is a variable, and two related variables that cannot be coalesced cost a `rename`.
//
// Solving never fails, takes near-linear time, and depends only on the order of the calls.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace oi {

class DimensionSolver {
 public:
  using Variable = int32_t;

  // Adds `count` consecutive variables, which are guaranteed distinct names, and returns the first.
  Variable AddDistinctVariables(int count);

  // Prefers that the name of `a` sorts before the name of `b`. Both must come from the same call of
  // AddDistinctVariables.
  void AddOrderConstraint(Variable a, Variable b);

  // Prefers the same name for `a` and `b`. Affinities are coalesced in descending order of
  // `weight`, and never in violation of an order constraint.
  void AddAffinity(Variable a, Variable b, int64_t weight);

  // Prefers the name with the index `name_index` for `variable`, if no constraint conflicts with
  // it.
  void AddNameHint(Variable variable, int name_index);

  // Returns the name index of each variable.
  std::vector<int> Solve() const;

  // Returns d0 to d9, and then names that still sort in the order of `name_index` (d10 would not).
  static std::string FormatName(int name_index);

 private:
  struct Affinity {
    Variable a;
    Variable b;
    int64_t weight;
  };

  Variable variable_count_ = 0;
  std::vector<std::pair<Variable, Variable>> distinct_groups_;  // The [begin, end) of each group.
  std::vector<std::pair<Variable, Variable>> order_constraints_;
  std::vector<Affinity> affinities_;
  std::vector<std::pair<Variable, int>> name_hints_;
};

}  // namespace oi
