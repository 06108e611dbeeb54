#include "engine/steps/matmul/gemv_step.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace oi {
namespace {

// About half of the outputs of a ReLU are 0, as is most of a one-hot encoding.
bool IsSparseOp(const Node& node) {
  return node.range.IsBoolean() || node.Is(ScalarOp::kRelu) ||
         (node.Is(ScalarOp::kMax) && node.range.low == 0);
}

class GemvStep final : public Step {
 public:
  GemvStep(Gemv gemv, View row, std::span<const View> addends, View result,
           std::unique_ptr<Step> batch_step)
      : gemv_(std::move(gemv)),
        row_(std::move(row)),
        addends_(addends.begin(), addends.end()),
        result_(std::move(result)),
        batch_step_(std::move(batch_step)) {}

  void Run(const Frame& frame) const override {
    if (frame.document_count > 1) return batch_step_->Run(frame);
    const auto get_addend = [&](size_t i) {
      return i < addends_.size() ? frame.GetData<const float>(addends_[i]) : nullptr;
    };
    gemv_.Run(frame.GetData<const float>(row_), get_addend(0), get_addend(1),
              frame.GetData<float>(result_));
  }

 private:
  Gemv gemv_;
  View row_;
  std::vector<View> addends_;
  View result_;
  std::unique_ptr<Step> batch_step_;
};

}  // namespace

bool IsLikelySparse(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* concat = node.As<ConcatOp>();
  if (concat == nullptr) return IsSparseOp(node);
  int64_t sparse_size = 0;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (IsSparseOp(graph[node.operands[i].node])) sparse_size += concat->sizes[i];
  }
  return 2 * sparse_size >= node.shape[concat->axis];
}

std::unique_ptr<Step> MakeGemvStep(Gemv gemv, const View& row, std::span<const View> addends,
                                   const View& result, std::unique_ptr<Step> batch_step) {
  return std::make_unique<GemvStep>(std::move(gemv), row, addends, result, std::move(batch_step));
}

}  // namespace oi
