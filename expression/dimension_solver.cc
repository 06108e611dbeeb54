#include "expression/dimension_solver.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "expression/union_find.h"

namespace oi {
namespace {

using Variable = DimensionSolver::Variable;

constexpr int kUnnamed = -1;

// Where a neighbour's name should sort, relative to this variable's. The names must always differ.
enum class Ordering : int8_t { kBefore = -1, kUnordered = 0, kAfter = 1 };

Ordering ReverseOrdering(Ordering ordering) {
  return static_cast<Ordering>(-static_cast<int>(ordering));
}

// Each vertex is a set of coalesced variables, identified by its union-find root. An edge joins two
// vertices whose names must differ.
class InterferenceGraph {
 public:
  explicit InterferenceGraph(Variable count) : sets_(count), neighbours_(count) {}

  Variable Find(Variable variable) { return sets_.Find(variable); }

  const std::map<Variable, Ordering>& neighbours(Variable root) const { return neighbours_[root]; }

  // Adds an edge. `ordering` is the position of `b` relative to `a`.
  void AddInterference(Variable a, Variable b, Ordering ordering) {
    Ordering& existing = neighbours_[a][b];
    if (ordering != Ordering::kUnordered) existing = ordering;
    neighbours_[b][a] = ReverseOrdering(existing);
  }

  // Does nothing if `a` and `b` interfere, or have opposite orderings with a common neighbour.
  void TryCoalesce(Variable a, Variable b) {
    a = Find(a);
    b = Find(b);
    if (neighbours_[a].size() < neighbours_[b].size()) std::swap(a, b);
    if (a == b || neighbours_[a].contains(b)) return;
    for (const auto& [neighbour, ordering] : neighbours_[b]) {
      const auto existing = neighbours_[a].find(neighbour);
      if (ordering != Ordering::kUnordered && existing != neighbours_[a].end() &&
          existing->second == ReverseOrdering(ordering)) {
        AddInterference(a, b, Ordering::kUnordered);  // Caches the conflict for later affinities.
        return;
      }
    }
    sets_.MergeInto(b, a);
    for (const auto& [neighbour, ordering] : std::exchange(neighbours_[b], {})) {
      neighbours_[neighbour].erase(b);
      AddInterference(a, neighbour, ordering);
    }
  }

 private:
  UnionFind sets_;
  std::vector<std::map<Variable, Ordering>> neighbours_;
};

// Returns `hint` if it is valid. Otherwise returns the lowest name that sorts after all named
// predecessors, and that is neither the name nor the hint of a neighbour; d0 is reserved for the
// batch axis.
int ChooseName(const std::map<Variable, Ordering>& neighbours, int hint,
               const std::vector<int>& names, const std::vector<int>& hints) {
  int min_name = 0;
  std::set<int> used_names;
  std::set<int> hinted_names;
  for (const auto& [neighbour, ordering] : neighbours) {
    if (names[neighbour] == kUnnamed) hinted_names.insert(hints[neighbour]);
    used_names.insert(names[neighbour]);
    if (ordering == Ordering::kBefore) min_name = std::max(min_name, names[neighbour] + 1);
  }
  if (hint >= min_name && !used_names.contains(hint)) return hint;
  int name = std::max(min_name, 1);
  while (used_names.contains(name) || hinted_names.contains(name)) ++name;
  return name;
}

// Names the vertices in topological order of the order constraints. In a cycle, the vertex with the
// fewest unnamed predecessors is named first.
std::vector<int> AssignNames(InterferenceGraph& graph, const std::vector<int>& hints) {
  const auto count = static_cast<Variable>(hints.size());
  std::vector<int> unnamed_predecessors(count);
  const auto make_key = [&](Variable root) {
    return std::tuple(unnamed_predecessors[root], hints[root] == kUnnamed, root);
  };
  std::set<std::tuple<int, bool, Variable>> queue;
  for (Variable root = 0; root < count; ++root) {
    if (graph.Find(root) != root) continue;
    for (const auto& [neighbour, ordering] : graph.neighbours(root)) {
      unnamed_predecessors[root] += ordering == Ordering::kBefore ? 1 : 0;
    }
    queue.insert(make_key(root));
  }

  std::vector<int> names(count, kUnnamed);
  while (!queue.empty()) {
    const Variable root = std::get<2>(queue.extract(queue.begin()).value());
    names[root] = ChooseName(graph.neighbours(root), hints[root], names, hints);
    for (const auto& [neighbour, ordering] : graph.neighbours(root)) {
      if (ordering != Ordering::kAfter || queue.erase(make_key(neighbour)) == 0) continue;
      --unnamed_predecessors[neighbour];
      queue.insert(make_key(neighbour));
    }
  }
  return names;
}

}  // namespace

Variable DimensionSolver::AddDistinctVariables(int count) {
  distinct_groups_.emplace_back(variable_count_, variable_count_ + count);
  return std::exchange(variable_count_, variable_count_ + count);
}

void DimensionSolver::AddOrderConstraint(Variable a, Variable b) {
  order_constraints_.emplace_back(a, b);
}

void DimensionSolver::AddAffinity(Variable a, Variable b, int64_t weight) {
  affinities_.push_back({a, b, weight});
}

void DimensionSolver::AddNameHint(Variable variable, int name_index) {
  name_hints_.emplace_back(variable, name_index);
}

std::vector<int> DimensionSolver::Solve() const {
  InterferenceGraph graph(variable_count_);
  for (const auto& [first, end] : distinct_groups_) {
    for (Variable a = first; a < end; ++a) {
      for (Variable b = a + 1; b < end; ++b) graph.AddInterference(a, b, Ordering::kUnordered);
    }
  }
  for (const auto& [a, b] : order_constraints_) graph.AddInterference(a, b, Ordering::kAfter);

  std::vector<Affinity> affinities = affinities_;
  std::ranges::stable_sort(affinities, std::greater(), &Affinity::weight);
  for (const Affinity& affinity : affinities) graph.TryCoalesce(affinity.a, affinity.b);

  std::vector<int> hints(variable_count_, kUnnamed);
  for (const auto& [variable, name_index] : name_hints_) {
    int& hint = hints[graph.Find(variable)];
    if (hint == kUnnamed) hint = name_index;
  }
  const std::vector<int> root_names = AssignNames(graph, hints);
  std::vector<int> names(variable_count_);
  for (Variable v = 0; v < variable_count_; ++v) names[v] = root_names[graph.Find(v)];
  return names;
}

std::string DimensionSolver::FormatName(int name_index) {
  // Each additional digit adds one `e` to the prefix: d9 < e10 < e99 < ee100.
  const std::string digits = absl::StrCat(name_index);
  return (digits.size() == 1 ? "d" : std::string(digits.size() - 1, 'e')) + digits;
}

}  // namespace oi
