#include "config/codegen/top_k_chunking.h"

#include <algorithm>

#include "expression/rewrites/rewriter.h"
#include "expression/top_k.h"

namespace oi::codegen {
namespace {

int64_t ComputeChunkSize(int64_t k) { return std::max<int64_t>(4 * k, 16); }

bool ShouldSplitIntoChunks(int64_t size, int64_t k) { return size / ComputeChunkSize(k) >= 4; }

Shape ResizeLastAxis(Shape shape, int64_t size) {
  shape.back() = size;
  return shape;
}

// Returns x[..., indexes[..., j]].
Expr TakeAlongLastAxis(const Expr& x, const Expr& indexes) {
  return Gather(Unsqueeze(MoveAxis(x, x.rank() - 1, 0), {x.rank()}), {indexes});
}

// Returns the indexes of the first `k` cells of a stable sort along the last axis.
Expr SelectTopK(const Expr& x, int64_t k, bool descending) {
  using enum ScalarOp;
  constexpr CellType kCell = CellType::kDouble;
  Graph& graph = x.graph();
  const int axis = x.rank() - 1;
  const int64_t size = x.size(axis);
  if (!ShouldSplitIntoChunks(size, k)) {
    const Expr ranks = Unsqueeze(SortRank(x, axis, descending), {axis});
    const Expr is_at_position =
        Apply(kEqual, CellType::kFloat, {ranks, Unsqueeze(Iota(graph, k), {1})});
    const Expr indexes =
        Apply(kSelect, kCell, {is_at_position, Iota(graph, size), Number(graph, 0)});
    return Squeeze(Reduce(Aggregator::kMax, kCell, indexes, {axis + 1}), {axis + 1});
  }

  const int64_t chunk_size = ComputeChunkSize(k);
  const int64_t chunk_count = size / chunk_size;
  const int64_t chunked_size = chunk_count * chunk_size;
  Shape chunked_shape = ResizeLastAxis(x.shape(), chunk_count);
  chunked_shape.push_back(chunk_size);
  const Expr chunks = Reshape(Slice(x, axis, 0, chunked_size), chunked_shape);
  const Expr indexes = Iota(graph, size);
  const Expr chunk_starts = Unsqueeze(Slice(indexes, 0, 0, chunk_count, chunk_size), {1});
  const Expr chunk_top_k = Apply(kAdd, kCell, {SelectTopK(chunks, k, descending), chunk_starts});
  const Expr remainder =
      Slice(Broadcast(indexes, x.shape()), axis, chunked_size, size - chunked_size);
  // Equal cells keep their order among the candidates.
  const Expr candidates =
      Concat({Reshape(chunk_top_k, ResizeLastAxis(x.shape(), chunk_count * k)), remainder}, axis);
  return TakeAlongLastAxis(candidates, SelectTopK(TakeAlongLastAxis(x, candidates), k, descending));
}

std::optional<TopKPattern> MatchLongTopK(const Graph& graph, NodeId id) {
  std::optional<TopKPattern> pattern = MatchTopK(graph, id);
  return pattern && ShouldSplitIntoChunks(graph[id].reduced[0], pattern->k) ? pattern
                                                                            : std::nullopt;
}

}  // namespace

std::optional<Program> ChunkTopKSelections(const Program& program) {
  bool has_candidate = false;
  for (NodeId id = 0; id < program.graph.size() && !has_candidate; ++id) {
    has_candidate = MatchLongTopK(program.graph, id).has_value();
  }
  if (!has_candidate) return std::nullopt;
  Program chunked = program;
  rewrites::Rewriter(chunked).ApplyRule<ReduceOp>([](const Expr& x) -> std::optional<Expr> {
    const std::optional<TopKPattern> pattern = MatchLongTopK(x.graph(), x.id());
    if (!pattern) return std::nullopt;
    const auto read_operand = [&](const Operand& operand) {
      return RemoveBroadcast(
          AlignToLoopAxes({x.graph(), operand.node}, operand, x.node().GetLoopShape()));
    };
    const Expr top_k = SelectTopK(read_operand(pattern->keys), pattern->k, pattern->descending);
    const Expr indexes = TakeAlongLastAxis(top_k, read_operand(pattern->positions));
    return Broadcast(Squeeze(indexes, {x.rank()}), x.shape());
  });
  return chunked;
}

}  // namespace oi::codegen
