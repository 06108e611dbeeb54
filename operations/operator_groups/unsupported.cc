// The standard operators that have no lowering, each with the reason and a fix.
#include "operations/operator_table.h"

namespace oi::ops {
namespace {

constexpr const char* kRandomReason =
    "random sampling is not supported in a ranking expression; export the model in evaluation "
    "mode, or provide the noise as an input";
constexpr const char* kStringReason =
    "a ranking expression represents a string only by its hash; run this step before ranking, "
    "and provide its result as an input";
constexpr const char* kImageReason =
    "image decoding and object detection are not supported; run this step before ranking, and "
    "provide its result as an input";
constexpr const char* kTrainingReason =
    "training operators are not supported; export the model for inference";

constexpr Operator kUnsupportedOperators[] = {
    {"Bernoulli", 1, kRandomReason},         {"ImageDecoder", 1, kImageReason},
    {"MaxRoiPool", 1, kImageReason},         {"Multinomial", 1, kRandomReason},
    {"NonMaxSuppression", 1, kImageReason},  {"RandomNormal", 1, kRandomReason},
    {"RandomNormalLike", 1, kRandomReason},  {"RandomUniform", 1, kRandomReason},
    {"RandomUniformLike", 1, kRandomReason}, {"RegexFullMatch", 1, kStringReason},
    {"StringConcat", 1, kStringReason},      {"StringSplit", 1, kStringReason},
};

constexpr Operator kTrainingOperators[] = {
    {"Adagrad", 1, kTrainingReason},
    {"Adam", 1, kTrainingReason},
    {"Gradient", 1, kTrainingReason},
    {"Momentum", 1, kTrainingReason},
};

}  // namespace

OperatorList GetUnsupportedOperators() { return kUnsupportedOperators; }
OperatorList GetTrainingOperators() { return kTrainingOperators; }

}  // namespace oi::ops
