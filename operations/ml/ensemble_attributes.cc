#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/strings.h"
#include "operations/ml/common.h"
#include "operations/ml/ensemble.h"

namespace oi::ops {
namespace {

using Mode = Ensemble::Mode;

// Half the int32 range, so that the split count plus the leaf count cannot overflow.
constexpr int64_t kMaxNodeCount = std::numeric_limits<int32_t>::max() / 2;

// An integer list attribute with one entry for each of `size` nodes or weights.
class IntListAttribute {
 public:
  IntListAttribute(Node& node, std::string name, int64_t size)
      : name_(std::move(name)), values_(node.Ints(name_)) {
    ExpectAttributeLength(name_, std::ssize(values_), size);
    if (size > kMaxNodeCount) {
      ThrowUnsupported("attribute {} must have at most {} values, got {}", Quoted(name_),
                       kMaxNodeCount, size);
    }
  }

  int64_t operator[](size_t i) const { return values_[i]; }

  // Returns entry `i`, which must be in [0, end).
  int32_t GetIndex(int64_t end, size_t i) const {
    if (values_[i] < 0 || values_[i] >= end) {
      ThrowInvalidInput("attribute {} contains {}, expected values in [0, {}]", Quoted(name_),
                        values_[i], end - 1);
    }
    return static_cast<int32_t>(values_[i]);
  }

 private:
  std::string name_;
  const IntList& values_;
};

// Reads the attributes that both encodings share. `values` contains the threshold of each node.
std::vector<Ensemble::TreeNode> ReadSplits(Node& node, const ListAttribute& values,
                                           const std::vector<Mode>& modes) {
  node.Ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  ExpectAttributeLength("nodes_modes", std::ssize(modes), values.size());
  const IntListAttribute features(node, "nodes_featureids", values.size());
  constexpr std::string_view kNanAttribute = "nodes_missing_value_tracks_true";
  const IntList& nan_is_true = node.Ints(kNanAttribute);
  if (!nan_is_true.empty())
    ExpectAttributeLength(kNanAttribute, std::ssize(nan_is_true), values.size());

  std::vector<Ensemble::TreeNode> nodes(modes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (modes[i] == Mode::kLeaf) continue;
    nodes[i] = {values.cells[i], modes[i], !nan_is_true.empty() && nan_is_true[i] != 0,
                features.GetIndex(kMaxNodeCount, i)};
  }
  return nodes;
}

std::vector<Mode> ReadNumericModes(Node& node) {
  std::vector<Mode> modes;
  for (const double number : ReadList(node, {.tensor = "nodes_modes"}).cells) {
    if (!(number >= 0 && number <= static_cast<int>(Mode::kMember))) {
      ThrowInvalidInput("attribute \"nodes_modes\" contains the unknown mode {:g}", number);
    }
    modes.push_back(static_cast<Mode>(number));
  }
  return modes;
}

std::vector<Mode> ReadStringModes(Node& node) {
  constexpr std::array<std::string_view, 6> kNames = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                      "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  std::vector<Mode> modes;
  for (const std::string_view name : node.Strings("nodes_modes")) {
    if (name == "LEAF") {
      modes.push_back(Mode::kLeaf);
      continue;
    }
    const auto* found = std::ranges::find(kNames, name);
    if (found == kNames.end()) {
      ThrowInvalidInput("attribute \"nodes_modes\" contains the unknown mode {}", Quoted(name));
    }
    modes.push_back(static_cast<Mode>(found - kNames.begin()));
  }
  return modes;
}

// membership_values contains one NaN-terminated set for each kMember node, in node order.
void ReadMembers(Node& node, Ensemble& ensemble) {
  ensemble.members = ReadList(node, {.tensor = "membership_values"}).cells;
  const std::vector<double>& members = ensemble.members;
  size_t next = 0;
  for (Ensemble::TreeNode& tree_node : ensemble.nodes) {
    if (tree_node.mode != Mode::kMember) continue;
    if (next >= members.size()) {
      ThrowInvalidInput(
          "attribute \"membership_values\" has fewer sets than there are BRANCH_MEMBER nodes");
    }
    tree_node.first = next;
    while (next < members.size() && !std::isnan(members[next])) ++next;
    tree_node.count = next++ - tree_node.first;
  }
}

// Maps the legacy operators' (tree id, node id) pairs to node indexes. Exporters store each tree's
// nodes contiguously with ids from 0, and such nodes need no hash table entry.
class NodeIdMap {
 public:
  NodeIdMap(const IntListAttribute& tree_ids, const IntListAttribute& node_ids, int32_t size)
      : dense_indexes_(size, kNone) {
    for (int32_t first = 0, end = 0; first < size; first = end) {
      while (end < size && tree_ids[end] == tree_ids[first]) ++end;
      tree_ranges_.try_emplace(tree_ids[first], TreeRange{tree_ids[first], first, end - first});
    }
    for (int32_t i = 0; i < size; ++i) {
      if (std::exchange(GetEntry(tree_ids[i], node_ids[i]), i) != kNone) {
        ThrowInvalidInput("tree {} has the duplicate node id {}", tree_ids[i], node_ids[i]);
      }
    }
  }

  int32_t FindIndex(int64_t tree_id, int64_t node_id) {
    const int32_t index = GetEntry(tree_id, node_id);
    if (index == kNone) ThrowInvalidInput("tree {} has no node {}", tree_id, node_id);
    return index;
  }

 private:
  static constexpr int32_t kNone = -1;

  // The first contiguous range of nodes that belong to one tree.
  struct TreeRange {
    int64_t tree_id = 0;
    int32_t first = 0;
    int32_t size = 0;
  };

  int32_t& GetEntry(int64_t tree_id, int64_t node_id) {
    if (cached_range_.size == 0 || cached_range_.tree_id != tree_id)
      cached_range_ = tree_ranges_[tree_id];
    if (node_id >= 0 && node_id < cached_range_.size)
      return dense_indexes_[cached_range_.first + node_id];
    return sparse_indexes_.try_emplace({tree_id, node_id}, kNone).first->second;
  }

  absl::flat_hash_map<int64_t, TreeRange> tree_ranges_;
  TreeRange cached_range_;
  std::vector<int32_t> dense_indexes_;
  absl::flat_hash_map<std::pair<int64_t, int64_t>, int32_t> sparse_indexes_;
};

// Reads the leaf weights and groups them by leaf, with a counting sort.
void ReadWeights(Node& node, const std::string& prefix, int64_t target_count,
                 NodeIdMap& node_id_map, Ensemble& ensemble) {
  const std::string name = prefix + "weights";
  const ListAttribute values = ReadList(node, {.floats = name, .tensor = name + "_as_tensor"});
  const IntListAttribute tree_ids(node, prefix + "treeids", values.size());
  const IntListAttribute node_ids(node, prefix + "nodeids", values.size());
  const IntListAttribute target_ids(node, prefix + "ids", values.size());
  std::vector<int32_t> leaves(values.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    leaves[i] = node_id_map.FindIndex(tree_ids[i], node_ids[i]);
    ++ensemble.nodes[leaves[i]].count;
  }
  int32_t first = 0;
  for (Ensemble::TreeNode& tree_node : ensemble.nodes) {
    tree_node.first = first;
    first += std::exchange(tree_node.count, 0);
  }
  ensemble.weights.resize(leaves.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    Ensemble::TreeNode& leaf = ensemble.nodes[leaves[i]];
    ensemble.weights[leaf.first + leaf.count++] = {target_ids.GetIndex(target_count, i),
                                                   values.cells[i]};
  }
}

}  // namespace

Ensemble ReadEnsemble(Node& node, int64_t target_count) {
  const ListAttribute splits = ReadList(node, {.tensor = "nodes_splits"});
  const ListAttribute weights = ReadList(node, {.tensor = "leaf_weights"});
  Ensemble ensemble{.nodes = ReadSplits(node, splits, ReadNumericModes(node))};
  ReadMembers(node, ensemble);

  const auto link_children = [&](const std::string& side, int32_t Ensemble::TreeNode::* child) {
    const IntListAttribute children(node, "nodes_" + side + "nodeids", splits.size());
    const IntListAttribute is_leaf(node, "nodes_" + side + "leafs", splits.size());
    for (int64_t i = 0; i < splits.size(); ++i) {
      ensemble.nodes[i].*child = is_leaf[i] != 0
                                     ? splits.size() + children.GetIndex(weights.size(), i)
                                     : children.GetIndex(splits.size(), i);
    }
  };
  const IntListAttribute target_ids(node, "leaf_targetids", weights.size());
  link_children("true", &Ensemble::TreeNode::if_true);
  link_children("false", &Ensemble::TreeNode::if_false);
  for (int32_t i = 0; i < weights.size(); ++i) {
    ensemble.nodes.push_back({.first = i, .count = 1});
    ensemble.weights.push_back({target_ids.GetIndex(target_count, i), weights.cells[i]});
  }

  const int64_t tree_count = std::ssize(node.Ints("tree_roots"));
  const IntListAttribute roots(node, "tree_roots", tree_count);
  for (int64_t i = 0; i < tree_count; ++i)
    ensemble.roots.push_back(roots.GetIndex(splits.size(), i));
  return ensemble;
}

Ensemble ReadLegacyEnsemble(Node& node, const std::string& prefix, int64_t target_count) {
  const ListAttribute values =
      ReadList(node, {.floats = "nodes_values", .tensor = "nodes_values_as_tensor"});
  Ensemble ensemble{.nodes = ReadSplits(node, values, ReadStringModes(node))};
  const IntListAttribute tree_ids(node, "nodes_treeids", values.size());
  const IntListAttribute if_true(node, "nodes_truenodeids", values.size());
  const IntListAttribute if_false(node, "nodes_falsenodeids", values.size());
  NodeIdMap node_id_map(tree_ids, IntListAttribute(node, "nodes_nodeids", values.size()),
                        values.size());

  std::vector<bool> is_child(values.size());
  for (int32_t i = 0; i < values.size(); ++i) {
    Ensemble::TreeNode& tree_node = ensemble.nodes[i];
    if (tree_node.mode == Mode::kLeaf) continue;
    tree_node.if_true = node_id_map.FindIndex(tree_ids[i], if_true[i]);
    tree_node.if_false = node_id_map.FindIndex(tree_ids[i], if_false[i]);
    is_child[tree_node.if_true] = is_child[tree_node.if_false] = true;
  }
  // The root is the first node without a parent. A tree without one has a cycle, rejected later.
  absl::flat_hash_set<int64_t> trees_with_root;
  for (int32_t i = 0; i < values.size(); ++i) {
    if (!is_child[i] && trees_with_root.insert(tree_ids[i]).second) ensemble.roots.push_back(i);
  }
  ReadWeights(node, prefix, target_count, node_id_map, ensemble);
  return ensemble;
}

}  // namespace oi::ops
