// Exact 64-bit integer arithmetic on the elements of inputs, as in `ids * multiplier % table_size`.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "operations/intermediate_operation.h"

namespace oi::ops {

enum class IntegerOperatorKind : uint8_t {
  kOther,
  kShape,         // Reads no elements.
  kDataMovement,  // Rearranges the elements of input 0, or of all inputs of Concat.
  kArithmetic,    // Supported by LowerWideIntegerOperator.
  kHash,          // Likewise, and its use suggests that the operand is an arbitrary id.
};

// `op` is an operator of the default domain.
IntegerOperatorKind ClassifyIntegerOperator(std::string_view op);

// Returns the result of `node` as a derived input, if an operand or the result may exceed 2^53 and
// all operands are constants or elements of inputs. `literals` has, for each input of `node`, the
// tensor in the model that defines it, or null.
std::optional<Value> LowerWideIntegerOperator(std::string_view op, Node& node,
                                              std::span<const OnnxTensor* const> literals);

}  // namespace oi::ops
