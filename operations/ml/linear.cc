// Linear models and support vector machines.
#include <algorithm>

#include "operations/ml/common.h"

namespace oi::ops {
namespace {

using enum ElementType;

ListAttribute ReadClassLabels(Node& node) {
  ListAttribute labels =
      ReadRequiredList(node, {.ints = "classlabels_ints", .strings = "classlabels_strings"});
  if (labels.size() < 2)
    ThrowInvalidInput("a classifier requires at least 2 class labels, got {}", labels.size());
  return labels;
}

// Reads the attribute `name`, of shape [count, features], and transposes it.
Value ReadTransposedMatrix(Node& node, const Value& x, std::string_view name, int64_t count) {
  return Transpose(ReadFloatTensor(node, name, {count, x.size(1)}), {1, 0});
}

Value MultiplyByAttribute(Node& node, const Value& x, std::string_view name, int64_t count) {
  return MatMul(x, ReadTransposedMatrix(node, x, name, count));
}

Value ComputeLinearScores(Node& node, const Value& x, int64_t count) {
  const Value dot_products = MultiplyByAttribute(node, x, "coefficients", count);
  return node.Floats("intercepts").empty()
             ? dot_products
             : dot_products + ReadFloatTensor(node, "intercepts", {count});
}

Value LinearRegressor(Node& node) {
  return ApplyPostTransform(
      ComputeLinearScores(node, ConvertToFloatMatrix(node.Input(0)), node.Int("targets", 1)),
      ReadPostTransform(node));
}

DatumList LinearClassifier(Node& node) {
  node.Ignore({"multi_class"});  // It only records how the model was trained.
  const Value x = ConvertToFloatMatrix(node.Input(0));
  const ListAttribute labels = ReadClassLabels(node);
  const PostTransform transform = ReadPostTransform(node);
  if (labels.size() == 2 && std::ssize(node.Floats("coefficients")) == x.size(1)) {
    const Value score = ComputeLinearScores(node, x, 1);
    return {LookupLabel(labels, score > 0), ComputeBinaryScores(score, transform)};
  }
  const Value scores = ComputeLinearScores(node, x, labels.size());
  return {LookupLabel(labels, ArgMax(scores, 1)), ApplyPostTransform(scores, transform)};
}

// Evaluates the kernel function between `x` and each support vector. Returns [rows, vector_count].
Value ComputeKernelMatrix(Node& node, const Value& x, int64_t vector_count) {
  const std::string type = node.Choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<float> parameters = node.Floats("kernel_params");
  if (parameters.empty()) parameters.resize(3);
  ExpectAttributeLength("kernel_params", std::ssize(parameters), 3);
  const double gamma = parameters[0];
  const double offset = parameters[1];
  const double degree = parameters[2];
  if (type == "RBF") {
    const Value differences =
        Unsqueeze(x, 2) - ReadTransposedMatrix(node, x, "support_vectors", vector_count);
    return Exp(-gamma * Squeeze(Sum(Square(differences), 1), 1));
  }
  Value dot_products = MultiplyByAttribute(node, x, "support_vectors", vector_count);
  if (type == "LINEAR") return dot_products;
  const Value base = gamma * dot_products + offset;
  if (type == "SIGMOID") return Tanh(base);
  return degree == 2 ? Square(base) : degree == 3 ? Square(base) * base : Pow(base, degree);
}

// An SVM without support vectors is linear, with one row of coefficients for each score.
Value ComputePrimalScores(Node& node, const Value& x, int64_t count) {
  node.Ignore({"kernel_type", "kernel_params", "support_vectors", "prob_a", "prob_b"});
  return MultiplyByAttribute(node, x, "coefficients", count) +
         ReadRequiredList(node, {.floats = "rho"}).cells[0];
}

Value SvmRegressor(Node& node) {
  const Value x = ConvertToFloatMatrix(node.Input(0));
  const int64_t vector_count = node.Int("n_supports", 0);
  const Value score = vector_count == 0
                          ? ComputePrimalScores(node, x, 1)
                          : MultiplyByAttribute(node, ComputeKernelMatrix(node, x, vector_count),
                                                "coefficients", 1) +
                                ReadFloatTensor(node, "rho", {1});
  return ApplyPostTransform(
      node.Flag("one_class") ? Where(score > 0, score.MakeScalar(1), -1) : score,
      ReadPostTransform(node));
}

// The one-vs-one class pairs (i, j) with i < j, in libsvm's order: (0, 1), (0, 2), ..., (1, 2), ...
struct ClassPairs {
  explicit ClassPairs(int64_t class_count)
      : class_count(class_count), count(class_count * (class_count - 1) / 2) {}

  template <typename Visitor>
  void ForEach(Visitor visit) const {
    int64_t pair = 0;
    for (int64_t i = 0; i < class_count; ++i) {
      for (int64_t j = i + 1; j < class_count; ++j) visit(pair++, i, j);
    }
  }

  // Expands `pair_scores`, [rows, pairs], to a matrix m, [rows, classes, classes]. For i < j,
  // m[i, j] is the score of the pair (i, j) and m[j, i] is 1 - m[i, j]. The diagonal is 0.
  Value ExpandToMatrix(const Value& pair_scores) const {
    std::vector<double> source_indexes(class_count * class_count, 2.0 * count);
    ForEach([&](int64_t pair, int64_t i, int64_t j) {
      source_indexes[i * class_count + j] = pair;
      source_indexes[j * class_count + i] = count + pair;
    });
    const Value sources = Pad(Concat({pair_scores, 1 - pair_scores}, 1), 1, 0, 1, 0);
    return Take(sources,
                Value::FromNumbers(pair_scores.context(), kInt64, {class_count, class_count},
                                   source_indexes),
                1);
  }

  int64_t class_count;
  int64_t count;
};

// Returns the decision values, [rows, pairs], which are positive where the first class of a pair
// wins. Each support vector has one coefficient for every class except its own.
Value ComputeDecisionValues(Node& node, const Value& x, const ClassPairs& pairs) {
  const IntList& sizes = node.Ints("vectors_per_class");
  const std::vector<float>& coefficients = node.Floats("coefficients");
  ExpectAttributeLength("vectors_per_class", std::ssize(sizes), pairs.class_count);
  IntList starts = {0};
  for (const int64_t size : sizes) {
    if (size < 0 || size > std::ssize(coefficients)) {
      ThrowInvalidInput("attribute \"vectors_per_class\" contains {}, expected values in [0, {}]",
                        size, coefficients.size());
    }
    starts.push_back(starts.back() + size);
  }
  const int64_t vector_count = starts.back();
  ExpectAttributeLength("coefficients", std::ssize(coefficients),
                        CountCells({pairs.class_count - 1, vector_count}));
  const Value rho = ReadFloatTensor(node, "rho", {pairs.count});

  const Shape shape = {vector_count, pairs.count};
  node.context().graph().limits().Check(&Limits::computed_cells, CountCells(shape));
  std::vector<double> weights(CountCells(shape));
  pairs.ForEach([&](int64_t pair, int64_t i, int64_t j) {
    for (const auto& [class_index, row] : {std::pair(i, j - 1), std::pair(j, i)}) {
      for (int64_t v = starts[class_index]; v < starts[class_index + 1]; ++v) {
        weights[v * pairs.count + pair] = coefficients[row * vector_count + v];
      }
    }
  });
  return MatMul(ComputeKernelMatrix(node, x, vector_count),
                Value::FromNumbers(node.context(), kFloat, shape, weights)) +
         rho;
}

// Computes class probabilities from pairwise probabilities by the second method of Wu, Lin and Weng
// (2004): minimise p'Qp by coordinate descent. The result depends on libsvm's stopping criterion,
// so a row that has converged is not updated further.
Value CouplePairwiseProbabilities(const Value& pairwise) {
  const int64_t class_count = pairwise.size(1);
  // In experiments, random inputs converged within 2 sweeps for two classes, and 4 for more.
  const int sweep_count = class_count == 2 ? 3 : 6;
  const Value is_diagonal = IotaAlongAxis(pairwise, 1) == IotaAlongAxis(pairwise, 2);
  const Value diagonal = Sum(Square(pairwise), 1);
  const Value q = Where(is_diagonal, diagonal, -(pairwise * Transpose(pairwise, {0, 2, 1})));

  Value p = Broadcast(pairwise.MakeScalar(1.0 / class_count), {pairwise.size(0), class_count});
  const auto compute_residuals = [&] {
    const Value qp = Squeeze(Dot(q, Unsqueeze(p, 1), 2), 2);
    return Dot(p, qp, 1) - qp;
  };
  const auto is_unconverged = [&] {
    return Max(Abs(compute_residuals()), 1) >= 0.005 / class_count;
  };
  for (int sweep = 0; sweep < sweep_count; ++sweep) {
    const Value step_sizes = Where(is_unconverged(), 1 / Squeeze(diagonal, 1), 0);
    for (int64_t i = 0; i < class_count; ++i) {
      const Value updated =
          p + compute_residuals() * step_sizes * Convert(IotaAlongAxis(p, 1) == i, kFloat);
      p = updated / Sum(updated, 1);
    }
  }
  is_unconverged().Require(0, 0, "the probabilities of the classes did not converge");
  return p;
}

DatumList SvmClassifier(Node& node) {
  const Value x = ConvertToFloatMatrix(node.Input(0));
  const ListAttribute labels = ReadClassLabels(node);
  const PostTransform transform = ReadPostTransform(node);
  if (std::ranges::all_of(node.Ints("vectors_per_class"), [](int64_t n) { return n == 0; })) {
    const Value scores = ComputePrimalScores(node, x, labels.size());
    return {LookupLabel(labels, ArgMax(scores, 1)), ApplyPostTransform(scores, transform)};
  }

  const ClassPairs pairs(labels.size());
  const Value decisions = ComputeDecisionValues(node, x, pairs);
  const Value votes = Squeeze(Sum(pairs.ExpandToMatrix(Convert(decisions > 0, kFloat)), 2), 2);
  const Value label = LookupLabel(labels, pairs.count == 1 ? !(decisions > 0) : ArgMax(votes, 1));
  if (node.Floats("prob_a").empty() && node.Floats("prob_b").empty()) {
    return {label, pairs.count == 1 ? ComputeBinaryScores(decisions, transform)
                                    : ApplyPostTransform(decisions, transform)};
  }
  const Value margins = decisions * ReadFloatTensor(node, "prob_a", {pairs.count}) +
                        ReadFloatTensor(node, "prob_b", {pairs.count});
  const Value pair_scores = Clamp(Sigmoid(-margins), 1e-7, 1 - 1e-7);
  return {label, ApplyPostTransform(CouplePairwiseProbabilities(pairs.ExpandToMatrix(pair_scores)),
                                    transform)};
}

constexpr Operator kLinearModelOperators[] = {
    {"LinearClassifier", 1, LinearClassifier},
    {"LinearRegressor", 1, LinearRegressor},
    {"SVMClassifier", 1, SvmClassifier},
    {"SVMRegressor", 1, SvmRegressor},
};

}  // namespace

OperatorList GetLinearModelOperators() { return kLinearModelOperators; }

}  // namespace oi::ops
