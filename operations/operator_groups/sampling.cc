// Operators that interpolate an image at coordinates which the model computes.
#include <algorithm>

#include "operations/lowering.h"

namespace oi::ops {
namespace {

using enum ElementType;

struct SamplingOptions {
  int64_t tap_count = 2;  // On each axis: 1 is nearest, 2 is linear and 4 is cubic.
  std::string padding = "zeros";
  bool align_corners = false;
};

// Keys' kernel with a = -0.75, for a `distance` in [0, 2].
Value ComputeCubicTapWeight(const Value& distance) {
  return Where(distance <= 1, (1.25 * distance - 2.25) * Square(distance) + 1,
               ((-0.75 * distance + 3.75) * distance - 6) * distance + 3);
}

// Mirrors the integer `position` into [0, size), about the centres or the edges of the end pixels.
Value ReflectTapPosition(const Value& position, double size, bool about_centres) {
  const double period = about_centres ? std::max(2 * size - 2, 1.0) : 2 * size;
  const Value phase = FloorMod(position, period);
  return Minimum(phase, (about_centres ? period : period - 1) - phase);
}

// `image` has one leading axis for each of `coordinates`, which are in pixels. Its other axes have
// the rank of a coordinate, and broadcast with it. Returns the weighted pixels around each point,
// with one more trailing axis for each coordinate.
Value GatherWeightedTaps(const Value& image, const std::vector<Value>& coordinates,
                         const SamplingOptions& options) {
  const int spatial_rank = static_cast<int>(coordinates.size());
  const int rank = image.rank() - spatial_rank;
  std::vector<Value> indexes;
  Value weight = image.MakeScalar(1);
  Value is_inside = weight.WithType(kBool);
  for (int axis = 0; axis < spatial_rank; ++axis) {
    const Value coordinate = Unsqueeze(coordinates[axis], MakeAxisRange(rank, rank + spatial_rank));
    const Value offsets =
        Iota(image.context(), options.tap_count) - Size((options.tap_count - 1) / 2);
    Value position =
        (options.tap_count == 1 ? Round(coordinate) : Floor(coordinate)) +
        ReshapeAlongAxis(Convert(offsets, coordinate.type()), rank + axis, rank + spatial_rank);
    const Value distance = Convert(Abs(coordinate - position), image.type());
    if (options.tap_count == 2) weight = weight * (1 - distance);
    if (options.tap_count == 4) weight = weight * ComputeCubicTapWeight(distance);
    const auto size = static_cast<double>(static_cast<int64_t>(image.size(axis)));
    if (size < 1) ThrowInvalidInput("cannot sample an image with an axis of size 0");
    if (options.padding == "zeros") is_inside = is_inside && position >= 0 && position < size;
    if (options.padding == "reflection") {
      position = ReflectTapPosition(position, size, options.align_corners);
    }
    indexes.push_back(Convert(Clamp(position, 0, size - 1), kInt64));
  }
  const Value table = Unsqueeze(image, MakeAxisRange(image.rank(), image.rank() + spatial_rank));
  return Where(is_inside, GatherValues(table, indexes, /*from_end=*/false) * weight, 0);
}

Value InterpolateImage(const Value& image, const std::vector<Value>& coordinates,
                       const SamplingOptions& options) {
  const Value taps = GatherWeightedTaps(image, coordinates, options);
  const Axes tap_axes = MakeAxisRange(coordinates[0].rank(), taps.rank());
  return Squeeze(Sum(taps, tap_axes), tap_axes);
}

// Moves the axes from `first_spatial_axis` on to the front, and appends `unit_count` axes of
// size 1.
Value MoveSpatialAxesFirst(const Value& x, int first_spatial_axis, int unit_count) {
  Axes order = MakeAxisRange(first_spatial_axis, x.rank());
  for (int axis = 0; axis < first_spatial_axis; ++axis) order.push_back(axis);
  return Unsqueeze(Transpose(x, order), MakeAxisRange(x.rank(), x.rank() + unit_count));
}

int GetImageSpatialRank(const Value& x) {
  if (x.rank() < 3) {
    ThrowInvalidInput("the input must have a rank of at least 3, got shape {}",
                      ToString(x.shape()));
  }
  return x.rank() - 2;
}

Value GridSample(Node& node) {
  const Value& x = ExpectFloating(node.Input(0));
  const int spatial_rank = GetImageSpatialRank(x);
  const Value& grid = ExpectFloating(node.Input(1)).ExpectRank(x.rank(), "the grid");
  SizeList grid_shape = grid.shape();
  grid_shape.front() = x.size(0);
  grid_shape.back() = spatial_rank;
  grid.ExpectShape(grid_shape, "the grid");
  const std::string mode =
      node.Choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const SamplingOptions options{mode == "nearest"          ? 1
                                : mode.ends_with("linear") ? 2
                                                           : 4,
                                node.Choice("padding_mode", {"zeros", "border", "reflection"}),
                                node.StrictFlag("align_corners")};
  std::vector<Value> coordinates;
  for (int axis = 0; axis < spatial_rank; ++axis) {
    const Value unit = Unsqueeze(SliceAt(grid, -1, spatial_rank - 1 - axis), 1) + 1;
    const Size size = x.size(axis + 2);
    coordinates.push_back(options.align_corners ? unit / 2 * (size - 1) : (unit * size - 1) / 2);
  }
  return InterpolateImage(MoveSpatialAxesFirst(x, 2, spatial_rank), coordinates, options);
}

Value AffineGrid(Node& node) {
  const SizeList sizes = node.Input(1).ToSizes();
  const int spatial_rank = static_cast<int>(sizes.size()) - 2;
  if (spatial_rank != 2 && spatial_rank != 3) {
    ThrowInvalidInput("the size must have 4 or 5 elements, got {}", sizes.size());
  }
  const Value& theta = ExpectFloating(node.Input(0))
                           .ExpectShape({sizes[0], spatial_rank, spatial_rank + 1}, "theta");
  const bool align_corners = node.StrictFlag("align_corners");
  const Value columns = Unsqueeze(theta, MakeAxisRange(1, spatial_rank + 1));
  Value grid = SliceAt(columns, -1, spatial_rank);
  for (int axis = 0; axis < spatial_rank; ++axis) {
    const int64_t size = sizes[axis + 2];
    const Value steps = 2 * Iota(node.context(), size).WithType(kDouble);
    const Value unit =
        align_corners ? steps / Size(std::max<int64_t>(size - 1, 1)) : (steps + 1) / Size(size);
    grid = grid + SliceAt(columns, -1, spatial_rank - 1 - axis) *
                      ReshapeAlongAxis(Convert(unit - 1, theta.type()), axis + 1, spatial_rank + 2);
  }
  return grid;
}

Value RoiAlign(Node& node) {
  const Value& x = ExpectFloating(node.Input(0)).ExpectRank(4, "the input");
  const Value& batch_indices = node.Input(2).ExpectRank(1, "batch_indices");
  const Value rois =
      node.Input(1).ExpectShape({batch_indices.size(), 4}, "rois") * node.Float("spatial_scale", 1);
  const bool is_half_pixel =
      node.version() >= 16 && node.Choice("coordinate_transformation_mode",
                                          {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const int64_t sample_count = node.Int("sampling_ratio", 0);
  if (sample_count < 1) {
    ThrowUnsupported(
        "with sampling_ratio {}, the number of samples depends on the data; export the model with "
        "a positive sampling_ratio",
        sample_count);
  }
  // The axes are [roi, channel, output row, output column, sample row, sample column].
  std::vector<Value> coordinates;
  Value is_inside = x.MakeScalar(1).WithType(kBool);
  for (int axis = 0; axis < 2; ++axis) {
    const auto read_corner = [&](int first) {
      return ReshapeAlongAxis(SliceAt(rois, 1, first + 1 - axis), 0, 6) - (is_half_pixel ? 0.5 : 0);
    };
    const auto make_steps = [&](int64_t count, int step_axis) {
      return ReshapeAlongAxis(Convert(Iota(node.context(), count), rois.type()), step_axis, 6);
    };
    const int64_t bin_count = node.Int(axis == 0 ? "output_height" : "output_width", 1);
    const Value extent = read_corner(2) - read_corner(0);
    const Value bin = (is_half_pixel ? extent : Maximum(extent, 1)) / Size(bin_count);
    const Value coordinate = read_corner(0) + make_steps(bin_count, axis + 2) * bin +
                             (make_steps(sample_count, axis + 4) + 0.5) * bin / Size(sample_count);
    const Size size = x.size(axis + 2);
    is_inside = is_inside && coordinate >= -1 && coordinate <= size;
    coordinates.push_back(Clamp(coordinate, 0, size - 1));
  }
  const Value taps = GatherWeightedTaps(MoveSpatialAxesFirst(LookupRows(x, batch_indices), 2, 4),
                                        coordinates, {.padding = "border"});
  const Value masked = Where(Unsqueeze(is_inside, Axes{6, 7}), taps, 0);
  const Axes axes = MakeAxisRange(4, 8);
  // The maximum is over the weighted pixels, and not over the interpolated samples.
  if (node.Choice("mode", {"avg", "max"}) == "max") return Squeeze(Max(masked, axes), axes);
  return Squeeze(Sum(masked, axes), axes) / (Size(sample_count) * sample_count);
}

Value DeformConv(Node& node) {
  const Value& x = ExpectFloating(node.Input(0));
  const int spatial_rank = GetImageSpatialRank(x);
  const Value& weights = node.Input(1).ExpectRank(x.rank(), "the weights");
  const int64_t group_count = node.Int("group", 1);
  const int64_t offset_group_count = node.Int("offset_group", 1);
  if (group_count < 1 || offset_group_count < 1) {
    ThrowInvalidInput("group and offset_group must be positive, got {} and {}", group_count,
                      offset_group_count);
  }
  const auto read_list = [&](const char* name, int length, int64_t default_value) {
    const IntList& values = node.Ints(name);
    if (!values.empty() &&
        (std::ssize(values) != length || std::ranges::min(values) < default_value)) {
      ThrowInvalidInput("attribute \"{}\" must have {} values of at least {}, got {}", name, length,
                        default_value, ToString(values));
    }
    return values.empty() ? IntList(length, default_value) : values;
  };
  const IntList strides = read_list("strides", spatial_rank, 1);
  const IntList dilations = read_list("dilations", spatial_rank, 1);
  const IntList pads = read_list("pads", 2 * spatial_rank, 0);
  node.Ignore({"kernel_shape"});

  SizeList kernel_shape;
  SizeList output_shape = {x.size(0), weights.size(0)};
  for (int axis = 0; axis < spatial_rank; ++axis) {
    kernel_shape.push_back(weights.size(axis + 2));
    const Size span = x.size(axis + 2) + pads[axis] + pads[axis + spatial_rank] -
                      (kernel_shape.back() - 1) * dilations[axis] - 1;
    output_shape.push_back(FloorDivide(span, strides[axis]) + 1);
  }
  // Splits the channels of `value`: [batch, offset group, 1, kernel..., component, output...].
  const auto split_channels = [&](const Value& value, int component_count, const char* name) {
    SizeList shape = output_shape;
    shape[1] = CountElements(kernel_shape) * offset_group_count * component_count;
    value.ExpectShape(shape, name);
    shape = {x.size(0), offset_group_count, 1};
    for (const Size& size : kernel_shape) shape.push_back(size);
    shape.push_back(component_count);
    for (int axis = 0; axis < spatial_rank; ++axis) shape.push_back(output_shape[axis + 2]);
    return Reshape(value, shape);
  };
  const int rank = 3 + 2 * spatial_rank;
  const Value offsets = split_channels(node.Input(2), spatial_rank, "the offsets");
  std::vector<Value> coordinates;
  for (int axis = 0; axis < spatial_rank; ++axis) {
    const Value offset = SliceAt(offsets, 3 + spatial_rank, axis);
    const Value position = IotaAlongAxis(offset, 3 + spatial_rank + axis) * Size(strides[axis]) +
                           IotaAlongAxis(offset, 3 + axis) * Size(dilations[axis]) -
                           Size(pads[axis]);
    coordinates.push_back(Convert(position, offset.type()) + offset);
  }
  Value samples = InterpolateImage(
      MoveSpatialAxesFirst(SplitAxis(x, 1, offset_group_count), 3, rank - 3), coordinates, {});
  if (node.HasInput(4)) {
    samples = samples * SliceAt(split_channels(node.Input(4), 1, "the mask"), 3 + spatial_rank, 0);
  }
  const Value columns = MergeAxes(MergeAxes(samples, 3 + spatial_rank, rank), 1, 3 + spatial_rank);
  const Value filters = SplitAxis(MergeAxes(weights, 1, x.rank()), 0, group_count);
  const Value y = Reshape(MatMul(filters, SplitAxis(columns, 1, group_count)), output_shape);
  if (!node.HasInput(3)) return y;
  return y +
         ReshapeAlongAxis(node.Input(3).ExpectShape({weights.size(0)}, "the bias"), 1, x.rank());
}

constexpr Operator kSamplingOperators[] = {
    {"AffineGrid", 20, AffineGrid},
    {"DeformConv", 19, DeformConv},
    {"GridSample", 16, GridSample},
    {"RoiAlign", 10, RoiAlign},
};

}  // namespace

OperatorList GetSamplingOperators() { return kSamplingOperators; }

}  // namespace oi::ops
