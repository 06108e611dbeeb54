#include "engine/planner/constant_pool.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "engine/weight_cache.h"

namespace oi {
namespace {

// A smaller constant is copied, to align it and to release any larger buffer that it is a view of.
// A larger one, such as an embedding table, is shared with the model if it is row-major.
constexpr size_t kMinSharedBytes = size_t{1} << 18;

Array CopyOrShareConstant(const Array& cells) {
  const size_t bytes = cells.size() * GetCellBytes(cells.cell());
  if (bytes >= kMinSharedBytes) return cells.ToContiguous();
  std::shared_ptr<std::byte> copy = AllocateAligned(bytes);
  std::memcpy(copy.get(), cells.ToContiguous().data(), bytes);
  return {cells.cell(), cells.shape(), std::move(copy)};
}

// Returns `cells` with each broadcast axis (stride 0) reduced to size 1.
Array CollapseBroadcastAxes(const Array& cells) {
  Shape shape = cells.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (cells.strides()[axis] == 0) shape[axis] = 1;
  }
  return cells.View(std::move(shape), cells.strides());
}

}  // namespace

Array ConstantPool::GetConstant(NodeId id) {
  Array cells = evaluator_.Evaluate(id);
  constants_.try_emplace(cells.GetAddress(), cells);
  return cells;
}

View ConstantPool::AddConstant(const Array& cells) {
  const auto [entry, is_new] = constant_views_.try_emplace(
      {cells.GetAddress(), cells.cell(), cells.shape(), cells.strides()}, cells, View{});
  View& view = entry->second.second;
  if (!is_new) return view;

  const Array collapsed = CollapseBroadcastAxes(cells);
  const auto store = [&] {
    const auto owner = std::make_shared<const Array>(CopyOrShareConstant(collapsed.Decode()));
    return std::shared_ptr<const void>(owner, owner->data());
  };
  const Array stored(cells.cell(), collapsed.shape(), PackWeights(collapsed, "cells", store));
  view = {buffer_table_.AddConstant(stored), cells.cell(), 0, 0, stored.strides()};
  for (size_t axis = 0; axis < view.strides.size(); ++axis) {
    if (collapsed.shape()[axis] != cells.shape()[axis]) view.strides[axis] = 0;
  }
  return view;
}

std::shared_ptr<const void> ConstantPool::PackWeights(
    const Array& weights, std::string_view format,
    const std::function<std::shared_ptr<const void>()>& pack) {
  const auto pack_or_share = [&] {
    if (cache_ == nullptr) return pack();
    return cache_->GetOrPack(weights, absl::StrCat(GetSimdTargetName(simd_), " ").append(format),
                             pack);
  };
  if (!constants_.contains(weights.GetAddress())) return pack_or_share();
  // Memoised, because every iteration of an unrolled recurrence packs the same weights.
  auto& packed =
      packed_[{{weights.GetAddress(), weights.cell(), weights.shape(), weights.strides()},
               std::string(format)}];
  if (packed == nullptr) packed = pack_or_share();
  return packed;
}

}  // namespace oi
