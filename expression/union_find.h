#pragma once

#include <numeric>
#include <vector>

namespace oi {

// Disjoint sets of the integers in [0, size()), with path halving. There is no union by rank, so
// that the caller decides which element represents a merged set.
class UnionFind {
 public:
  explicit UnionFind(int size = 0) { AddElements(size); }

  int size() const { return static_cast<int>(parents_.size()); }

  // Adds `count` consecutive elements, each in a set of its own, and returns the first.
  int AddElements(int count) {
    const int first = size();
    parents_.resize(first + count);
    std::iota(parents_.begin() + first, parents_.end(), first);
    return first;
  }

  // Returns the representative of the set that contains `element`.
  int Find(int element) {
    while (parents_[element] != element) element = parents_[element] = parents_[parents_[element]];
    return element;
  }

  // Merges the set of `source` into the set of `target`, whose representative is unchanged.
  void MergeInto(int source, int target) {
    const int representative = Find(target);
    parents_[Find(source)] = representative;
  }

 private:
  std::vector<int> parents_;
};

}  // namespace oi
