// Parses an expression into postfix instructions for a stack machine. There is no syntax tree, so
// nothing recurses, regardless of the nesting depth.
//
//   map(x, f(v)(v + 1))    becomes    x  kMap(v)  v  1  +  kEndBody
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/limits.h"
#include "expression/scalar_op.h"
#include "tensor/tensor_type.h"

namespace oi::parser {

// The static parameters of an instruction.
struct Attributes {
  std::vector<std::string> names;  // Dimension names, or a lambda's parameter names.
  std::vector<std::string> new_names;
  std::string identifier;  // An aggregator, a cell type, a sort order, or the callee.
  TensorType type;
  // For a peek, the index for each of `names`. For a literal, the cell offset of each operand.
  std::vector<int64_t> indexes;
  std::shared_ptr<const std::vector<double>> set;  // Shared, since a tree can outlive its code.
};

// In Attributes::indexes: the peek pops this index from the stack.
inline constexpr int64_t kComputedIndex = -1;

struct Instruction {
  // clang-format off
  enum class Kind : uint8_t {
    kNumber, kName, kScalarOp, kIn, kCall,
    kReduce, kRename, kConcat, kCellCast, kCellOrder, kPeek, kLiteral,
    // Each of these begins a body, which kEndBody ends.
    kMap, kJoin, kMerge, kMapSubspaces, kGenerate, kEndBody,
  };
  // clang-format on

  Kind kind = Kind::kNumber;
  ScalarOp op = ScalarOp::kCast;
  size_t position = 0;
  size_t count = 0;  // The number of operands to pop, or the length of a kName.
  double number = 0;
  const Attributes* attributes = nullptr;
};

struct PostfixCode {
  std::string_view text;
  std::deque<Instruction> instructions;
  std::deque<Attributes> attribute_storage;
};

// `is_function` distinguishes a call, `f(a + 1)`, from a feature, `bm25(title)`. `text` must
// outlive the result.
PostfixCode ParseToPostfix(std::string_view text,
                           const std::function<bool(std::string_view)>& is_function,
                           const Limits& limits);

}  // namespace oi::parser
