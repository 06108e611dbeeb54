#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "operations/model.h"

namespace oi {

// Maps each value of one ONNX graph to its definition. Values have dense ids, so that each
// instantiation of a loop body or a function needs only an array of them.
class GraphIndex {
 public:
  struct Source {
    // Indexes into the graph's lists, or -1. A value can be both an input and an initializer.
    int input = -1;
    int initializer = -1;
    int node = -1;
  };

  // Throws if a value is defined more than once.
  explicit GraphIndex(const OnnxGraph& graph);

  // Returns the index in sources() of a value that this graph defines, or -1.
  int FindValueId(std::string_view name) const;

  const std::vector<Source>& sources() const { return sources_; }

  // The values of enclosing graphs that this graph or any of its subgraphs reads.
  const std::vector<std::string_view>& captures() const { return captures_; }

 private:
  absl::flat_hash_map<std::string_view, int> value_ids_;
  std::vector<Source> sources_;
  std::vector<std::string_view> captures_;
};

}  // namespace oi
