// Kernel selection, the first half of planning: decides which step computes which nodes.
//
// Each matcher in kernel_matchers.cc scans the graph and selects the subgraphs that its kernel
// implements. Live nodes that are not the result of a match use the fallback steps, which cover
// every node kind except forests. A match may therefore include an intermediate node that has other
// users; that node is computed twice.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "expression/graph.h"

namespace oi {

class StepBuilder;

// A subgraph that one kernel computes.
struct KernelMatch {
  // The nodes that it stores, all of one stage. No input may depend on any of them.
  std::vector<NodeId> results;
  // The nodes that it computes without storing them.
  std::vector<NodeId> intermediates;
  // The nodes that must be stored before it runs. Constants may be omitted.
  std::vector<NodeId> inputs;
  // If true, a result may have any strides whose last is 1; otherwise it is row-major. In both
  // cases its document stride may exceed its size.
  bool allows_strided_results = false;
  // If true, the steps write no cell beyond the extent of the first dimension of a result.
  bool honors_row_extent = false;
  // If true, the steps take scalar inputs from Frame::packed_documents, if there are any.
  bool reads_packed_documents = false;
  // Adds the steps. Called at most once, and only if a result is live.
  std::function<void(StepBuilder&)> build;
};

// The matches selected so far.
class KernelSelection {
 public:
  explicit KernelSelection(NodeId node_count)
      : is_selected_(node_count), producer_(node_count, kNoMatch) {}

  // Whether `id` is a result or an intermediate of a match.
  bool IsSelected(NodeId id) const { return is_selected_[id]; }

  // A result must not be a constant, an input, or the result of another match.
  void AddMatch(KernelMatch match);

  // Returns the index in matches() of the match that has `id` as a result, or kNoMatch.
  static constexpr int kNoMatch = -1;
  int GetProducer(NodeId id) const { return producer_[id]; }
  std::span<KernelMatch> matches() { return matches_; }

 private:
  std::vector<bool> is_selected_;
  std::vector<int> producer_;
  std::vector<KernelMatch> matches_;
};

}  // namespace oi
