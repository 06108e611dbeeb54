// Differential test: random expressions must score identically through every pipeline.
#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "config/codegen.h"
#include "expression/parser.h"
#include "expression/rewrites.h"
#include "test/engine/harness.h"
#include "test/support/random_module.h"
#include "test/support/random_program.h"

namespace oi {
namespace {

Program CopyAndOptimize(Program program) {
  Optimize(program, /*verify=*/true);
  return program;
}

void ExpectOutputsEqual(const Program& program, const Document& inputs, const Document& expected) {
  const Document actual = Evaluate(program, inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_THAT(actual[i].ToDoubles(),
                testing::Pointwise(testing::NanSensitiveDoubleEq(), expected[i].ToDoubles()))
        << "output " << i << " of\n"
        << FormatProgram(program);
  }
}

// The rewrites must recognise every idiom that code generation emits.
TEST(EmittedExpression, RoundTripPreservesNodeCount) {
  using enum ScalarOp;
  constexpr CellType kFloat = CellType::kFloat;
  Program program;
  program.name = "m";
  const auto make_weights = [&](const Shape& shape) {
    return Constant(program.graph, MakeRandomArray(shape, 1));
  };
  const Expr ids = AddInput(program, {6, 1}, ElementType::kInt64);
  const Expr rows = Gather(make_weights({50, 16}), {ids}, /*from_end=*/true);
  const Expr layer =
      Squeeze(Contract(kFloat, Unsqueeze(rows, {2}), make_weights({16, 20}), {1}), {1});
  const Expr extra = AddInput(program, {6, 20});
  const Expr clipped = Apply(kMax, kFloat, {Apply(kRound, kFloat, {layer}), extra});
  const Expr selected =
      Apply(kSelect, kFloat, {AddInput(program, {6, 20}), clipped, Apply(kNeg, kFloat, {extra})});
  AddOutput(program, Reduce(Aggregator::kMax, kFloat, selected, {0}));
  EliminateDeadCode(program);
  const Program parsed = CopyAndOptimize(ParseModule(EmitModule(program)));
  EXPECT_EQ(parsed.graph.size(), program.graph.size())
      << FormatProgram(program) << FormatProgram(parsed);
  EXPECT_EQ(GetKernelLabels(parsed).size(), GetKernelLabels(program).size());
}

TEST(RandomExpression, ScoresIdenticallyParsedOptimizedEmittedAndCompiled) {
  for (uint64_t seed = 0; seed < GetSeedCount(200) && !HasFailure(); ++seed) {
    const ExpressionModule expression_module = GenerateRandomModule(seed);
    std::string text = absl::StrCat("seed ", seed);
    for (const auto& input : expression_module.inputs)
      absl::StrAppend(&text, "\n", input.feature, " ", ToString(input.type));
    for (const auto& function : expression_module.functions)
      absl::StrAppend(&text, "\n", function.name, " = ", function.expression);
    SCOPED_TRACE(text);

    const Program parsed = ParseModule(expression_module);
    const Program optimized = CopyAndOptimize(parsed);
    const Program reparsed = ParseModule(EmitModule(optimized));
    const std::vector<Document> documents =
        MakeDocuments(parsed, 3, [&](int i) { return GenerateRandomInputs(parsed, 3 * seed + i); });
    const Document expected = Evaluate(parsed, documents[0]);
    ExpectOutputsEqual(optimized, documents[0], expected);
    ExpectOutputsEqual(reparsed, documents[0], expected);
    ExpectOutputsEqual(CopyAndOptimize(reparsed), documents[0], expected);
    EXPECT_EQ(CompareWithReference(optimized, documents), "") << FormatProgram(optimized);
  }
}

}  // namespace
}  // namespace oi
