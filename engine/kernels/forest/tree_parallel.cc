// The columns of a row (see quantized_forest.h) fit in a few registers, from which each lane
// selects the column that its tree's next split reads. This file uses intrinsics, since Highway 1.0
// cannot permute bytes across a full vector.
#include "engine/kernels/forest/tree_parallel.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/math.h"
#include "engine/step.h"

#define OI_VBMI [[gnu::target("avx512f,avx512bw,avx512vl,avx512vbmi,popcnt")]]

namespace oi {
namespace {

constexpr int kLanes = 64;
constexpr int kPageColumns = 256;

// A coarse search compares every eighth threshold, and a fine search the thresholds in between.
constexpr int kCoarseCount = 16;
constexpr int kFineCount = 8;

// Return how many of 8 or 16 `thresholds` are <= `x`.
OI_VBMI inline int ComputeRank8(float x, const float* thresholds) {
  return __builtin_popcount(
      _mm256_cmp_ps_mask(_mm256_set1_ps(x), _mm256_loadu_ps(thresholds), _CMP_GE_OQ));
}
OI_VBMI inline int ComputeRank16(float x, const float* thresholds) {
  return __builtin_popcount(
      _mm512_cmp_ps_mask(_mm512_set1_ps(x), _mm512_loadu_ps(thresholds), _CMP_GE_OQ));
}
OI_VBMI inline int ComputeRank8(double x, const double* thresholds) {
  return __builtin_popcount(
      _mm512_cmp_pd_mask(_mm512_set1_pd(x), _mm512_loadu_pd(thresholds), _CMP_GE_OQ));
}
OI_VBMI inline int ComputeRank16(double x, const double* thresholds) {
  return ComputeRank8(x, thresholds) + ComputeRank8(x, thresholds + 8);
}

struct alignas(kCacheLineBytes) ByteVector {
  OI_VBMI __m512i Load() const { return _mm512_load_si512(bytes); }
  uint8_t bytes[kLanes];
};

// One split of each tree of a group.
struct SplitVector {
  ByteVector column;  // Within its page.
  ByteVector mask;
  ByteVector rank;
  ByteVector first_leaf;
  ByteVector first_high_leaf;
};

OI_VBMI inline __m512i SelectColumns(const ByteVector* page, __m512i column) {
  return _mm512_mask_blend_epi8(_mm512_movepi8_mask(column),
                                _mm512_permutex2var_epi8(page[0].Load(), column, page[1].Load()),
                                _mm512_permutex2var_epi8(page[2].Load(), column, page[3].Load()));
}

// If page_count > 1, pages[i] contains the page of each lane's column in splits[i].
OI_VBMI ByteVector FindLeaves(std::span<const SplitVector> splits, const ByteVector* pages,
                              int page_count, const ByteVector* columns) {
  __m512i leaf = _mm512_setzero_si512();
  for (size_t i = 0; i < splits.size(); ++i) {
    const SplitVector& split = splits[i];
    __m512i x = SelectColumns(columns, split.column.Load());
    for (int page = 1; page < page_count; ++page) {
      x = _mm512_mask_blend_epi8(
          _mm512_cmpeq_epi8_mask(pages[i].Load(), _mm512_set1_epi8(page)), x,
          SelectColumns(columns + page * kPageColumns / kLanes, split.column.Load()));
    }
    // Only the final comparison and blend depend on the previous split.
    const __m512i first_leaf = split.first_leaf.Load();
    const __m512i next = _mm512_mask_blend_epi8(
        _mm512_cmpgt_epi8_mask(_mm512_and_si512(x, split.mask.Load()), split.rank.Load()),
        first_leaf, split.first_high_leaf.Load());
    leaf = _mm512_mask_blend_epi8(_mm512_cmpeq_epi8_mask(leaf, first_leaf), leaf, next);
  }
  ByteVector leaves;
  _mm512_store_si512(leaves.bytes, leaf);
  return leaves;
}

int CountPages(const QuantizedForest& forest) {
  return static_cast<int>(CeilDiv(forest.column_count, kPageColumns));
}

template <typename Feature>
class TreeParallelKernel final : public ForestKernel {
 public:
  TreeParallelKernel(const QuantizedForest& forest, CellType score_type)
      : target_count_(forest.target_count),
        page_count_(CountPages(forest)),
        set_test_columns_(forest.set_test_columns),
        values_(forest.values),
        score_type_(score_type) {
    for (const QuantizedForest::RankColumn& column : forest.rank_columns) AddSearchTable(column);
    for (const auto trees : GroupTrees(forest.trees, kLanes)) AddGroup(forest, trees);
  }

  const char* name() const override { return "trees in lanes"; }

  double EstimateCycles(int64_t rows) const override {
    return rows * ((6.0 + 3 * page_count_) * splits_.size() + 2.0 * leaf_ranges_.size() +
                   7.0 * search_tables_.size());
  }

  size_t scratch_bytes() const override {
    return page_count_ * kPageColumns + target_count_ * sizeof(double);
  }

  void Score(const ForestRows& rows, void* scratch) const override {
    auto* columns = static_cast<int8_t*>(scratch);
    const std::span sums(reinterpret_cast<double*>(columns + page_count_ * kPageColumns),
                         target_count_);
    for (int64_t row = 0; row < rows.count; ++row) {
      FillColumns(static_cast<const Feature*>(rows.features) + row * rows.feature_row_stride,
                  columns);
      std::ranges::fill(sums, 0);
      for (const Group& group : groups_) {
        AccumulateLeaves(group, static_cast<const ByteVector*>(scratch), sums.data());
      }
      StoreCells(score_type_, sums, rows.scores, row * rows.score_row_stride, 1);
    }
  }

 private:
  struct SearchTable {
    int64_t offset;
    size_t first_fine;
  };

  template <int kCount>
  struct alignas(kCount * sizeof(Feature)) Thresholds {
    Feature values[kCount];
  };

  struct LeafRange {
    uint32_t first_value;
    uint32_t count;
  };

  struct Group {
    size_t first_split;
    size_t split_count;
    size_t first_tree;
    size_t tree_count;
    int32_t first_target;
    int32_t target_count;
  };

  // Unused entries are NaN, for which `x >= threshold` is always false.
  void AddSearchTable(const QuantizedForest::RankColumn& column) {
    const std::vector<double>& sorted = column.thresholds;
    const auto get_threshold = [&](size_t i) { return i < sorted.size() ? sorted[i] : NAN; };
    search_tables_.push_back({column.offset, fine_.size()});
    coarse_.emplace_back();
    for (size_t i = 0; i < kCoarseCount; ++i)
      coarse_.back().values[i] = get_threshold((i + 1) * kFineCount - 1);
    for (size_t first = 0; first <= sorted.size(); first += kFineCount) {
      fine_.emplace_back();
      for (size_t i = 0; i < kFineCount; ++i) fine_.back().values[i] = get_threshold(first + i);
    }
  }

  void AddGroup(const QuantizedForest& forest, std::span<const QuantizedForest::Tree> trees) {
    const size_t steps =
        std::ranges::max(trees, {}, &QuantizedForest::Tree::split_count).split_count;
    const size_t first = splits_.size();
    groups_.push_back({first, steps, leaf_ranges_.size(), trees.size(), trees[0].first_target,
                       trees[0].target_count});
    splits_.resize(first + steps);
    if (page_count_ > 1) pages_.resize(first + steps);
    for (size_t lane = 0; lane < trees.size(); ++lane) {
      const QuantizedForest::Tree& tree = trees[lane];
      leaf_ranges_.push_back(
          {static_cast<uint32_t>(tree.first_value), static_cast<uint32_t>(tree.leaf_count())});
      for (int step = 0; step < tree.split_count; ++step) {
        const QuantizedForest::Split& split = forest.splits[tree.first_split + step];
        SplitVector& dst = splits_[first + step];
        if (page_count_ > 1) pages_[first + step].bytes[lane] = split.column / kPageColumns;
        dst.column.bytes[lane] = split.column % kPageColumns;
        dst.mask.bytes[lane] = split.mask;
        dst.rank.bytes[lane] = split.rank;
        dst.first_leaf.bytes[lane] = split.first_leaf;
        dst.first_high_leaf.bytes[lane] = split.first_high_leaf;
      }
    }
  }

  OI_VBMI void FillColumns(const Feature* row, int8_t* __restrict columns) const {
    for (const QuantizedForest::SetTestColumns& feature_columns : set_test_columns_) {
      std::memcpy(columns + feature_columns.first, feature_columns.GetResults(row),
                  feature_columns.count);
    }
    const Thresholds<kCoarseCount>* coarse = coarse_.data();
    const Thresholds<kFineCount>* fine = fine_.data();
    for (const SearchTable& search : search_tables_) {
      const Feature x = row[search.offset];
      const size_t coarse_rank = ComputeRank16(x, coarse++->values);
      *columns++ = kFineCount * coarse_rank +
                   ComputeRank8(x, fine[search.first_fine + coarse_rank].values) - std::isnan(x);
    }
  }

  OI_VBMI void AccumulateLeaves(const Group& group, const ByteVector* columns, double* sums) const {
    const ByteVector leaf_indexes = FindLeaves(
        {splits_.data() + group.first_split, group.split_count},
        page_count_ > 1 ? pages_.data() + group.first_split : nullptr, page_count_, columns);
    const LeafRange* leaves = &leaf_ranges_[group.first_tree];
    for (size_t t = 0; t < group.target_count; ++t) {
      double sum = sums[group.first_target + t];
#pragma GCC unroll 4
      for (size_t lane = 0; lane < group.tree_count; ++lane) {
        sum +=
            values_[leaves[lane].first_value + t * leaves[lane].count + leaf_indexes.bytes[lane]];
      }
      sums[group.first_target + t] = sum;
    }
  }

  int64_t target_count_;
  int page_count_;
  std::vector<SearchTable> search_tables_;
  std::vector<Thresholds<kCoarseCount>> coarse_;  // One per search table.
  std::vector<Thresholds<kFineCount>> fine_;
  std::vector<QuantizedForest::SetTestColumns> set_test_columns_;
  std::vector<Group> groups_;
  std::vector<SplitVector> splits_;
  std::vector<ByteVector> pages_;
  std::vector<LeafRange> leaf_ranges_;  // One per tree.
  std::vector<double> values_;
  CellType score_type_;
};

}  // namespace

std::unique_ptr<ForestKernel> MakeTreeParallelKernel(const QuantizedForest& forest,
                                                     const ForestLayout& layout, SimdTarget simd) {
  // Beyond these limits traversal is faster: column selection is too slow, or most lanes are
  // unused.
  constexpr int kMaxPages = 8;
  constexpr size_t kMinTreesPerGroup = 4;
  if (simd != SimdTarget::kAvx512 || !__builtin_cpu_supports("avx512vbmi") ||
      CountPages(forest) > kMaxPages || forest.values.size() > UINT32_MAX ||
      GroupTrees(forest.trees, kLanes).size() * kMinTreesPerGroup > forest.trees.size()) {
    return nullptr;
  }
  if (layout.feature_type == CellType::kDouble) {
    return std::make_unique<TreeParallelKernel<double>>(forest, layout.score_type);
  }
  return std::make_unique<TreeParallelKernel<float>>(forest, layout.score_type);
}

}  // namespace oi

#else

namespace oi {

std::unique_ptr<ForestKernel> MakeTreeParallelKernel(const QuantizedForest&, const ForestLayout&,
                                                     SimdTarget) {
  return nullptr;
}

}  // namespace oi

#endif
