#include "operations/neural/windows.h"

#include <algorithm>

#include "base/math.h"
#include "base/strings.h"
#include "expression/builder.h"
#include "operations/lowering.h"

namespace oi::ops {
namespace {

// The sum or product of two sizes up to this bound cannot overflow int64.
constexpr int64_t kMaxSize = int64_t{1} << 30;

void ExpectSizes(const Shape& sizes, int64_t min_size, const std::string& description) {
  if (std::ranges::any_of(sizes, [&](int64_t n) { return n < min_size || n > kMaxSize; })) {
    ThrowInvalidInput("{} must have sizes in [{}, {}], got {}", description, min_size, kMaxSize,
                      ToString(sizes));
  }
}

int64_t CountWindows(const Window& window, int64_t size, bool ceil_mode) {
  // In ceil_mode, a window may extend beyond the padded input by less than one stride.
  const int64_t max_start = size + window.pad_begin + window.pad_end - window.dilated_size() +
                            (ceil_mode ? window.stride - 1 : 0);
  if (max_start < 0) {
    ThrowInvalidInput("a window of extent {} does not fit an axis of size {} with pads {} and {}",
                      window.dilated_size(), size, window.pad_begin, window.pad_end);
  }
  const int64_t last = max_start / window.stride;
  return ceil_mode && last * window.stride >= size + window.pad_begin ? last : last + 1;
}

// Returns `rank` affine indexes. The first `identity_count` are the identity, and the rest are 0.
std::vector<AffineIndex> MakeIdentityIndexes(int rank, int identity_count, size_t result_rank) {
  std::vector<AffineIndex> indexes(rank, {0, Strides(result_rank)});
  for (int axis = 0; axis < identity_count; ++axis) indexes[axis].steps[axis] = 1;
  return indexes;
}

// Inserts `stride - 1` zeros after each element along `axis`.
Value InsertZeros(const Value& x, int axis, int64_t stride) {
  SizeList shape = x.shape();
  shape[axis] = CountCells({shape[axis], stride});
  return Reshape(Pad(Unsqueeze(x, axis + 1), axis + 1, 0, stride - 1, 0), shape);
}

// Returns the index of one element of each window on an axis of `size`, evenly spaced if possible.
// Returns nullopt if a window contains only padding.
std::optional<IntList> FindElementOfEachWindow(const Window& window, int64_t size) {
  const int64_t first_tap = std::min(CeilDiv(window.pad_begin, window.dilation), window.kernel - 1);
  IntList indexes;
  for (int64_t i = 0; i < window.count; ++i) {
    const int64_t start = i * window.stride - window.pad_begin;
    if (start >= size) return std::nullopt;
    const int64_t tap = std::min(first_tap, (size - 1 - start) / window.dilation);
    indexes.push_back(start + tap * window.dilation);
    if (indexes.back() < 0) return std::nullopt;
  }
  return indexes;
}

}  // namespace

Shape GetSpatialShape(const Value& x) {
  if (x.rank() < 2) {
    ThrowInvalidInput("expected a tensor with batch and channel axes, got shape {}",
                      ToString(x.shape()));
  }
  const SizeList shape = x.shape();
  return {shape.begin() + 2, shape.end()};
}

IntList ReadSizes(Node& node, std::string_view name, size_t count, int64_t min_size) {
  IntList sizes = node.Ints(name);
  if (sizes.empty()) sizes.assign(count, min_size);
  if (sizes.size() != count) {
    ThrowInvalidInput("attribute {} must have {} sizes, got {}", Quoted(name), count, sizes.size());
  }
  ExpectSizes(sizes, min_size, "attribute " + Quoted(name));
  return sizes;
}

Windows ReadWindows(Node& node, const Shape& kernel) {
  ExpectSizes(kernel, 1, "the kernel");
  const size_t rank = kernel.size();
  const IntList strides = ReadSizes(node, "strides", rank, 1);
  const IntList dilations = ReadSizes(node, "dilations", rank, 1);
  const IntList pads = ReadSizes(node, "pads", 2 * rank, 0);
  if (const Shape& kernel_shape = node.Ints("kernel_shape");
      !kernel_shape.empty() && kernel_shape != kernel) {
    ThrowInvalidInput("attribute \"kernel_shape\" must match the weights' spatial shape {}, got {}",
                      ToString(kernel), ToString(kernel_shape));
  }
  Windows windows;
  for (size_t i = 0; i < rank; ++i) {
    windows.push_back({kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  }
  return windows;
}

void SplitPadding(Window& window, int64_t total, bool extra_at_end) {
  total = std::max<int64_t>(total, 0);
  window.pad_begin = extra_at_end ? total / 2 : total - total / 2;
  window.pad_end = total - window.pad_begin;
}

std::string ReadAutoPad(Node& node) {
  return node.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
}

Windows ComputeWindows(Node& node, const Shape& kernel, const Shape& image, bool ceil_mode) {
  if (kernel.size() != image.size()) {
    ThrowInvalidInput("the kernel shape {} and the input's spatial shape {} differ in rank",
                      ToString(kernel), ToString(image));
  }
  const std::string mode = ReadAutoPad(node);
  Windows windows = ReadWindows(node, kernel);
  for (size_t i = 0; i < windows.size(); ++i) {
    Window& window = windows[i];
    if (mode.starts_with("SAME")) {
      window.count = CeilDiv(image[i], window.stride);
      SplitPadding(window, window.covered_size() - image[i], mode == "SAME_UPPER");
    } else {
      if (mode == "VALID") window.pad_begin = window.pad_end = 0;
      window.count = CountWindows(window, image[i], ceil_mode && mode != "VALID");
    }
  }
  return windows;
}

Value Unfold(const Value& x, const Windows& windows, double pad_value, double overhang_value) {
  const auto spatial_rank = static_cast<int>(windows.size());
  const int first = x.rank() - spatial_rank;
  Value padded = x;
  for (int axis = first; const Window& window : windows) {
    padded = Pad(padded, axis++, window.pad_begin, window.pad_end, pad_value);
  }
  Shape shape = x.storage().shape();
  std::vector<AffineIndex> indexes = MakeIdentityIndexes(x.rank(), first, x.rank() + spatial_rank);
  for (int axis = first; const Window& window : windows) {
    padded = Pad(padded, axis, 0, std::max<int64_t>(window.covered_size() - padded.size(axis), 0),
                 overhang_value);
    shape[axis] = window.count;
    shape.push_back(window.kernel);
    indexes[axis].steps[axis] = window.stride;
    indexes[axis].steps[axis + spatial_rank] = window.dilation;
    ++axis;
  }
  return TransformTrailingAxes(
      padded, first, [&](const Expr& cells) { return MakeAffineView(cells, shape, indexes); });
}

// Image position p receives element k of the window that starts at p + pad_begin - k * dilation.
Value Fold(const Value& x, const Windows& windows, const Shape& image) {
  const auto spatial_rank = static_cast<int>(windows.size());
  const int first = x.rank() - spatial_rank;
  Value starts = x;
  Shape shape = x.storage().shape();
  std::vector<AffineIndex> indexes = MakeIdentityIndexes(x.rank(), x.rank(), x.rank());
  for (int i = 0; i < spatial_rank; ++i) {
    const Window& window = windows[i];
    const int axis = first + i;
    starts = InsertZeros(starts, axis, window.stride);
    shape[axis] = CountCells({image[i]});
    starts = Pad(starts, axis, window.dilated_size() - 1,
                 std::max<int64_t>(image[i] + window.pad_begin - starts.size(axis), 0), 0);
    indexes[axis].start = window.pad_begin + window.dilated_size() - 1;
    indexes[axis].steps[axis - spatial_rank] = -window.dilation;
  }
  const Axes kernel = MakeAxisRange(first - spatial_rank, first);
  const Value contributions = TransformTrailingAxes(
      starts, first - spatial_rank,
      [&](const Expr& cells) { return MakeAffineView(cells, shape, indexes); });
  return Squeeze(Sum(contributions, kernel), kernel);
}

Axes GetLastAxes(size_t count) { return MakeAxisRange(-static_cast<int>(count), 0); }

Value Convolve(Node& node, const Value& x, const Value& weights) {
  const Windows windows = ComputeWindows(node, GetSpatialShape(weights), GetSpatialShape(x));
  const auto spatial_rank = static_cast<int>(windows.size());
  const int64_t group_count = node.Int("group", 1);
  if (group_count < 1 || x.size(1) % group_count != 0 ||
      x.size(1) / group_count != weights.size(1) || weights.size(0) % group_count != 0) {
    ThrowInvalidInput(
        "the channels of the input {} and the weights {} do not divide into {} groups",
        ToString(x.shape()), ToString(weights.shape()), group_count);
  }
  // Both operands broadcast to [batch, group, output channel, input channel, count..., kernel...].
  const Value patches = Unsqueeze(SplitAxis(Unfold(x, windows, 0, 0), 1, group_count), 2);
  const Value filters =
      Unsqueeze(SplitAxis(weights, 0, group_count), MakeAxisRange(3, 3 + spatial_rank));
  Axes reduction_axes = GetLastAxes(spatial_rank);
  reduction_axes.push_back(3);
  return MergeAxes(Squeeze(Dot(patches, filters, reduction_axes), reduction_axes), 1, 3);
}

Value Conv(Node& node) {
  return AddChannelBias(Convolve(node, node.Input(0), node.Input(1)), node.OptionalInput(2));
}

Value AddChannelBias(const Value& y, const std::optional<Value>& bias) {
  return bias ? y + ReshapeAlongAxis(bias->ExpectShape({y.size(1)}, "the bias"), 1, y.rank()) : y;
}

Windows ReadPoolingWindows(Node& node, const Value& x) {
  return ComputeWindows(node, node.Ints("kernel_shape"), GetSpatialShape(x),
                        node.StrictFlag("ceil_mode"));
}

Value UnfoldForMax(const Value& x, const Windows& windows) {
  const double lowest = IsFloating(x.type()) ? -kInfinity : InferRange(x.type()).low;
  return Unfold(x, windows, lowest, lowest);
}

Value ComputeMaxPool(const Value& x, const Windows& windows) {
  const Axes kernel = GetLastAxes(windows.size());
  const Value maxima = Squeeze(Max(UnfoldForMax(x, windows), kernel), kernel);
  if (!x.range().maybe_nan || !IsFloating(x.type()) || x.empty()) return maxima;
  // If a maximum is -infinity, every element of its window is -infinity or NaN.
  Value elements = x;
  for (size_t i = 0; i < windows.size(); ++i) {
    const std::optional<IntList> indexes = FindElementOfEachWindow(windows[i], x.size(kernel[i]));
    if (!indexes) return maxima;
    elements = Take(elements, x.MakeIntVector(*indexes), kernel[i]);
  }
  return Where(maxima == -kInfinity, elements, maxima);
}

Value ComputeAveragePool(Node& node, const Value& x, bool counts_overhang) {
  const Windows windows = ReadPoolingWindows(node, ExpectFloating(x));
  const Axes kernel = GetLastAxes(windows.size());
  const double pad = node.Flag("count_include_pad") ? 1 : 0;
  const Value count_mask = Unfold(Broadcast(x.MakeScalar(1), GetSpatialShape(x)), windows, pad,
                                  counts_overhang ? pad : 0);
  return Squeeze(Sum(Unfold(x, windows, 0, 0), kernel) / Sum(count_mask, kernel), kernel);
}

}  // namespace oi::ops
