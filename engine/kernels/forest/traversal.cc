// One traversal step is `index = node.children + (keys[node.slot] > node.threshold)`, which is
// branch-free. Several trees are interleaved to hide its latency.
//
// The keys of a row are integers that are computed before the traversal. A numeric feature has two
// order-preserving keys: one maps NaN to the minimum, the other to the maximum. A set test has one
// key, its result.
#include "engine/kernels/forest/traversal.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>

namespace oi {
namespace {

constexpr int kInterleavedTrees = 12;

// Deep trees are usually unbalanced, so the traversal periodically checks whether all trees have
// reached a leaf.
constexpr int kLeafCheckInterval = 12;

// A leaf reads this slot, which contains 0, and is its own low child, so a step leaves it
// unchanged. Its `threshold` field contains the index of its values.
constexpr int kLeafSlot = 0;

template <typename RealType, typename KeyType, typename IndexType>
struct TraversalNode {
  using Real = RealType;
  using Key = KeyType;
  using Index = IndexType;

  static Key MakeKey(Real x) {
    const Key bits = std::bit_cast<Key>(x + Real{0});  // Adding 0 converts -0 to +0.
    constexpr int kSignBit = 8 * sizeof(Key) - 1;
    return bits ^ (-(bits >> kSignBit) | Key{1} << kSignBit);
  }

  Key threshold;
  Index slot;
  Index children;  // The low child, relative to the group. The high child follows it.
};
using NarrowNode = TraversalNode<float, uint32_t, uint16_t>;
using WideNode = TraversalNode<double, uint64_t, uint32_t>;

// Returns the first key slot of each categorical feature, followed by the total slot count.
std::vector<size_t> ComputeFirstTestSlots(const ForestAnalysis& analysis) {
  std::vector<size_t> slots = {kLeafSlot + 1 + 2 * analysis.numeric_offsets.size()};
  for (const auto& feature : analysis.categorical_features)
    slots.push_back(slots.back() + feature.test_count);
  return slots;
}

template <typename Feature, typename Node>
class TraversalKernel final : public ForestKernel {
 public:
  TraversalKernel(const ForestAnalysis& analysis, CellType score_type)
      : forest_(analysis.forest),
        numeric_offsets_(analysis.numeric_offsets),
        categorical_features_(analysis.categorical_features),
        first_test_slots_(ComputeFirstTestSlots(analysis)),
        score_type_(score_type),
        cycles_(EstimateTraversalCycles(analysis)) {
    nodes_.reserve(2 * analysis.splits.size() + analysis.trees.size() + kInterleavedTrees);
    for (const auto trees : GroupTrees(analysis.trees, kInterleavedTrees))
      AddGroup(analysis, trees);
  }

  const char* name() const override { return "walk"; }

  double EstimateCycles(int64_t rows) const override { return rows * cycles_; }

  size_t scratch_bytes() const override {
    return forest_->target_count * sizeof(double) + first_test_slots_.back() * sizeof(Key);
  }

  void Score(const ForestRows& rows, void* scratch) const override {
    const std::span sums(static_cast<double*>(scratch), forest_->target_count);
    Key* keys = reinterpret_cast<Key*>(sums.data() + sums.size());
    for (int64_t row = 0; row < rows.count; ++row) {
      MakeKeys(static_cast<const Feature*>(rows.features) + row * rows.feature_row_stride, keys);
      std::ranges::fill(sums, 0);
      for (const Group& group : groups_) AccumulateLeaves(group, keys, sums.data());
      StoreCells(score_type_, sums, rows.scores, row * rows.score_row_stride, 1);
    }
  }

 private:
  using Key = typename Node::Key;

  // The nodes of a group are stored in level order.
  struct Group {
    size_t first_node;
    int32_t tree_count;
    int32_t depth;
    int32_t first_target;
    int32_t target_count;
  };

  void AddGroup(const ForestAnalysis& analysis, std::span<const Forest::Tree> trees) {
    const int32_t depth = analysis.GetDepth(trees.back().root);
    groups_.push_back({nodes_.size(), static_cast<int32_t>(trees.size()), depth,
                       trees[0].first_target, trees[0].target_count});

    std::vector<Forest::Branch> queue(kInterleavedTrees, ~0);
    for (size_t i = 0; i < trees.size(); ++i) queue[i] = trees[i].root;
    for (size_t i = 0; i < queue.size(); ++i) {
      const Forest::Branch branch = queue[i];
      if (branch < 0) {
        AddNode(~branch, kLeafSlot, i);
        continue;
      }
      const Forest::Split& split = forest_->splits[branch];
      const ForestAnalysis::SplitInfo& info = analysis.splits[branch];
      if (split.set < 0) {
        const Key min_high_key =
            Node::MakeKey(ConvertThreshold<typename Node::Real>(split.threshold));
        AddNode(min_high_key - 1, 1 + 2 * info.feature_index + !split.nan_passes, queue.size());
      } else {
        AddNode(0, first_test_slots_[info.feature_index] + info.test, queue.size());
      }
      queue.push_back(GetLowBranch(split));
      queue.push_back(GetHighBranch(split));
    }
  }

  void AddNode(Key threshold, size_t slot, size_t children) {
    using Index = typename Node::Index;
    nodes_.push_back({threshold, static_cast<Index>(slot), static_cast<Index>(children)});
  }

  void MakeKeys(const Feature* row, Key* keys) const {
    keys[kLeafSlot] = 0;
    for (size_t i = 0; i < numeric_offsets_.size(); ++i) {
      const Feature x = row[numeric_offsets_[i]];
      const Key key = Node::MakeKey(x);
      const Key nan_mask = -static_cast<Key>(std::isnan(x));
      keys[1 + 2 * i] = key & ~nan_mask;
      keys[2 + 2 * i] = key | nan_mask;
    }
    std::fill(keys + first_test_slots_.front(), keys + first_test_slots_.back(), 0);
    for (size_t i = 0; i < categorical_features_.size(); ++i) {
      const CategoryTable& categories = categorical_features_[i].categories;
      Key* test_results = keys + first_test_slots_[i];
      for (const int32_t test :
           categorical_features_[i]
               .passing_tests[categories.GetCategoryIndex(row[categories.offset])]) {
        test_results[test] = 1;
      }
    }
  }

  void AccumulateLeaves(const Group& group, const Key* keys, double* sums) const {
    const Node* nodes = &nodes_[group.first_node];
    size_t indexes[kInterleavedTrees];
    std::iota(indexes, indexes + kInterleavedTrees, 0);
    for (int remaining = group.depth; remaining > 0; remaining -= kLeafCheckInterval) {
      DescendLevels(nodes, keys, std::min(remaining, kLeafCheckInterval), indexes);
      const auto is_leaf = [&](size_t i) { return nodes[i].slot == kLeafSlot; };
      if (remaining <= kLeafCheckInterval || std::ranges::all_of(indexes, is_leaf)) break;
    }
    for (int32_t t = 0; t < group.target_count; ++t) {
      const double* values = forest_->leaf_values.data() + t;
      double sum = sums[group.first_target + t];
      for (int i = 0; i < group.tree_count; ++i) sum += values[nodes[indexes[i]].threshold];
      sums[group.first_target + t] = sum;
    }
  }

  // Not inlined, so that all registers are available to the loop.
  [[gnu::noinline]] static void DescendLevels(const Node* __restrict nodes,
                                              const Key* __restrict keys, int levels,
                                              size_t* __restrict indexes) {
    do {
#pragma GCC unroll 32
      for (int i = 0; i < kInterleavedTrees; ++i) {
        const Node& node = nodes[indexes[i]];
        indexes[i] = size_t{node.children} + (keys[node.slot] > node.threshold);
      }
    } while (--levels > 0);
  }

  std::shared_ptr<const Forest> forest_;
  std::vector<int64_t> numeric_offsets_;
  std::vector<ForestAnalysis::CategoricalFeature> categorical_features_;
  std::vector<size_t> first_test_slots_;
  std::vector<Group> groups_;
  std::vector<Node> nodes_;
  CellType score_type_;
  double cycles_;
};

bool FitsNarrowNodes(const ForestAnalysis& analysis) {
  constexpr int64_t kMaxIndex = std::numeric_limits<NarrowNode::Index>::max();
  return ComputeFirstTestSlots(analysis).back() <= kMaxIndex &&
         std::ranges::all_of(analysis.trees, [&](const Forest::Tree& tree) {
           return int64_t{2} * kInterleavedTrees * analysis.GetLeafCount(tree.root) <= kMaxIndex;
         });
}

}  // namespace

double EstimateTraversalCycles(const ForestAnalysis& analysis) {
  int64_t levels = 0;
  for (const auto trees : GroupTrees(analysis.trees, kInterleavedTrees)) {
    levels += 1 + std::min(analysis.GetDepth(trees.back().root), 2 * kLeafCheckInterval);
  }
  return 2.0 * kInterleavedTrees * levels + ComputeFirstTestSlots(analysis).back();
}

std::unique_ptr<ForestKernel> MakeTraversalKernel(const ForestAnalysis& analysis,
                                                  const ForestLayout& layout) {
  if (layout.feature_type == CellType::kDouble) {
    return std::make_unique<TraversalKernel<double, WideNode>>(analysis, layout.score_type);
  }
  if (FitsNarrowNodes(analysis))
    return std::make_unique<TraversalKernel<float, NarrowNode>>(analysis, layout.score_type);
  return std::make_unique<TraversalKernel<float, WideNode>>(analysis, layout.score_type);
}

}  // namespace oi
