#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace oi {

// A vector that stores up to 4 elements inline. Importing copies shapes and axis lists frequently,
// and nearly all of them are short.
template <typename T>
class SmallVector : public absl::InlinedVector<T, 4> {
 public:
  using absl::InlinedVector<T, 4>::InlinedVector;
  SmallVector(const std::vector<T>& items)  // NOLINT(*-explicit-*)
      : SmallVector(items.begin(), items.end()) {}

  std::vector<T> ToVector() const { return {this->begin(), this->end()}; }

  template <typename Predicate>
  void EraseIf(Predicate predicate) {
    this->erase(std::remove_if(this->begin(), this->end(), predicate), this->end());
  }
  void Erase(T value) {
    EraseIf([value](T item) { return item == value; });
  }

  // Sorts by `key(element)`, and breaks ties by the elements' values.
  template <typename Key>
  void SortBy(Key key) {
    std::sort(this->begin(), this->end(),
              [&](T a, T b) { return std::pair(key(a), a) < std::pair(key(b), b); });
  }
};

}  // namespace oi
