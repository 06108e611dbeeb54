#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <utility>
#include <vector>

#include "engine/kernels/attention_tile.h"
#include "engine/steps/matmul/attention_steps.h"
#include "engine/steps/matmul/key_skipping.h"
#include "engine/thread_pool.h"
#include "expression/patterns.h"

namespace oi {
namespace {

// With fewer queries, most lanes would be idle.
constexpr int64_t kMinTiledQueries = 6;

std::optional<BandedMask> MatchBandAlongAxis(const Graph& graph, const Operand& mask,
                                             int query_axis, int key_axis) {
  return HasAxis(mask, query_axis) ? MatchBandedMask(graph, mask, key_axis) : std::nullopt;
}

// Returns an upper bound of the cells of node `id`, which has `view`, or infinity if one may be
// NaN.
double FindUpperBound(NodeId id, const View& view, const StepBuilder& builder) {
  const Node& node = builder.graph()[id];
  if (node.range.IsFinite()) return node.range.high;
  if (node.stage != Stage::kConstant) return kInfinity;
  double bound = -kInfinity;
  const Array& cells = builder.GetConstantBuffer(view.buffer);
  for (int64_t i = 0, size = cells.size(); i < size; ++i) {
    bound = std::isnan(cells.LoadCell(i)) ? kInfinity : std::max(bound, cells.LoadCell(i));
  }
  return bound;
}

// Processes one head at a time, so its memory is linear in the number of keys.
class TiledAttentionStep final : public Step {
 public:
  TiledAttentionStep(LogitLayout layout, const AttentionPattern& pattern, int query_axis,
                     StepBuilder& builder)
      : layout_(std::move(layout)), kernels_(AttentionKernels::Select(builder.simd())) {
    for (const LogitPattern::Mask& mask : pattern.logits.masks) BindMask(mask, query_axis, builder);
    heads_ = layout_.loops;
    for (GemmLoop* loop : {&head_size_, &keys_, &columns_}) {
      *loop = heads_.back();
      heads_.pop_back();
    }
    queries_ = heads_[query_axis];
    heads_.erase(heads_.begin() + query_axis);
    heads_.insert(heads_.begin(), layout_.documents);
    tile_ = {.query_row_stride = queries_.strides[kQueries],
             .query_column_stride = head_size_.strides[kQueries],
             .result_row_stride = queries_.strides[kResult],
             .head_size = head_size_.size(),
             .value_size = columns_.size(),
             .scale = layout_.scale,
             .zero_nan = pattern.zero_nan};

    const auto align = [](int64_t cells) {
      return static_cast<int64_t>(RoundUpToOddCacheLines(cells * sizeof(float)) / sizeof(float));
    };
    value_stride_ = RoundUp(tile_.value_size, kernels_.lanes);
    keys_offset_ = align(kernels_.count_scratch_cells(tile_.head_size, tile_.value_size));
    values_offset_ =
        keys_offset_ +
        align((keys_.size() + AttentionTile::kKeyPadding) * tile_.head_size + kernels_.lanes);
    worker_cells_ = values_offset_ + align(keys_.size() * value_stride_);
    scratch_ = builder.AllocateScratch(builder.thread_count() * worker_cells_ * sizeof(float));
  }

  void Run(const Frame& frame) const override {
    int64_t head_count = 1;
    for (const GemmLoop& loop : heads_) head_count *= loop.GetTripCount(frame);
    const int64_t query_count = queries_.GetTripCount(frame);
    const int64_t key_count = keys_.GetTripCount(frame);
    const int64_t tile_count = CeilDiv(query_count, kernels_.max_query_count);
    const double flops = 2.0 * static_cast<double>(head_count * query_count * key_count) *
                         static_cast<double>(tile_.head_size + tile_.value_size);
    ParallelFor(
        frame.pool, head_count * tile_count, flops, [&](int64_t begin, int64_t end, int worker) {
          Worker state{frame.GetData<float>(scratch_) + worker * worker_cells_, key_count};
          for (int64_t head = begin / tile_count; head * tile_count < end; ++head) {
            const int64_t first_tile = std::max<int64_t>(begin - head * tile_count, 0);
            const int64_t end_query = (end - head * tile_count) * kernels_.max_query_count;
            RunHead(frame, GetHeadOffsets(frame, head), first_tile * kernels_.max_query_count,
                    std::min(end_query, query_count), state);
          }
        });
  }

 private:
  struct Mask {
    TileMask tile;
    std::vector<int64_t> diagonals;
  };

  // The scratch memory of a thread, and the keys and values that it contains.
  struct Worker {
    float* scratch = nullptr;
    int64_t key_count = 0;
    const float* keys = nullptr;
    const float* values = nullptr;
    float key_magnitude = 0;
    float value_magnitude = 0;
  };

  void BindMask(const LogitPattern::Mask& mask, int query_axis, StepBuilder& builder) {
    const int buffer = kFirstMask + static_cast<int>(masks_.size());
    const int key_axis = static_cast<int>(layout_.loops.size()) - 2;
    Mask& bound = masks_.emplace_back(Mask{{mask.kind, mask.fill}});
    if (const auto band = MatchBandAlongAxis(builder.graph(), mask.operand, query_axis, key_axis)) {
      std::vector<double> values;
      for (const BandSegment& segment : band->segments) {
        bound.diagonals.push_back(segment.first_diagonal);
        values.push_back(segment.value);
      }
      const View table = band->table != kNoNode
                             ? builder.GetReadView(band->table)
                             : builder.AddConstant(
                                   Array::FromValues(CellType::kFloat, {std::ssize(values)}, values)
                                       .View({std::ssize(values), 2}, {1, 0}));
      layout_.BindBuffer(buffer, {band->table, {Operand::kIndexed, key_axis}}, table);
      bound.tile.segment_stride = table.strides[0];
    } else {
      const View view = builder.GetReadView(mask.operand.node);
      layout_.BindBuffer(buffer, mask.operand, view);
      if (std::abs(layout_.loops[key_axis].strides[buffer]) > 1) {
        const auto [operand, dense] =
            ReadWithInnermostAxis(mask.operand, key_axis, CellType::kFloat, builder);
        layout_.BindBuffer(buffer, operand, dense);
      }
      if (layout_.loops[query_axis].strides[buffer] == 0) {
        bound.diagonals.push_back(-layout_.loops[query_axis].size());
      } else if (mask.kind == MaskKind::kAdd) {
        max_bias_ += std::max(FindUpperBound(mask.operand.node, view, builder), 0.0);
      }
    }
    if (!bound.diagonals.empty()) bound.diagonals.push_back(layout_.loops[key_axis].size());
    bound.tile.query_stride = layout_.loops[query_axis].strides[buffer];
    bound.tile.key_stride = layout_.loops[key_axis].strides[buffer];
  }

  GemmOffsets GetHeadOffsets(const Frame& frame, int64_t head) const {
    GemmOffsets offsets = {};
    for (size_t level = heads_.size(); level-- > 0;) {
      const int64_t trip_count = heads_[level].GetTripCount(frame);
      heads_[level].Advance(offsets, head % trip_count);
      head /= trip_count;
    }
    return offsets;
  }

  // The heads of a group share one copy.
  void CopyKeysAndValues(const float* keys, const float* values, Worker& worker) const {
    if (std::exchange(worker.keys, keys) != keys) {
      float* copy = worker.scratch + keys_offset_;
      worker.key_magnitude =
          kernels_.copy_rows(keys, keys_.strides[kKeys], head_size_.strides[kKeys],
                             worker.key_count, tile_.head_size, copy, tile_.head_size);
      std::fill_n(copy + worker.key_count * tile_.head_size,
                  AttentionTile::kKeyPadding * tile_.head_size, 0.0F);
    }
    if (std::exchange(worker.values, values) != values) {
      worker.value_magnitude = kernels_.copy_rows(
          values, keys_.strides[kValues], columns_.strides[kValues], worker.key_count,
          tile_.value_size, worker.scratch + values_offset_, value_stride_);
    }
  }

  void RunHead(const Frame& frame, const GemmOffsets& offsets, int64_t first_query,
               int64_t end_query, Worker& worker) const {
    CopyKeysAndValues(layout_.GetData(kKeys, frame, offsets),
                      layout_.GetData(kValues, frame, offsets), worker);
    std::array<TileMask, LogitPattern::kMaxMaskCount> masks;
    for (int i = 0; i < std::ssize(masks_); ++i) {
      masks[i] = masks_[i].tile;
      masks[i].data = layout_.GetData(kFirstMask + i, frame, offsets);
      masks[i].diagonals = masks_[i].diagonals;
    }
    AttentionTile tile = tile_;
    tile.queries = layout_.GetData(kQueries, frame, offsets);
    tile.result = layout_.GetData(kResult, frame, offsets);
    tile.keys = worker.scratch + keys_offset_;
    tile.values = worker.scratch + values_offset_;
    tile.masks = std::span(masks).first(masks_.size());
    tile.scratch = worker.scratch;

    // Zero times a value that is not finite is NaN, so such a value cannot be skipped.
    const KeySkipper skipper(tile.masks, worker.key_count,
                             std::isfinite(worker.value_magnitude) ? max_bias_ : kInfinity,
                             static_cast<double>(tile.head_size) * worker.key_magnitude);
    const auto attend = [&](const KeyRange& keys) {
      tile.key_begin = keys.begin;
      tile.key_end = keys.end;
      return kernels_.attend(tile);
    };
    const KeyRange all_keys{0, worker.key_count};
    for (int64_t query = first_query; query < end_query; query += kernels_.max_query_count) {
      tile.first_query = query;
      tile.query_count = std::min(kernels_.max_query_count, end_query - query);
      const KeyRange keys = skipper.FindUnmaskedKeys(query, query + tile.query_count);
      const AttentionBounds bounds = attend(keys);
      if (keys != all_keys && !skipper.AreMaskedWeightsZero(bounds)) attend(all_keys);
    }
  }

  LogitLayout layout_;
  AttentionKernels kernels_;
  std::vector<Mask> masks_;
  double max_bias_ = 0;
  GemmLoops heads_;
  GemmLoop queries_;
  GemmLoop keys_;
  GemmLoop head_size_;
  GemmLoop columns_;
  AttentionTile tile_;  // The fields that all tiles share.

  // The scratch memory of a thread: that of the kernel, the keys, and the values.
  BufferId scratch_ = 0;
  int64_t keys_offset_ = 0;
  int64_t values_offset_ = 0;
  int64_t value_stride_ = 0;
  int64_t worker_cells_ = 0;
};

}  // namespace

std::optional<int> FindTiledQueryAxis(const AttentionPattern& pattern, const Node& root) {
  std::optional<int> longest;
  for (int axis = 0; axis + 1 < root.rank(); ++axis) {
    if (HasAxis(pattern.logits.key, axis) || HasAxis(pattern.value, axis)) continue;
    if (root.shape[axis] >= (longest ? root.shape[*longest] : kMinTiledQueries)) longest = axis;
  }
  return longest;
}

NodeId GetTiledMaskInput(const Graph& graph, const Operand& mask, int query_axis, int key_axis) {
  const std::optional<BandedMask> band = MatchBandAlongAxis(graph, mask, query_axis, key_axis);
  return band ? band->table : mask.node;
}

std::unique_ptr<Step> MakeTiledAttentionStep(LogitLayout layout, const AttentionPattern& pattern,
                                             int query_axis, StepBuilder& builder) {
  return std::make_unique<TiledAttentionStep>(std::move(layout), pattern, query_axis, builder);
}

}  // namespace oi
