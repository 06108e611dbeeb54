// The form in which the passes of this directory exchange a program.
#pragma once

#include <vector>

#include "engine/planner/extent_map.h"
#include "expression/program.h"

namespace oi {

// A program whose values are defined only together with `extents`, so the builder must not rebuild
// its nodes. Until PropagateExtents(), only reduced axes have extents, and the indexed dimension of
// a gather with one index, which counts as the axis after its last dimension.
struct BoundedProgram {
  Program program;
  ExtentMap extents;

  const Graph& graph() const { return program.graph; }

  // Returns the nodes that the roots need, directly or as lengths, in ascending order of id.
  std::vector<NodeId> FindLiveNodes() const;
};

// Copies a program node by node, without the builder's simplifications. A node must be copied after
// its operands and lengths.
class ProgramCopier {
 public:
  ProgramCopier(const Program& program, const ExtentMap& extents);

  // The new graph. The builder may add nodes to it.
  Graph& graph() { return result_.program.graph; }

  NodeId GetCopy(NodeId id) const { return copies_[id]; }
  void SetCopy(NodeId id, NodeId copy) { copies_[id] = copy; }
  void CopyNode(NodeId id) { SetCopy(id, AddNode(RemapNode((*source_)[id]), RemapExtents(id))); }

  // These replace the ids of the source by those of their copies.
  Node RemapNode(Node node) const;
  NodeExtent RemapExtent(NodeExtent extent) const;
  AxisExtents RemapExtents(NodeId id) const;

  // Adds a node that is distinct from any equivalent node with other extents.
  NodeId AddNode(Node node, AxisExtents extents = {});

  // The inputs, outputs and checks refer to the copies of their nodes.
  BoundedProgram Finish() &&;

 private:
  const Graph* source_;
  const ExtentMap* source_extents_;
  BoundedProgram result_;
  std::vector<NodeId> copies_;
};

}  // namespace oi
