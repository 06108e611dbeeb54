#include "api/session/candidates.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace onnx_import {
namespace {

// The smallest bound of each of `dimension_count` run-time dimensions. Starting above the first
// call's size saves compilations, but the working memory grows with the product of the bounds.
int64_t GetMinBound(size_t dimension_count) {
  return dimension_count == 1 ? 128 : dimension_count == 2 ? 32 : 1;
}

// The sizes of one call's symbolic dimensions.
class CallDimensions {
 public:
  CallDimensions(const InputDeclarations& declarations, std::span<const TensorView> inputs)
      : declarations_(declarations), inputs_(inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (size_t axis = 0; axis < declarations.dimensions[i].size(); ++axis) {
        const std::string& name = declarations.dimensions[i][axis];
        if (name.empty()) continue;
        sizes_[name].insert(inputs[i].shape[axis]);
        if (axis != 0) continue;
        batch_names_.insert(name);
        batch_size_ = std::max(batch_size_, inputs[i].shape[0]);
      }
    }
  }

  int64_t batch_size() const { return batch_size_; }

  enum class Mode : uint8_t { kSymbolic, kBounded, kFixed };

  // Only the batch dimensions may be kSymbolic, which makes each row a document.
  CandidatePair MakeCandidates(Mode batch_mode, Mode other_mode) const {
    Candidate tight{.splits_batch = batch_mode == Mode::kSymbolic && batch_size_ > 1};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const TensorInfo& info = declarations_.inputs[i];
      if (tight.splits_batch ? !HasFullBatch(i) : info.per_query) {
        tight.query_inputs.insert(info.name);
      }
      if (NeedsExactShape(i, batch_mode)) {
        tight.shapes[info.name].assign_range(inputs_[i].shape);
        continue;
      }
      for (size_t axis = 0; axis < inputs_[i].shape.size(); ++axis) {
        const std::string& name = declarations_.dimensions[i][axis];
        if (name.empty()) continue;
        const int64_t size = inputs_[i].shape[axis];
        const Mode mode = batch_names_.contains(name) ? batch_mode : other_mode;
        if (mode == Mode::kSymbolic && size == batch_size_) continue;
        (mode == Mode::kBounded && size > 0 ? tight.max_dims : tight.dims)[name] = size;
      }
    }
    return {RoundBounds(tight), tight};
  }

 private:
  bool HasFullBatch(size_t input) const {
    const std::vector<std::string>& names = declarations_.dimensions[input];
    return !names.empty() && !names[0].empty() && inputs_[input].shape[0] == batch_size_;
  }

  // A name can stand for several sizes, since broadcasting does not require them to be equal. Only
  // the full batch then keeps its name.
  bool NeedsExactShape(size_t input, Mode batch_mode) const {
    const std::vector<std::string>& names = declarations_.dimensions[input];
    for (size_t axis = 0; axis < names.size(); ++axis) {
      if (names[axis].empty() || sizes_.at(names[axis]).size() == 1) continue;
      if (axis != 0 || batch_mode == Mode::kFixed || !HasFullBatch(input)) return true;
    }
    return !declarations_.inputs[input].shape;
  }

  Candidate RoundBounds(Candidate candidate) const {
    for (auto& [name, bound] : candidate.max_dims) {
      const auto declared = declarations_.max_dims.find(name);
      bound = declared != declarations_.max_dims.end()
                  ? declared->second
                  : std::max(
                        static_cast<int64_t>(std::bit_ceil<uint64_t>(bound)),
                        batch_names_.contains(name) ? 1 : GetMinBound(CountOtherBounds(candidate)));
    }
    return candidate;
  }

  size_t CountOtherBounds(const Candidate& candidate) const {
    return std::ranges::count_if(
        std::views::keys(candidate.max_dims),
        [&](const std::string& name) { return !batch_names_.contains(name); });
  }

  const InputDeclarations& declarations_;
  std::span<const TensorView> inputs_;
  std::map<std::string, std::set<int64_t>> sizes_;
  std::set<std::string> batch_names_;  // The dimensions on axis 0 of any input.
  int64_t batch_size_ = 1;             // The largest of their sizes.
};

}  // namespace

Candidate Candidate::WithoutBounds() const {
  Candidate result = *this;
  for (int64_t& bound : std::views::values(result.max_dims)) bound = 0;
  return result;
}

bool Candidate::Covers(const Candidate& other) const {
  return dims == other.dims && shapes == other.shapes && query_inputs == other.query_inputs &&
         std::ranges::equal(std::views::keys(max_dims), std::views::keys(other.max_dims)) &&
         std::ranges::equal(max_dims, other.max_dims, std::greater_equal());
}

std::vector<CandidatePair> ListGeneralCandidates(const InputDeclarations& declarations,
                                                 std::span<const TensorView> inputs,
                                                 bool is_one_document) {
  using enum CallDimensions::Mode;
  const CallDimensions call(declarations, inputs);
  const bool can_split = call.batch_size() == 1 || !is_one_document;
  std::vector<CandidatePair> candidates;
  if (can_split) candidates.push_back(call.MakeCandidates(kSymbolic, kBounded));
  if (call.batch_size() > 1) candidates.push_back(call.MakeCandidates(kBounded, kBounded));
  if (can_split) candidates.push_back(call.MakeCandidates(kSymbolic, kFixed));
  candidates.push_back(call.MakeCandidates(kFixed, kBounded));
  // This one would be the exact candidate without its samples.
  if (candidates.back().tight.max_dims.empty()) candidates.pop_back();
  return candidates;
}

Candidate MakeExactCandidate(const InputDeclarations& declarations,
                             std::span<const TensorView> inputs) {
  Candidate candidate;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& info = declarations.inputs[i];
    if (info.per_query) candidate.query_inputs.insert(info.name);
    if (!info.shape || std::ranges::contains(*info.shape, TensorInfo::kDynamic)) {
      candidate.shapes[info.name].assign_range(inputs[i].shape);
    }
  }
  return candidate;
}

std::vector<Shape> MakeProbeShapes(const InputDeclarations& declarations, int64_t size) {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, bound] : declarations.max_dims) sizes[name] = std::min(bound, size);
  for (const std::vector<std::string>& names : declarations.dimensions) {
    if (!names.empty()) sizes[names[0]] = 1;
  }
  std::vector<Shape> shapes;
  for (size_t i = 0; i < declarations.inputs.size(); ++i) {
    Shape& shape = shapes.emplace_back(declarations.inputs[i].shape.value_or(Shape{1, size}));
    for (size_t axis = 0; axis < declarations.dimensions[i].size(); ++axis) {
      const std::string& name = declarations.dimensions[i][axis];
      if (!name.empty()) shape[axis] = sizes.try_emplace(name, size).first->second;
    }
  }
  return shapes;
}

}  // namespace onnx_import
