// Loss functions, which can also score a label at inference time.
#include "operations/lowering.h"

namespace oi::ops {
namespace {

// `log_probabilities` is [batch, class, ...], and the labels are [batch, ...].
Value ComputeNegativeLogLikelihood(Node& node, const Value& log_probabilities) {
  const int64_t class_count = ExpectFloating(log_probabilities).size(1);
  SizeList shape = log_probabilities.shape();
  shape.erase(shape.begin() + 1);
  const Value labels = ConvertToIndexType(node.Input(1).ExpectShape(shape, "the labels"));
  const Value is_ignored = node.HasAttribute("ignore_index")
                               ? labels == static_cast<double>(node.Int("ignore_index"))
                               : labels.MakeScalar(0).WithType(ElementType::kBool);
  const Value label = Where(is_ignored, 0, labels);
  label.Require(0, static_cast<double>(class_count - 1), "a label is out of range");

  const Value weight = node.HasInput(2)
                           ? Take(node.Input(2).ExpectShape({class_count}, "the weights"), label, 0)
                           : Broadcast(log_probabilities.MakeScalar(1), shape);
  const Value label_log_probability =
      Squeeze(TakeAlongAxis(log_probabilities, Unsqueeze(label, 1), 1), 1);
  const Value loss = Where(is_ignored, 0, -label_log_probability * weight);

  const std::string reduction = node.Choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return loss;
  const Axes all_axes = GetAllAxes(loss);
  const Value sum = Sum(loss, all_axes);
  return Squeeze(reduction == "sum" ? sum : sum / Sum(Where(is_ignored, 0, weight), all_axes),
                 all_axes);
}

DatumList SoftmaxCrossEntropyLoss(Node& node) {
  const Value log_probabilities = LogSoftmax(node.Input(0), 1);
  return {ComputeNegativeLogLikelihood(node, log_probabilities), log_probabilities};
}

constexpr Operator kLossOperators[] = {
    {"NegativeLogLikelihoodLoss", 12,
     [](Node& node) { return ComputeNegativeLogLikelihood(node, node.Input(0)); }},
    {"SoftmaxCrossEntropyLoss", 12, SoftmaxCrossEntropyLoss},
};

}  // namespace

OperatorList GetLossOperators() { return kLossOperators; }

}  // namespace oi::ops
