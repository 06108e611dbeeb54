#include "engine/steps/matmul/logit_layout.h"

namespace oi {

LogitLayout::LogitLayout(const LogitPattern& pattern, const Node& root, StepBuilder& builder)
    : scale(static_cast<float>(pattern.scale)) {
  for (const int64_t size : root.GetLoopShape()) loops.emplace_back(size);
  loops.emplace_back(pattern.head_size);
  BindBuffer(kQueries, pattern.query, builder.GetReadView(pattern.query.node));
  BindBuffer(kKeys, pattern.key, builder.GetReadView(pattern.key.node));
  for (const LogitPattern::Mask& mask : pattern.masks) {
    // The kernels load a mask in vectors along the key axis.
    const auto [operand, view] =
        ReadWithInnermostAxis(mask.operand, root.rank(), CellType::kFloat, builder);
    BindBuffer(kFirstMask + static_cast<int>(masks_.size()), operand, view);
    masks_.push_back({mask.kind, mask.fill});
  }
}

void LogitLayout::BindBuffer(int buffer, const Operand& operand, const View& view) {
  views_[buffer] = view;
  SetStrides(buffer, operand, view, loops, documents);
}

std::span<const LogitMask> LogitLayout::GetMasks(const Frame& frame, const GemmOffsets& offsets,
                                                 const GemmLoop& rows,
                                                 LogitMaskArray& storage) const {
  for (int i = 0; i < std::ssize(masks_); ++i) {
    storage[i] = {masks_[i].kind, masks_[i].fill, GetData(kFirstMask + i, frame, offsets),
                  rows.strides[kFirstMask + i]};
  }
  return std::span(storage).first(masks_.size());
}

KernelMatch MakeKernelMatch(const LogitPattern& pattern, NodeId result) {
  KernelMatch match{.results = {result},
                    .intermediates = pattern.intermediates,
                    .inputs = {pattern.query.node, pattern.key.node}};
  for (const LogitPattern::Mask& mask : pattern.masks) match.inputs.push_back(mask.operand.node);
  return match;
}

}  // namespace oi
