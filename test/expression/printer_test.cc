#include "expression/printer.h"

#include <gtest/gtest.h>

namespace oi::print {
namespace {

CodeFragment Add(const CodeFragment& a, const CodeFragment& b) {
  return Apply(ScalarOp::kAdd, {a, b});
}

TEST(Printer, FunctionBodyKeepsParenthesesOnlyIfAnOperatorHasAnIfOperand) {
  const CodeFragment t = Feature("t", TensorType::Parse("tensor<float>(x[2])"));
  const CodeFragment conditional = If(Feature("s", {}), t, t);
  EXPECT_EQ(Add(t, t).FormatFunctionBody(), "t + t");
  EXPECT_EQ(Add(conditional, t).FormatFunctionBody(), "(if(s, t, t) + t)");
  EXPECT_EQ(Add(t, conditional).FormatFunctionBody(), "(t + if(s, t, t))");
  EXPECT_EQ(Add(Add(t, conditional), t).FormatFunctionBody(), "((t + if(s, t, t)) + t)");
  EXPECT_EQ(Add(Apply(ScalarOp::kExp, {conditional}), t).FormatFunctionBody(),
            "exp(if(s, t, t)) + t");

  const CodeFragment body = Add(Argument(0), If(Argument(0), Number(1), Number(2)));
  EXPECT_EQ(Add(Lambda({t}, body), t).FormatFunctionBody(), "(map(t, f(a)(a + if(a, 1, 2))) + t)");
}

}  // namespace
}  // namespace oi::print
