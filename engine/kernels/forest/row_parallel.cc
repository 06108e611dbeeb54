// Scores a tile of rows in three stages: a binary search computes each column's ranks, every split
// of a tree is applied to all rows (see quantized_forest.h), and the leaf values are looked up.
#include "engine/kernels/forest/row_parallel.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/math.h"
#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "engine/kernels/forest/row_parallel.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

namespace hn = hwy::HWY_NAMESPACE;

using ByteTag = hn::ScalableTag<int8_t>;
constexpr int kLanes = hn::MaxLanes(ByteTag());
constexpr int kTileRows = 2 * kLanes;

// The splits of a tree form a dependency chain, so several trees are interleaved.
constexpr int kInterleavedTrees = 4;

constexpr int kMaxLevels = std::bit_width(unsigned{QuantizedForest::kMaxThresholds});

// Floating-point values are processed in batches of this many vectors; a batch of floats
// corresponds to one byte vector. A batch stays in registers only if the loops over it are
// unrolled.
constexpr int kBatchVectors = 4;

template <typename Real>
struct RealVectors {
  using Tag = hn::ScalableTag<Real>;
  using IndexTag = hn::RebindToSigned<Tag>;
  using Vector = hn::Vec<Tag>;
  using Indexes = hn::Vec<IndexTag>;
  static constexpr int kLaneCount = hn::MaxLanes(Tag());

  // Up to this table size, permuting each vector of the table is faster than a gather.
  static constexpr int kMaxPermutedTableSize = 16 * kLaneCount;

  // values[p] = table[indexes[p]]. `table` must be readable for one vector beyond `size`.
  static HWY_INLINE void LookUpTable(const Real* table, int size, const Indexes* indexes,
                                     Vector* values) {
    const Tag d;
    const IndexTag di;
    if (size > kMaxPermutedTableSize) {
      HWY_UNROLL(8)
      for (int p = 0; p < kBatchVectors; ++p) values[p] = hn::GatherIndex(d, table, indexes[p]);
      return;
    }
    const auto permute = [&](int first, int p) HWY_ATTR {
      const auto lanes = hn::IndicesFromVec(d, hn::And(indexes[p], hn::Set(di, kLaneCount - 1)));
      return hn::TableLookupLanes(hn::LoadU(d, table + first), lanes);
    };
    HWY_UNROLL(8)
    for (int p = 0; p < kBatchVectors; ++p) values[p] = permute(0, p);
    for (int first = kLaneCount; first < size; first += kLaneCount) {
      HWY_UNROLL(8)
      for (int p = 0; p < kBatchVectors; ++p) {
        const auto in_range = hn::RebindMask(d, hn::Gt(indexes[p], hn::Set(di, first - 1)));
        values[p] = hn::IfThenElse(in_range, permute(first, p), values[p]);
      }
    }
  }

  // `search` contains a complete binary tree of thresholds, in level order.
  static HWY_INLINE void ComputeRanks(const Real* search, int levels, const Real* cells,
                                      int8_t* ranks) {
    const Tag d;
    const IndexTag di;
    const hn::Rebind<uint8_t, Tag> narrow;
    Indexes indexes[kBatchVectors];
    HWY_UNROLL(8)
    for (Indexes& index : indexes) index = hn::Zero(di);
    HWY_UNROLL(8)
    for (int level = 0; level < kMaxLevels; ++level) {
      if (level == levels) break;
      const int size = 1 << level;
      Vector thresholds[kBatchVectors];
      LookUpTable(search + size - 1, size, indexes, thresholds);
      HWY_UNROLL(8)
      for (int p = 0; p < kBatchVectors; ++p) {
        const auto high =
            hn::RebindMask(di, hn::Ge(hn::Load(d, cells + p * kLaneCount), thresholds[p]));
        indexes[p] = hn::Sub(hn::Add(indexes[p], indexes[p]), hn::VecFromMask(di, high));
      }
    }
    HWY_UNROLL(8)
    for (int p = 0; p < kBatchVectors; ++p) {
      const auto is_nan = hn::RebindMask(di, hn::IsNaN(hn::Load(d, cells + p * kLaneCount)));
      const auto rank = hn::Or(indexes[p], hn::VecFromMask(di, is_nan));
      hn::StoreU(hn::TruncateTo(narrow, hn::BitCast(hn::RebindToUnsigned<Tag>(), rank)), narrow,
                 reinterpret_cast<uint8_t*>(ranks) + p * kLaneCount);
    }
  }
};

// Adds the leaf values of kLanes rows to the `sums` of one target. `leaves` is [tree][row].
HWY_INLINE void AddFloatLeaves(std::span<const QuantizedForest::Tree> trees, const float* values,
                               int64_t target, const uint8_t* leaves, double* sums) {
  using Floats = RealVectors<float>;
  using Doubles = RealVectors<double>;
  const Doubles::Tag d;
  const hn::Half<Floats::Tag> half;
  const hn::Rebind<uint8_t, Floats::Tag> narrow;
  Doubles::Vector totals[2 * kBatchVectors];
  HWY_UNROLL(8)
  for (int p = 0; p < 2 * kBatchVectors; ++p)
    totals[p] = hn::Load(d, sums + p * Doubles::kLaneCount);
  for (const QuantizedForest::Tree& tree : trees) {
    Floats::Indexes indexes[kBatchVectors];
    HWY_UNROLL(8)
    for (int p = 0; p < kBatchVectors; ++p) {
      indexes[p] =
          hn::PromoteTo(Floats::IndexTag(), hn::LoadU(narrow, leaves + p * Floats::kLaneCount));
    }
    Floats::Vector leaf_values[kBatchVectors];
    Floats::LookUpTable(values + tree.GetFirstValueIndex(target), tree.leaf_count(), indexes,
                        leaf_values);
    HWY_UNROLL(8)
    for (int p = 0; p < kBatchVectors; ++p) {
      totals[2 * p] = hn::Add(totals[2 * p], hn::PromoteTo(d, hn::LowerHalf(half, leaf_values[p])));
      totals[2 * p + 1] =
          hn::Add(totals[2 * p + 1], hn::PromoteTo(d, hn::UpperHalf(half, leaf_values[p])));
    }
    leaves += kTileRows;
  }
  HWY_UNROLL(8)
  for (int p = 0; p < 2 * kBatchVectors; ++p)
    hn::Store(totals[p], d, sums + p * Doubles::kLaneCount);
}

// A byte replicated four times, since a broadcast load needs at least 32 bits.
class BroadcastByte {
 public:
  BroadcastByte() = default;
  explicit BroadcastByte(uint8_t byte) : replicated_(byte * 0x01010101U) {}

  HWY_INLINE hn::Vec<ByteTag> Load() const {
    return hn::BitCast(ByteTag(), hn::Set(hn::ScalableTag<uint32_t>(), replicated_));
  }

 private:
  uint32_t replicated_ = 0;
};

struct Split {
  uint32_t offset = 0;  // Of its column, in bytes.
  BroadcastByte mask;
  BroadcastByte rank;
  BroadcastByte first_leaf;
  BroadcastByte first_high_leaf;

  HWY_INLINE hn::Vec<ByteTag> Apply(const int8_t* columns, hn::Vec<ByteTag> leaf) const {
    const auto high =
        hn::Gt(hn::And(hn::Load(ByteTag(), columns + offset), mask.Load()), rank.Load());
    return hn::IfThenElse(hn::And(high, hn::Eq(leaf, first_leaf.Load())), first_high_leaf.Load(),
                          leaf);
  }
};

// `splits` is [step][tree], and `leaves` is [tree][row].
template <int kVectors>
HWY_NOINLINE void FindLeaves(const Split* splits, int steps, const int8_t* columns,
                             uint8_t* leaves) {
  constexpr int kTraversals = kInterleavedTrees * kVectors;
  hn::Vec<ByteTag> indexes[kTraversals];
  for (auto& leaf : indexes) leaf = hn::Zero(ByteTag());
  for (int step = 0; step < steps; ++step, splits += kInterleavedTrees) {
    HWY_UNROLL(8)
    for (int i = 0; i < kTraversals; ++i) {
      indexes[i] = splits[i / kVectors].Apply(columns + i % kVectors * kLanes, indexes[i]);
    }
  }
  HWY_UNROLL(8)
  for (int i = 0; i < kTraversals; ++i) {
    uint8_t* dst = leaves + i / kVectors * kTileRows + i % kVectors * kLanes;
    hn::Store(indexes[i], ByteTag(), reinterpret_cast<int8_t*>(dst));
  }
}

template <typename Feature>
class RowParallelKernel final : public ForestKernel {
 public:
  RowParallelKernel(const QuantizedForest& forest, CellType score_type)
      : target_count_(forest.target_count),
        column_count_(forest.column_count),
        set_test_columns_(forest.set_test_columns),
        trees_(forest.trees),
        score_type_(score_type) {
    for (const QuantizedForest::RankColumn& column : forest.rank_columns) AddSearchTable(column);
    thresholds_.resize(thresholds_.size() + RealVectors<Feature>::kLaneCount);
    splits_.reserve(forest.splits.size() * 9 / 8);  // Includes capacity for padding.
    for (const auto trees : GroupTrees(trees_, kInterleavedTrees)) AddGroup(forest, trees);
    if (std::ranges::all_of(forest.values, [](double x) { return static_cast<float>(x) == x; })) {
      float_values_.resize(forest.values.size() + RealVectors<float>::kLaneCount);
      std::ranges::copy(forest.values, float_values_.begin());
    } else {
      double_values_ = forest.values;
    }
  }

  const char* name() const override { return "rows in lanes"; }

  double EstimateCycles(int64_t rows) const override {
    const double per_vector = 2.0 * splits_.size() + 0.25 * float_values_.size() +
                              10.0 * trees_.size() + 60.0 * search_tables_.size();
    const double per_row = column_count_ + (double_values_.empty() ? 0 : trees_.size());
    return (0.5 + 0.75 * CeilDiv(rows, kLanes)) * per_vector + rows * per_row;
  }

  size_t scratch_bytes() const override {
    return kTileRows * (target_count_ * sizeof(double) + column_count_);
  }

  void Score(const ForestRows& rows, void* scratch) const override {
    auto* sums = static_cast<double*>(scratch);                                   // [target][row]
    auto* columns = reinterpret_cast<int8_t*>(sums + target_count_ * kTileRows);  // [column][row]
    for (int64_t first = 0; first < rows.count; first += kTileRows) {
      const int count = std::min<int64_t>(kTileRows, rows.count - first);
      const Feature* tile =
          static_cast<const Feature*>(rows.features) + first * rows.feature_row_stride;
      FillRankColumns(tile, rows.feature_row_stride, count, columns);
      FillSetTestColumns(tile, rows.feature_row_stride, count, columns);
      std::fill_n(sums, target_count_ * kTileRows, 0);
      for (const Group& group : groups_) AccumulateLeaves(group, columns, count, sums);
      for (int64_t t = 0; t < target_count_; ++t) {
        StoreCells(score_type_, {sums + t * kTileRows, static_cast<size_t>(count)}, rows.scores,
                   first * rows.score_row_stride + t, rows.score_row_stride);
      }
    }
  }

 private:
  struct SearchTable {
    int64_t offset;
    size_t first_threshold;
    int levels;
  };

  struct Group {
    std::span<const QuantizedForest::Tree> trees;
    size_t first_split;
    int steps;
  };

  // Unused entries are NaN, for which `x >= threshold` is always false.
  void AddSearchTable(const QuantizedForest::RankColumn& column) {
    const int levels = std::bit_width(column.thresholds.size());
    search_tables_.push_back({column.offset, thresholds_.size(), levels});
    for (size_t gap = size_t{1} << levels; gap > 1; gap /= 2) {
      for (size_t i = gap / 2 - 1; i < size_t{1} << levels; i += gap) {
        thresholds_.push_back(i < column.thresholds.size() ? column.thresholds[i] : NAN);
      }
    }
  }

  void AddGroup(const QuantizedForest& forest, std::span<const QuantizedForest::Tree> trees) {
    const int steps = std::ranges::max(trees, {}, &QuantizedForest::Tree::split_count).split_count;
    const size_t first = splits_.size();
    groups_.push_back({trees, first, steps});
    splits_.resize(first + steps * kInterleavedTrees);
    for (size_t tree = 0; tree < trees.size(); ++tree) {
      for (int step = 0; step < trees[tree].split_count; ++step) {
        const QuantizedForest::Split& split = forest.splits[trees[tree].first_split + step];
        splits_[first + step * kInterleavedTrees + tree] = {
            static_cast<uint32_t>(split.column * kTileRows), BroadcastByte(split.mask),
            BroadcastByte(split.rank), BroadcastByte(split.first_leaf),
            BroadcastByte(split.first_high_leaf)};
      }
    }
  }

  void FillRankColumns(const Feature* tile, int64_t stride, int count, int8_t* columns) const {
    HWY_ALIGN Feature cells[kTileRows] = {};
    for (size_t c = 0; c < search_tables_.size(); ++c) {
      const SearchTable& search = search_tables_[c];
      if (c == 0 || search.offset != search_tables_[c - 1].offset) {
        const Feature* feature = tile + search.offset;
        HWY_UNROLL(8)
        for (int row = 0; row < count; ++row) cells[row] = feature[row * stride];
      }
      for (int row = 0; row < count; row += kBatchVectors * RealVectors<Feature>::kLaneCount) {
        RealVectors<Feature>::ComputeRanks(&thresholds_[search.first_threshold], search.levels,
                                           cells + row, columns + c * kTileRows + row);
      }
    }
  }

  void FillSetTestColumns(const Feature* tile, int64_t stride, int count, int8_t* columns) const {
    const int8_t* test_results[kTileRows];
    for (const QuantizedForest::SetTestColumns& feature_columns : set_test_columns_) {
      for (int row = 0; row < count; ++row)
        test_results[row] = feature_columns.GetResults(tile + row * stride);
      for (int32_t c = 0; c < feature_columns.count; ++c) {
        int8_t* column = columns + (feature_columns.first + c) * kTileRows;
        HWY_UNROLL(8)
        for (int row = 0; row < count; ++row) column[row] = test_results[row][c];
      }
    }
  }

  // Lanes beyond `count` contain arbitrary bytes, which still yield a valid leaf index.
  void AccumulateLeaves(const Group& group, const int8_t* columns, int count, double* sums) const {
    HWY_ALIGN uint8_t leaves[kInterleavedTrees * kTileRows];
    const auto find_leaves = count <= kLanes ? FindLeaves<1> : FindLeaves<2>;
    find_leaves(splits_.data() + group.first_split, group.steps, columns, leaves);
    for (int64_t t = 0; t < group.trees[0].target_count; ++t) {
      double* target = sums + (group.trees[0].first_target + t) * kTileRows;
      if (double_values_.empty()) {
        for (int row = 0; row < count; row += kLanes) {
          AddFloatLeaves(group.trees, float_values_.data(), t, leaves + row, target + row);
        }
        continue;
      }
      for (size_t i = 0; i < group.trees.size(); ++i) {
        const double* values = &double_values_[group.trees[i].GetFirstValueIndex(t)];
        HWY_UNROLL(8)
        for (int row = 0; row < count; ++row) target[row] += values[leaves[i * kTileRows + row]];
      }
    }
  }

  int64_t target_count_;
  int64_t column_count_;
  std::vector<SearchTable> search_tables_;
  std::vector<Feature> thresholds_;
  std::vector<QuantizedForest::SetTestColumns> set_test_columns_;
  std::vector<QuantizedForest::Tree> trees_;
  std::vector<Group> groups_;
  std::vector<Split> splits_;
  std::vector<float> float_values_;  // Used if all leaf values are exact in float.
  std::vector<double> double_values_;
  CellType score_type_;
};

std::unique_ptr<ForestKernel> MakeKernel(const QuantizedForest& forest,
                                         const ForestLayout& layout) {
  // A tile that is much larger than the cache yields no speedup.
  constexpr int64_t kMaxTileBytes = 16 << 20;
  if (kTileRows * (forest.target_count * sizeof(double) + forest.column_count) > kMaxTileBytes) {
    return nullptr;
  }
  if (layout.feature_type == CellType::kDouble) {
    return std::make_unique<RowParallelKernel<double>>(forest, layout.score_type);
  }
  return std::make_unique<RowParallelKernel<float>>(forest, layout.score_type);
}

#else

std::unique_ptr<ForestKernel> MakeKernel(const QuantizedForest&, const ForestLayout&) {
  return nullptr;
}

#endif

}  // namespace
}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

std::unique_ptr<ForestKernel> MakeRowParallelKernel(const QuantizedForest& forest,
                                                    const ForestLayout& layout, SimdTarget simd) {
  return OI_DISPATCH(simd, MakeKernel)(forest, layout);
}

}  // namespace oi
#endif
