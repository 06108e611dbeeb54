// Resize and Upsample. Each axis is resampled separately, at coordinates that are known at import.
#include <algorithm>
#include <cmath>

#include "operations/lowering.h"

namespace oi::ops {
namespace {

using enum ElementType;

// The resize parameters of one axis.
struct AxisResize {
  int axis = 0;
  int64_t input_size = 0;
  int64_t output_size = 0;
  // The scale is kept as a fraction, so that integral source coordinates are computed exactly.
  double numerator = 1;
  double denominator = 1;
  double start = 0;  // The region of interest for tf_crop_and_resize, as fractions of the axis.
  double end = 1;

  double scale() const { return numerator / denominator; }
  Value DivideByScale(const Value& coordinates) const {
    return coordinates * denominator / numerator;
  }
};

struct ResizeOptions {
  std::string mode;
  std::string coordinate_mode = "asymmetric";
  std::string nearest_mode = "floor";
  double cubic_a = 0;
  bool antialias = false;
  bool excludes_outside = false;
  double extrapolation = 0;

  bool uses_roi() const { return coordinate_mode == "tf_crop_and_resize"; }
};

// Returns the input coordinate of each output element.
Value ComputeSourceCoordinates(Context& context, const AxisResize& resize,
                               const std::string& coordinate_mode) {
  const Value i = Iota(context, resize.output_size).WithType(kDouble);
  const auto input_size = static_cast<double>(resize.input_size);
  const auto output_size = static_cast<double>(resize.output_size);
  const Value centers = resize.DivideByScale(i + 0.5);
  if (coordinate_mode == "asymmetric") return resize.DivideByScale(i);
  if (coordinate_mode == "tf_half_pixel_for_nn") return centers;
  if (coordinate_mode == "half_pixel") return centers - 0.5;
  if (coordinate_mode == "pytorch_half_pixel") return output_size == 1 ? i : centers - 0.5;
  if (coordinate_mode == "align_corners") {
    if (output_size == 1) return i;
    if (input_size * resize.numerator != output_size * resize.denominator) {
      ThrowUnsupported(
          "ONNX versions disagree on align_corners if a scale results in a fractional size; export "
          "the model with sizes instead of scales");
    }
    return i * (input_size - 1) / (output_size - 1);
  }
  if (coordinate_mode == "half_pixel_symmetric") {
    return centers - 0.5 + (input_size - output_size * resize.denominator / resize.numerator) / 2;
  }
  const double span = (resize.end - resize.start) * (input_size - 1);
  return (output_size == 1 ? i + span / 2 : i * span / (output_size - 1)) +
         resize.start * (input_size - 1);
}

// Gathers along `axis`. Coordinates out of bounds are clamped, which replicates the edge elements.
Value GatherClamped(const Value& x, const Value& coordinates, int axis) {
  return Take(x, Clamp(coordinates, 0, static_cast<double>(x.size(axis) - 1)).WithType(kInt64),
              axis);
}

Value RoundCoordinates(const Value& coordinates, const std::string& nearest_mode) {
  if (nearest_mode == "round_prefer_floor") return Ceil(coordinates - 0.5);
  if (nearest_mode == "round_prefer_ceil") return Floor(coordinates + 0.5);
  return nearest_mode == "floor" ? Floor(coordinates) : Ceil(coordinates);
}

// Keys' cubic convolution kernel at distance `d`.
Value ComputeCubicWeight(const Value& d, double a) {
  const Value near = ((a + 2) * d - (a + 3)) * d * d + 1;
  const Value far = (((d - 5) * d + 8) * d - 4) * a;
  return Where(d <= 1, near, Where(d < 2, far, 0));
}

Value InterpolateAxis(const Value& x, const Value& coordinates, const AxisResize& resize,
                      const ResizeOptions& options) {
  const bool is_cubic = options.mode == "cubic";
  const double filter_scale = options.antialias ? std::max(1 / resize.scale(), 1.0) : 1;
  const double radius = std::ceil((is_cubic ? 2 : 1) * filter_scale);

  // The following values have shape [output index, tap].
  const Value centers = Unsqueeze(coordinates, 1);
  const Value taps = Floor(centers) +
                     Iota(x.context(), static_cast<int64_t>(2 * radius)).WithType(kDouble) -
                     (radius - 1);
  const Value distance = Abs(taps - centers) / filter_scale;
  Value weights = is_cubic ? ComputeCubicWeight(distance, options.cubic_a) : Relu(1 - distance);
  if (options.excludes_outside) {
    weights = Where(taps >= 0 && taps < static_cast<double>(resize.input_size), weights, 0);
  }
  weights = Convert(weights / Sum(weights, 1), ExpectFloating(x).type());

  const int axis = resize.axis;
  const Value aligned = Unsqueeze(weights, MakeAxisRange(2, x.rank() + 1 - axis));
  return Squeeze(Dot(GatherClamped(x, taps, axis), aligned, axis + 1), axis + 1);
}

Value ResampleAxis(const Value& x, const AxisResize& resize, const ResizeOptions& options) {
  const int axis = resize.axis;
  if (resize.output_size == 0) return Slice(x, axis, 0, 0);
  if (resize.scale() == 1 && resize.start == 0 && resize.end == 1) return x;
  const Value coordinates = ComputeSourceCoordinates(x.context(), resize, options.coordinate_mode);
  const Value y = options.mode == "nearest"
                      ? GatherClamped(x, RoundCoordinates(coordinates, options.nearest_mode), axis)
                      : InterpolateAxis(x, coordinates, resize, options);
  if (!options.uses_roi()) return y;
  const Value inside =
      coordinates >= 0 && coordinates <= static_cast<double>(resize.input_size - 1);
  return Where(ReshapeAlongAxis(inside, axis, x.rank()), y,
               Convert(coordinates.MakeScalar(options.extrapolation), x.type()));
}

int64_t TruncateToSize(double size) {
  if (!(size >= 0 && size < 0x1p48)) {
    ThrowInvalidInput("an axis cannot be resized to {:g} elements: expected a size in [0, 2^48)",
                      size);
  }
  return static_cast<int64_t>(size);
}

std::vector<AxisResize> ComputeResizesFromScales(const Value& x, const Axes& axes,
                                                 std::span<const double> scales,
                                                 bool skips_unchanged) {
  if (scales.size() != axes.size())
    ThrowInvalidInput("expected {} scales, one for each axis, got {}", axes.size(), scales.size());
  std::vector<AxisResize> resizes;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!(scales[i] > 0)) ThrowInvalidInput("a scale must be positive, got {:g}", scales[i]);
    if (skips_unchanged && scales[i] == 1 && !x.size(axes[i]).is_static()) continue;
    const double exact_size = static_cast<double>(x.size(axes[i])) * scales[i];
    const int64_t size = TruncateToSize(exact_size);
    if (size != TruncateToSize(static_cast<float>(exact_size))) {
      ThrowUnsupported(
          "runtimes disagree on whether scale {:g} resizes axis {} to {} or {} elements; export "
          "the model with sizes instead of scales",
          scales[i], axes[i], size, size + 1);
    }
    resizes.push_back({axes[i], x.size(axes[i]), size, scales[i]});
  }
  return resizes;
}

std::vector<AxisResize> ComputeResizesFromSizes(const Value& x, const Axes& axes,
                                                const SizeList& sizes, const std::string& policy,
                                                bool skips_unchanged) {
  if (sizes.size() != axes.size())
    ThrowInvalidInput("expected {} sizes, one for each axis, got {}", axes.size(), sizes.size());
  CountElements(sizes);  // Throws on a negative size or an overflow.
  std::vector<AxisResize> resizes;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (skips_unchanged && !sizes[i].is_static() && AreIdentical(sizes[i], x.size(axes[i])))
      continue;
    const int64_t input_size = x.size(axes[i]);
    if (input_size == 0 && (sizes[i] > 0 || policy != "stretch"))
      ThrowInvalidInput("axis {} has size 0 and cannot be resized", axes[i]);
    resizes.push_back({axes[i], input_size, sizes[i], static_cast<double>(sizes[i]),
                       static_cast<double>(input_size)});
  }
  if (policy == "stretch" || resizes.empty()) return resizes;

  const auto [smallest, largest] = std::ranges::minmax(resizes, {}, &AxisResize::scale);
  const AxisResize& shared = policy == "not_larger" ? smallest : largest;
  for (AxisResize& resize : resizes) {
    resize.numerator = shared.numerator;
    resize.denominator = shared.denominator;
    resize.output_size =
        TruncateToSize(static_cast<double>(resize.input_size) * shared.scale() + 0.5);
  }
  return resizes;
}

ResizeOptions ReadResizeOptions(Node& node) {
  return {
      .mode = node.Choice("mode", {"nearest", "linear", "cubic"}),
      .coordinate_mode =
          node.Choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .nearest_mode =
          node.Choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubic_a = node.Float("cubic_coeff_a", -0.75),
      .antialias = node.StrictFlag("antialias"),
      .excludes_outside = node.StrictFlag("exclude_outside"),
      .extrapolation = node.Float("extrapolation_value", 0),
  };
}

void ReadRoi(Node& node, std::vector<AxisResize>& resizes) {
  const Value& roi = node.Input(1).ExpectShape({2 * std::ssize(resizes)}, "\"roi\"");
  roi.Require(-0x1p48, 0x1p48, "the region is not finite");
  const std::vector<double> region = roi.KnownNumbers();
  for (size_t i = 0; i < resizes.size(); ++i) {
    resizes[i].start = region[i];
    resizes[i].end = region[resizes.size() + i];
  }
}

Value Resize(Node& node) {
  Value x = node.Input(0);
  const ResizeOptions options = ReadResizeOptions(node);
  const Axes axes = node.HasAttribute("axes")
                        ? AxisList(node.Ints("axes")).NormalizeDistinct(x.rank())
                        : GetAllAxes(x);
  const std::string policy =
      node.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  // In opset 11, an unused input is an empty tensor.
  const auto is_provided = [&](size_t index) {
    return node.HasInput(index) && node.Input(index).size() > 0;
  };
  if (is_provided(2) == is_provided(3)) {
    ThrowInvalidInput("expected either scales or sizes, got {}",
                      is_provided(2) ? "both" : "neither");
  }
  if (is_provided(2) && options.uses_roi()) {
    ThrowUnsupported(
        "runtimes disagree on the output size of tf_crop_and_resize with scales; provide sizes "
        "instead of scales");
  }
  // An axis that keeps its size can then be symbolic.
  const bool skips_unchanged = policy == "stretch" && !options.uses_roi();
  std::vector<AxisResize> resizes =
      is_provided(2)
          ? ComputeResizesFromScales(x, axes, node.Input(2).KnownNumbers(), skips_unchanged)
          : ComputeResizesFromSizes(x, axes, node.Input(3).ToSizes(), policy, skips_unchanged);
  if (options.uses_roi()) ReadRoi(node, resizes);
  for (const AxisResize& resize : resizes) x = ResampleAxis(x, resize, options);
  return x;
}

std::vector<double> ReadLegacyScales(Node& node) {
  if (node.version() >= 9) return node.Input(1).KnownNumbers();
  if (node.version() >= 7) return {node.Floats("scales").begin(), node.Floats("scales").end()};
  return {1, 1, node.Float("height_scale"), node.Float("width_scale")};
}

// Upsample, and Resize in opset 10. Their coordinate transformation is unspecified, so this follows
// ONNX Runtime.
Value LegacyResize(Node& node) {
  Value x = node.Input(0);
  ResizeOptions options{.mode = node.Choice("mode", {"nearest", "linear", "bilinear"})};
  for (const AxisResize& resize : ComputeResizesFromScales(x, GetAllAxes(x), ReadLegacyScales(node),
                                                           /*skips_unchanged=*/true)) {
    options.nearest_mode = resize.scale() < 1 ? "ceil" : "floor";
    x = ResampleAxis(x, resize, options);
  }
  return x;
}

constexpr Operator kResizeOperators[] = {
    {"Resize", 10, LegacyResize},
    {"Resize", 11, Resize},
    {"Upsample", 1, LegacyResize},
};

}  // namespace

OperatorList GetResizeOperators() { return kResizeOperators; }

}  // namespace oi::ops
