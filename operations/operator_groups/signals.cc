// Fourier transforms, lowered to matmuls with constant matrices, and window functions. The last
// axis of a signal contains the real part, optionally followed by the imaginary part.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/functional/function_ref.h"
#include "base/math.h"
#include "operations/lowering.h"
#include "operations/neural/windows.h"

namespace oi::ops {
namespace {

using enum ElementType;

constexpr double kTwoPi = 2 * std::numbers::pi;

struct DftOptions {
  int64_t length = 0;
  bool inverse = false;    // Supported only with `one_sided`.
  bool one_sided = false;  // The spectrum of a real signal: the frequencies 0 to length / 2.
};

struct ComplexValue {
  Value real;
  std::optional<Value> imaginary;  // Absent if it is 0.
};

// `multiply` is the product of real values. `b` must have an imaginary part.
ComplexValue MultiplyComplex(const ComplexValue& a, const ComplexValue& b,
                             Value (*multiply)(const Value&, const Value&)) {
  const Value real = multiply(a.real, b.real);
  const Value imaginary = multiply(a.real, b.imaginary.value());
  if (!a.imaginary) return {real, imaginary};
  return {real - multiply(*a.imaginary, b.imaginary.value()),
          imaginary + multiply(*a.imaginary, b.real)};
}

ComplexValue MapParts(const ComplexValue& x, absl::FunctionRef<Value(const Value&)> transform) {
  return {transform(x.real), x.imaginary.transform(transform)};
}

// Returns the matrix exp(2 pi i * row * column / period), in the type of `like`.
ComplexValue MakeRootsOfUnity(const Value& like, int64_t row_count, int64_t column_count,
                              int64_t period) {
  const Value rows = Unsqueeze(Iota(like.context(), row_count), 1).WithType(kDouble);
  const Value columns = Iota(like.context(), column_count).WithType(kDouble);
  const auto n = static_cast<double>(period);
  const Value angles = TruncatedMod(rows * columns, std::abs(n)) * (kTwoPi / n);
  return {Convert(ApplyUnaryOp(ScalarOp::kCos, angles), like.type()),
          Convert(ApplyUnaryOp(ScalarOp::kSin, angles), like.type())};
}

// Returns the largest divisor of `length` that is at most its square root.
int64_t FindBalancedFactor(int64_t length) {
  auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  while (length % factor != 0) --factor;
  return factor;
}

// Returns the first `output_count` of the sums over j of x[..., j] * exp(2 pi i * j * k / period).
// A long transform takes one Cooley-Tukey step: with j = j1 * n2 + j2 and k = k1 + n1 * k2, it is a
// transform of length n1, a multiplication by twiddle factors, and a transform of length n2.
ComplexValue TransformLastAxis(const ComplexValue& x, int64_t output_count, int64_t period) {
  constexpr int64_t kMinFactoredLength = 512;
  constexpr int64_t kMinFactor = 4;
  const Value& like = x.real;
  const int64_t input_count = like.size(-1);
  const int64_t length = std::abs(period);
  like.context().graph().limits().Check(&Limits::computed_cells, output_count);
  const int64_t n1 = input_count >= kMinFactoredLength ? FindBalancedFactor(length) : 1;
  if (n1 < kMinFactor) {
    return MultiplyComplex(x, MakeRootsOfUnity(like, input_count, output_count, period), MatMul);
  }
  const int64_t n2 = length / n1;
  const auto transpose = [](const Value& part) { return MoveAxis(part, -1, -2); };
  ComplexValue y = MapParts(x, [&](const Value& part) {
    return transpose(SplitAxis(Pad(part, -1, 0, length - input_count, 0), -1, n1));
  });
  y = MultiplyComplex(y, MakeRootsOfUnity(like, n1, n1, period / n2), MatMul);
  y = MultiplyComplex(y, MakeRootsOfUnity(like, n2, n1, period),
                      [](const Value& a, const Value& b) { return a * b; });
  y = MultiplyComplex(MapParts(y, transpose),
                      MakeRootsOfUnity(like, n2, CeilDiv(output_count, n1), period / n1), MatMul);
  return MapParts(y, [&](const Value& part) {
    return Slice(MergeAxes(transpose(part), part.rank() - 2, part.rank()), -1, 0, output_count);
  });
}

// Transforms `signal` along axis -2.
Value ComputeDft(const Value& signal, const DftOptions& options) {
  const auto [length, inverse, one_sided] = options;
  const bool is_complex = ExpectFloating(signal).size(-1) == 2;
  if (!is_complex && signal.size(-1) != 1)
    ThrowInvalidInput("the signal's last axis must have size 1 or 2, got {}", signal.size(-1));
  if (length < 1) ThrowInvalidInput("the transform length must be positive, got {}", length);
  if (one_sided && is_complex != inverse) {
    ThrowInvalidInput(
        "onesided requires a real input for a forward transform, and a complex input for an "
        "inverse transform");
  }
  const int64_t frequency_count = one_sided ? length / 2 + 1 : length;
  // A shorter signal is implicitly zero-padded, and the zeros contribute nothing.
  const int64_t input_length =
      std::min<int64_t>(inverse ? frequency_count : length, signal.size(-2));
  const Value x = Slice(signal, -2, 0, input_length);

  const ComplexValue samples{SliceAt(x, -1, 0),
                             is_complex ? std::optional(SliceAt(x, -1, 1)) : std::nullopt};
  if (!inverse) {
    const ComplexValue spectrum = TransformLastAxis(samples, frequency_count, -length);
    return Stack({spectrum.real, spectrum.imaginary.value()}, -1);
  }
  // Each frequency also represents its conjugate, except 0 and length / 2.
  const auto n = static_cast<double>(length);
  const Value frequencies = Iota(x.context(), input_length).WithType(kDouble);
  const Value weights = Where(frequencies == 0 || frequencies * 2 == n, x.MakeScalar(1), 2);
  const ComplexValue weighted =
      MapParts(samples, [&](const Value& part) { return part * weights; });
  return Unsqueeze(TransformLastAxis(weighted, length, length).real / n, -1);
}

int64_t ReadDftAxis(Node& node) {
  if (node.version() < 20) return node.Int("axis", 1);
  return node.HasInput(2) ? node.Input(2).KnownInt() : -2;
}

Value Dft(Node& node) {
  const Value& x = node.Input(0);
  const int axis = x.NormalizeAxis(ReadDftAxis(node));
  if (axis == x.rank() - 1) {
    ThrowInvalidInput(
        "cannot transform the last axis {}, which contains the real and imaginary parts", axis);
  }
  const bool inverse = node.StrictFlag("inverse");
  const bool one_sided = node.StrictFlag("onesided");
  // Where the exact result is 0, ONNX's tests expect an FFT's rounding errors, with a tolerance
  // that a matmul cannot meet.
  if (inverse && !one_sided) {
    ThrowUnsupported(
        "the two-sided inverse is not supported; set onesided for a real result, or take the "
        "conjugate before and after a forward DFT");
  }
  const int64_t default_length = inverse ? 2 * (x.size(axis) - 1) : x.size(axis);
  const int64_t length = node.HasInput(1) ? node.Input(1).KnownInt() : default_length;
  return MoveAxis(ComputeDft(MoveAxis(x, axis, -2), {length, inverse, one_sided}), -2, axis);
}

Value Stft(Node& node) {
  const Value& x = node.Input(0).ExpectRank(3, "the signal");
  const std::optional<Value> window = node.OptionalInput(2);
  const int64_t default_length = window ? window->size() : x.size(1);
  const int64_t length = node.HasInput(3) ? node.Input(3).KnownInt() : default_length;
  const int64_t step = node.Input(1).KnownInt();
  if (step < 1 || length < 1 || length > x.size(1)) {
    ThrowInvalidInput("expected a frame_length in [1, {}] and a positive frame_step, got {} and {}",
                      x.size(1), length, step);
  }
  const Window frame_window{.kernel = length,
                            .stride = std::min<int64_t>(step, x.size(1)),
                            .count = (x.size(1) - length) / step + 1};
  Value frames = Unfold(MoveAxis(x, 1, 2), {frame_window}, 0, 0);
  if (window) frames = frames * window->ExpectShape({length}, "the window");
  return ComputeDft(MoveAxis(frames, 1, 3), {length, false, node.StrictFlag("onesided", true)});
}

// a - b * cos(t) + c * cos(2t), for t over one period.
Value MakeCosineWindow(Node& node, double a, double b, double c = 0) {
  const Value steps = Iota(node.context(), node.Input(0).KnownInt()).WithType(kDouble);
  const int64_t period = steps.size() - (node.StrictFlag("periodic", true) ? 0 : 1);
  const Value t = steps * kTwoPi / static_cast<double>(period);
  return Cast(a - b * ApplyUnaryOp(ScalarOp::kCos, t) + c * ApplyUnaryOp(ScalarOp::kCos, 2 * t),
              node.Type("output_datatype", kFloat));
}

Value HammingWindow(Node& node) {
  if (node.version() < 29) return MakeCosineWindow(node, 25.0 / 46, 21.0 / 46);
  const double alpha = node.Float("alpha", 0.54);
  return MakeCosineWindow(node, alpha, node.Float("beta", 0.46));
}

// Triangular filters whose corners are equally spaced on the mel scale.
Value MelWeightMatrix(Node& node) {
  const int64_t filter_count = node.Input(0).KnownInt();
  const int64_t dft_length = CountCells({node.Input(1).KnownInt()});
  const int64_t sample_rate = node.Input(2).KnownInt();
  if (sample_rate < 1) ThrowInvalidInput("sample_rate must be positive, got {}", sample_rate);
  const auto read_mel = [&](size_t index) {
    const double hertz = ReshapeToScalar(node.Input(index), "an edge").KnownNumbers()[0];
    return 2595 * std::log10(1 + hertz / 700);
  };
  const Size corner_count = Size(CountCells({filter_count})) + 2;
  const Value steps = Iota(node.context(), corner_count).WithType(kDouble);
  const Value mels = steps * (read_mel(4) - read_mel(3)) / corner_count + read_mel(3);
  const Value hertz = 700 * (Pow(mels.MakeScalar(10), mels / 2595) - 1);
  const Value corners = Floor(hertz * (Size(dft_length) + 1) / Size(sample_rate));
  corners.Require(0, std::floor(static_cast<double>(dft_length) / 2) + 1,
                  "a filter is outside the spectrum");
  const Value low = Slice(corners, 0, 0, filter_count);
  const Value center = Slice(corners, 0, 1, filter_count);
  const Value high = Slice(corners, 0, 2, filter_count);
  const Value bin = Unsqueeze(Iota(node.context(), dft_length / 2 + 1), 1).WithType(kDouble);
  const Value slope = Where(bin < center, (bin - low) / Maximum(center - low, 1),
                            (high - bin) / Maximum(high - center, 1));
  return Cast(Where(bin == center, 1, Maximum(slope, 0)), node.Type("output_datatype", kFloat));
}

constexpr Operator kSignalOperators[] = {
    {"BlackmanWindow", 17, [](Node& node) { return MakeCosineWindow(node, 0.42, 0.5, 0.08); }},
    {"DFT", 17, Dft},
    {"HammingWindow", 17, HammingWindow},
    {"HannWindow", 17, [](Node& node) { return MakeCosineWindow(node, 0.5, 0.5); }},
    {"MelWeightMatrix", 17, MelWeightMatrix},
    {"STFT", 17, Stft},
};

}  // namespace

OperatorList GetSignalOperators() { return kSignalOperators; }

}  // namespace oi::ops
