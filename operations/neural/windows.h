// Sliding windows over the trailing axes of a value, for convolution and pooling.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "operations/intermediate_operation.h"

namespace oi::ops {

// The window parameters of one spatial axis.
struct Window {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;
  int64_t count = 0;  // The number of window positions.

  // The extent of one window, including dilation.
  int64_t dilated_size() const { return (kernel - 1) * dilation + 1; }

  // The extent from the first element of the first window to the last element of the last.
  int64_t covered_size() const { return CountCells({count, stride}) - stride + dilated_size(); }
};

using Windows = std::vector<Window>;

// Returns the shape of `x` without its batch and channel axes.
Shape GetSpatialShape(const Value& x);

// Reads an attribute of `count` sizes. `min_size` is both their lower bound and their default.
IntList ReadSizes(Node& node, std::string_view name, size_t count, int64_t min_size);

// Reads the attributes strides, dilations and pads. Each `count` is left at 0.
Windows ReadWindows(Node& node, const Shape& kernel);

std::string ReadAutoPad(Node& node);

// Like ReadWindows, but also applies auto_pad and computes each `count` for the shape `image`.
Windows ComputeWindows(Node& node, const Shape& kernel, const Shape& image, bool ceil_mode = false);

// Splits `total` evenly between the two pads. `extra_at_end` selects the pad for an odd remainder.
void SplitPadding(Window& window, int64_t total, bool extra_at_end);

// im2col: [..., image...] to [..., count..., kernel...]. `pad_value` fills the pads, and
// `overhang_value` the positions beyond them that the last window covers in ceil_mode.
Value Unfold(const Value& x, const Windows& windows, double pad_value, double overhang_value);

// col2im: [..., kernel..., count...] to [..., image...]. Overlapping windows are summed.
Value Fold(const Value& x, const Windows& windows, const Shape& image);

// Returns the last `count` axes, as negative indexes.
Axes GetLastAxes(size_t count);

// ONNX's Conv without the bias, for floating-point and integer types.
Value Convolve(Node& node, const Value& x, const Value& weights);

Value Conv(Node& node);

// Adds the optional `bias`, which has one entry for each channel, to `y`.
Value AddChannelBias(const Value& y, const std::optional<Value>& bias);

// Reads the windows of a pooling operator over `x`.
Windows ReadPoolingWindows(Node& node, const Value& x);

// Unfold for MaxPool: pads with the lowest value of the type of `x`.
Value UnfoldForMax(const Value& x, const Windows& windows);

// ONNX's MaxPool, over the trailing axes. It skips NaN, unless a window has no other element.
Value ComputeMaxPool(const Value& x, const Windows& windows);

// ONNX's AveragePool. With `counts_overhang`, count_include_pad also counts the positions beyond
// the pads.
Value ComputeAveragePool(Node& node, const Value& x, bool counts_overhang = false);

}  // namespace oi::ops
