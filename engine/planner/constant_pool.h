#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/planner/buffer_table.h"
#include "engine/planner/constant_evaluator.h"

namespace oi {

// Stores and packs the constants of a plan, once for each distinct array and format. The methods
// implement those of the same names in StepBuilder.
class ConstantPool {
 public:
  // `cache` may be null.
  ConstantPool(ConstantEvaluator& evaluator, SimdTarget simd, WeightCache* cache,
               BufferTable& buffer_table)
      : evaluator_(evaluator), simd_(simd), cache_(cache), buffer_table_(buffer_table) {}

  Array GetConstant(NodeId id);
  View AddConstant(const Array& cells);
  std::shared_ptr<const void> PackWeights(const Array& weights, std::string_view format,
                                          const std::function<std::shared_ptr<const void>()>& pack);

 private:
  ConstantEvaluator& evaluator_;
  SimdTarget simd_;
  WeightCache* cache_;
  BufferTable& buffer_table_;

  // The keys contain addresses. `constant_views_` and `constants_` keep those buffers alive, so
  // that an address cannot be reused for other data.
  using ArrayKey = std::tuple<Array::Address, CellType, Shape, Strides>;
  absl::flat_hash_map<ArrayKey, std::pair<Array, View>> constant_views_;
  absl::flat_hash_map<Array::Address, Array> constants_;
  absl::flat_hash_map<std::pair<ArrayKey, std::string>, std::shared_ptr<const void>> packed_;
};

}  // namespace oi
