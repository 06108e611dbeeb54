// Operators that rearrange elements independently of their values.
#include <algorithm>
#include <cstdlib>

#include "base/math.h"
#include "operations/lowering.h"

namespace oi::ops {
namespace {

template <typename List>
List ExpectPresent(const std::optional<List>& list, const char* name) {
  if (!list) ThrowInvalidInput("required input or attribute \"{}\" is missing", name);
  return *list;
}

// Returns the axes to which `count` per-axis values apply: `provided_axes`, or else the first
// `count`.
Axes ResolveAxes(const std::optional<IntList>& provided_axes, const Value& x, size_t count) {
  const Axes axes =
      AxisList(provided_axes ? AxisList(*provided_axes) : MakeAxisRange(0, static_cast<int>(count)))
          .NormalizeDistinct(x.rank());
  if (axes.size() != count) ThrowInvalidInput("expected {} axes, got {}", count, axes.size());
  return axes;
}

Value Reshape(Node& node) {
  const Value& x = node.Input(0);
  SizeList shape = ExpectPresent(node.SizesOrInput("shape", 1, 5), "shape");
  if (!node.Flag("allowzero")) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (AreIdentical(shape[axis], 0)) shape[axis] = x.size(axis);
    }
  }
  if (const auto inferred =
          std::ranges::find_if(shape, [](const Size& size) { return size == -1; });
      inferred != shape.end()) {
    *inferred = 1;
    const Size known_size = CountElements(shape);
    const std::optional<Size> quotient = DivideExactly(x.size(), known_size);
    if (!quotient &&
        (AreIdentical(known_size, 0) || (x.size().is_static() && known_size.is_static()))) {
      *inferred = -1;
      ThrowInvalidInput("cannot infer the size -1 to reshape {} to {}", ToString(x.shape()),
                        ToString(shape));
    }
    *inferred = quotient ? *quotient : FloorDivide(x.size(), MaxSize(known_size, 1));
  }
  return Reshape(x, shape);
}

DatumList Flatten(Node& node) {
  const bool has_tokens = node.HasInput(0) && node.PeekInput(0).kind == Datum::Kind::kTokens;
  const Value& x = has_tokens ? node.AllInputs()[0].values[0] : node.Input(0);
  const int64_t raw_axis = node.Int("axis", 1);
  const int axis = raw_axis == x.rank() ? x.rank() : x.NormalizeAxis(raw_axis);
  const Value matrix = MergeAxes(MergeAxes(x, axis, x.rank()), 0, axis);
  if (!has_tokens) return {matrix};
  if (node.input_count() != 1 || axis == x.rank() || !AreIdentical(matrix.size(1), 1)) {
    ThrowUnsupported(
        "a row must contain the tokens of exactly one string, because their padding depends on the "
        "other documents; provide one string for each document");
  }
  Datum tokens = node.PeekInput(0);
  tokens.values = {matrix};
  return {tokens};
}

Value Squeeze(Node& node) {
  const Value& x = node.Input(0);
  const std::optional<IntList> axes = node.IntsOrInput("axes", 1, 13);
  if (axes) return Squeeze(x, *axes);
  SizeList shape = x.shape();
  shape.EraseIf([](const Size& size) { return size == 1; });
  return Reshape(x, shape);
}

Value Unsqueeze(Node& node) {
  return Unsqueeze(node.Input(0), ExpectPresent(node.IntsOrInput("axes", 1, 13), "axes"));
}

Value Transpose(Node& node) {
  const Value& x = node.Input(0);
  if (node.HasAttribute("perm"))
    return Transpose(x, AxisList(node.Ints("perm")).Normalize(x.rank()));
  const Axes axes = GetAllAxes(x);
  return Transpose(x, {axes.rbegin(), axes.rend()});
}

Value Expand(Node& node) { return Expand(node.Input(0), node.Input(1).ToSizes()); }

Value TileAxis(const Value& x, int axis, const Size& repeat_count) {
  SizeList shape = x.shape();
  shape.insert(shape.begin() + axis, repeat_count);
  return MergeAxes(Broadcast(Unsqueeze(x, axis), shape), axis, axis + 2);
}

Value TileV1(Node& node) {
  const Value& x = node.Input(0);
  return TileAxis(x, x.NormalizeAxis(node.Input(2).KnownInt()), node.Input(1).KnownInt());
}

Value Tile(Node& node) {
  Value x = node.Input(0);
  const SizeList repeats = node.Input(1).ExpectShape({x.rank()}, "\"repeats\"").ToSizes();
  for (int axis = 0; axis < x.rank(); ++axis) x = TileAxis(x, axis, repeats[axis]);
  return x;
}

Value Concat(Node& node) {
  return Concat(node.Inputs(), node.version() < 4 ? node.Int("axis", 1) : node.Int("axis"));
}

DatumList Split(Node& node) {
  const Value& x = node.Input(0);
  const int axis = node.Axis("axis", x, 0);
  const auto count = static_cast<int64_t>(node.output_count());
  if (node.Int("num_outputs", count) != count) {
    ThrowInvalidInput("attribute \"num_outputs\" must equal the output count {}, got {}", count,
                      node.Int("num_outputs"));
  }
  SizeList sizes = node.SizesOrInput("split", 1, 13).value_or(SizeList{});
  if (const auto part_size = DivideExactly(x.size(axis), count); sizes.empty() && part_size) {
    sizes.assign(count, *part_size);
  } else if (sizes.empty()) {
    if (!node.HasAttribute("num_outputs") && x.size(axis) % count != 0) {
      ThrowInvalidInput("an axis of size {} is not divisible into {} equal parts", x.size(axis),
                        count);
    }
    const int64_t size = CeilDiv(x.size(axis), count);
    for (int64_t i = 0; i < count; ++i)
      sizes.push_back(std::clamp<int64_t>(x.size(axis) - i * size, 0, size));
  }
  if (std::ssize(sizes) != count) {
    ThrowInvalidInput("expected one split size for each of the {} outputs, got {}", count,
                      sizes.size());
  }
  const std::vector<Value> parts = Split(x, axis, sizes);
  return {parts.begin(), parts.end()};
}

Value SliceAxis(const Value& x, int axis, Size start, Size end, int64_t step) {
  const Size size = x.size(axis);
  if (step == 0) ThrowInvalidInput("the step for axis {} must not be 0", axis);
  if (AreIdentical(size, 0)) return x;
  const auto max_step = static_cast<int64_t>(InferRange(size).high);
  step = std::clamp(step, -max_step, max_step);
  const auto clamp_index = [&](const Size& index, int64_t low) {
    const Size high = step > 0 ? size : size - 1;
    if (IsAlwaysLessEqual(size, index)) return high;
    if (IsAlwaysLess(index, 0 - size)) return Size(low);
    return MinSize(MaxSize(SelectIfNegative(index, index + size, index), low), high);
  };
  // The offsets of a document's own row are checked, and need no clamping.
  const auto has_document_index = [](const Size::Term& term) {
    return HasSymbolOfKind(term.monomial, Symbol::Kind::kDocumentIndex);
  };
  if (std::ranges::none_of(start.terms(), has_document_index)) {
    start = clamp_index(start, 0);
    end = clamp_index(end, step > 0 ? 0 : -1);
  }
  const Size distance = MaxSize(step > 0 ? end - start : start - end, 0);
  return Slice(x, axis, start, FloorDivide(distance + (std::abs(step) - 1), std::abs(step)), step);
}

Value Slice(Node& node) {
  Value x = node.Input(0);
  const SizeList starts = ExpectPresent(node.SizesOrInput("starts", 1, 10), "starts");
  const SizeList ends = ExpectPresent(node.SizesOrInput("ends", 2, 10), "ends");
  const Axes axes = ResolveAxes(node.IntsOrInput("axes", 3, 10), x, starts.size());
  const IntList steps = node.HasInput(4) ? node.Input(4).KnownInts() : IntList(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) {
    ThrowInvalidInput("starts, ends and steps must have the same length, got {}, {} and {}",
                      starts.size(), ends.size(), steps.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) x = SliceAxis(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

// The modes edge, wrap and reflect, which pad with elements of `input`. Negative pads crop first.
Value PadWithInputElements(const Value& input, int axis, int64_t before, int64_t after,
                           const std::string& mode) {
  const Value x = Pad(input, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0), 0);
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  if (before == 0 && after == 0) return x;
  if (x.size(axis) == 0)
    ThrowInvalidInput("cannot pad axis {} of size 0 in mode \"{}\"", axis, mode);
  const auto size = static_cast<double>(x.size(axis));
  const auto make_padding = [&](int64_t first, int64_t count) {
    const Value index = Iota(x.context(), count) + static_cast<double>(first);
    if (mode == "edge" || size == 1) return Take(x, Clamp(index, 0, size - 1), axis);
    if (mode == "wrap") return Take(x, FloorMod(index, size), axis);
    return Take(x, (size - 1) - Abs(FloorMod(index, 2 * (size - 1)) - (size - 1)), axis);
  };
  return ops::Concat({make_padding(-before, before), x, make_padding(x.size(axis), after)}, axis);
}

Value Pad(Node& node) {
  Value x = node.Input(0);
  const SizeList pads =
      ExpectPresent(node.SizesOrInput(node.version() == 1 ? "paddings" : "pads", 1, 11), "pads");
  const std::string mode = node.Choice("mode", {"constant", "reflect", "edge", "wrap"});
  const double zero = x.type() == ElementType::kString ? node.context().InternString("") : 0;
  const bool has_fill = node.HasInput(2) && node.Input(2).size() > 0;
  const Value fill = has_fill ? ReshapeToScalar(node.Input(2), "constant_value")
                              : x.MakeScalar(node.version() < 11 ? node.Float("value", 0) : zero);
  const std::optional<IntList> provided_axes =
      node.HasInput(3) ? std::optional(node.Input(3).KnownInts()) : std::nullopt;
  const Axes axes = ResolveAxes(provided_axes, x, provided_axes ? provided_axes->size() : x.rank());
  if (pads.size() != 2 * axes.size()) {
    ThrowInvalidInput("expected {} pads for {} axes, got {}", 2 * axes.size(), axes.size(),
                      pads.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size& before = pads[i];
    const Size& after = pads[axes.size() + i];
    x = mode == "constant" ? Pad(x, axes[i], before, after, fill)
                           : PadWithInputElements(x, axes[i], before, after, mode);
  }
  return x;
}

Value CenterCropPad(Node& node) {
  Value x = node.Input(0);
  const SizeList sizes = node.Input(1).ToSizes();
  CountElements(sizes);  // Throws on a negative size or an overflow.
  const Axes axes = ResolveAxes(
      node.HasAttribute("axes") ? std::optional(node.Ints("axes")) : std::nullopt, x, sizes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size_change = sizes[i] - x.size(axes[i]);
    x = Pad(x, axes[i], size_change / 2, size_change - size_change / 2, 0);
  }
  return x;
}

int64_t ReadBlockSize(Node& node) {
  node.Input(0).ExpectRank(4, "the input");
  const int64_t block_size = node.Int("blocksize");
  if (CountCells({block_size, block_size}) == 0)
    ThrowInvalidInput("attribute \"blocksize\" must be positive, got 0");
  return block_size;
}

Value DepthToSpace(Node& node) {
  const Value& x = node.Input(0);
  const int64_t block_size = ReadBlockSize(node);
  const int64_t depth = x.size(1) / (block_size * block_size);
  const Value blocks =
      node.Choice("mode", {"DCR", "CRD"}) == "DCR"
          ? Transpose(Reshape(x, {x.size(0), block_size, block_size, depth, x.size(2), x.size(3)}),
                      {0, 3, 4, 1, 5, 2})
          : Transpose(Reshape(x, {x.size(0), depth, block_size, block_size, x.size(2), x.size(3)}),
                      {0, 1, 4, 2, 5, 3});
  return MergeAxes(MergeAxes(blocks, 4, 6), 2, 4);
}

Value SpaceToDepth(Node& node) {
  const Value& x = node.Input(0);
  const int64_t block_size = ReadBlockSize(node);
  const Value blocks = Reshape(x, {x.size(0), x.size(1), x.size(2) / block_size, block_size,
                                   x.size(3) / block_size, block_size});
  const bool is_dcr = node.Choice("mode", {"DCR", "CRD"}) == "DCR";
  return MergeAxes(Transpose(blocks, is_dcr ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}), 1,
                   4);
}

constexpr Operator kShapeOperators[] = {
    {"CenterCropPad", 18, CenterCropPad},
    {"Concat", 1, Concat},
    {"DepthToSpace", 1, DepthToSpace},
    {"Expand", 8, Expand},
    {"Flatten", 1, Flatten},
    {"Pad", 1, Pad},
    {"Reshape", 1, Reshape},
    {"Slice", 1, Slice},
    {"SpaceToDepth", 1, SpaceToDepth},
    {"Split", 1, Split},
    {"Squeeze", 1, Squeeze},
    {"Tile", 1, TileV1},
    {"Tile", 6, Tile},
    {"Transpose", 1, Transpose},
    {"Unsqueeze", 1, Unsqueeze},
};

}  // namespace

OperatorList GetShapeOperators() { return kShapeOperators; }

}  // namespace oi::ops
