#include <gtest/gtest.h>

#include "expression/rewrites.h"
#include "test/engine/transformers.h"

namespace oi::networks {
namespace {

using enum ScalarOp;

TEST(Attention, MatchesReference) {
  int case_index = 0;
  for (const auto& [queries, keys, heads, head_size] :
       {std::array{1, 17, 2, 16}, {2, 5, 1, 3}, {7, 33, 3, 5}, {50, 16, 2, 16}}) {
    for (const MaskConfig& config : kMaskConfigs) {
      Program program;
      const Expr mask = AddInput(program, {keys});
      const Stage stage = ++case_index % 2 == 0 ? Stage::kQuery : Stage::kDocument;
      const auto add_input = [&](int64_t rows, Stage input_stage) {
        return AddInput(program, {rows, heads * head_size}, ElementType::kFloat, input_stage);
      };
      const Expr q = add_input(queries, Stage::kDocument);
      const Expr k = add_input(keys, stage);
      AddOutput(program, BuildAttention(q, k, add_input(keys, stage), heads, mask, config));
      std::vector<Document> documents = MakeMaskedDocuments(program);
      documents[1][1] = ReplaceCell(documents[1][1], 1, kNan);
      EXPECT_EQ(CountSteps(program, "attention"), 1) << case_index;
      EXPECT_EQ(CompareWithReference(program, documents, GetTolerance(config)), "") << case_index;
    }
  }
}

// Returns a program with the inputs mask, queries, keys and values, and two query heads per key
// head.
Program BuildGroupedAttention(int64_t token_count, const MaskConfig& config) {
  Program program;
  const Expr mask = AddInput(program, {token_count});
  const Expr queries = AddInput(program, {token_count, 4 * 5});
  const Expr keys = AddInput(program, {token_count, 2 * 5});
  const Expr values = AddInput(program, {token_count, 2 * 5});
  AddOutput(program, BuildAttention(queries, keys, values, 4, mask, config));
  Optimize(program);
  return program;
}

TEST(Attention, SkipsOnlyKeysWithZeroWeight) {
  constexpr int64_t kTokens = 101;  // More than one chunk of keys.
  for (size_t i = 0; i < kMaskConfigs.size(); ++i) {
    MaskConfig config = kMaskConfigs[i];
    config.positions = static_cast<Positions>(1 + i % 4);
    const Program program = BuildGroupedAttention(kTokens, config);
    EXPECT_EQ(CountSteps(program, "attention"), 1) << i;
    EXPECT_EQ(CountSteps(program, "copy"), 0) << i;
    const std::vector<Document> masked = MakeMaskedDocuments(program);
    std::vector documents = {masked[6], masked[1], masked[1], masked[1]};
    // A masked key is NaN, a masked value is infinite, and a masked key outweighs -10000.
    documents[1][2] = ReplaceCell(documents[1][2], 10 * (kTokens - 1), kNan);
    documents[2][3] = ReplaceCell(documents[2][3], 10 * (kTokens - 1), kInfinity);
    documents[3][2] = ReplaceCell(documents[3][2], 10 * (kTokens - 1), 1e8);
    EXPECT_EQ(CompareWithReference(program, documents, GetTolerance(config)), "") << i;
  }
}

TEST(Attention, MemoryIsLinearInTokenCount) {
  constexpr int64_t kTokens = 16384;  // The logits and masks exceed Limits::computed_cells.
  for (const Positions positions : {Positions::kCausalWindow, Positions::kRelativeBias}) {
    const Program program = BuildGroupedAttention(kTokens, {.positions = positions});
    EXPECT_LT(Plan(program).scorer_bytes(), 256 * kTokens);
  }
}

TEST(Attention, FusesPairwiseBiasAndMask) {
  Program program;
  const Expr mask = AddInput(program, {9});
  const Expr x = AddInput(program, {2, 9, 6});
  const Expr bias = Transpose(MakeRandomWeights(program.graph, {9, 9, 2}), {2, 1, 0});
  const Expr logits = MatMul(x, Transpose(x, {0, 2, 1})) + bias;
  AddOutput(program, MatMul(Softmax(ApplyMask(logits, mask, MaskMode::kFilled, -1e9)), x));
  EXPECT_EQ(CountSteps(program, "attention"), 1);
  EXPECT_EQ(CompareWithReference(program, MakeMaskedDocuments(program), 2e-5), "");
}

TEST(Attention, DoesNotMatchSoftmaxOverQueryAxis) {
  Program program;
  const Expr x = AddInput(program, {8, 6});
  const Expr logits = MatMul(x, Transpose(Linear(x, 6), {1, 0}));
  AddOutput(program, MatMul(Transpose(Softmax(logits), {1, 0}), x));
  EXPECT_EQ(CountSteps(program, "attention"), 0);
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2), 2e-5), "");
}

void ExpectMaxSimMatchesReference(Aggregator aggregator) {
  int case_index = 0;
  for (const auto& [queries, keys, head_size] : {std::array{2, 2, 3}, {32, 101, 16}, {19, 49, 7}}) {
    for (const MaskConfig& config : kMaskConfigs) {
      Program program;
      const Expr mask = AddInput(program, {keys});
      const Expr document = AddInput(program, {keys, head_size});
      const Expr query = AddInput(program, {queries, head_size}, ElementType::kFloat,
                                  ++case_index % 2 == 0 ? Stage::kQuery : Stage::kDocument);
      const Expr logits = MatMul(query, Transpose(document, {1, 0}));
      AddOutput(program, ReduceLastAxis(aggregator,
                                        ApplyMask(logits, mask, config.mode, config.masked_value)));
      std::vector<Document> documents = MakeMaskedDocuments(program);
      documents[1][1] =
          ReplaceCell(ReplaceCell(documents[1][1], 0, kNan), keys * head_size - 1, kInfinity);
      EXPECT_EQ(CountSteps(program, "maxsim"), 1) << case_index;
      EXPECT_EQ(CompareWithReference(program, documents, 1e-5), "") << case_index;
    }
  }
}

TEST(MaxSim, SkipsNan) { ExpectMaxSimMatchesReference(Aggregator::kMax); }
TEST(MaxSim, PropagatesNan) { ExpectMaxSimMatchesReference(Aggregator::kPropagatingMax); }

// With one nonzero term in each dot product, only the scales round.
TEST(MaxSim, RoundsScalesAsTheirNodesDo) {
  for (const ScalarOp op : {kMul, kDiv}) {
    for (const double scale : {0.1, 60.0, 0.25}) {
      for (const bool scales_query : {false, true}) {
        Program program;
        const Expr document = AddInput(program, {2, 9});
        const Expr query = AddInput(program, {40, 2});
        const auto apply_scale = [&](const Expr& x) {
          return ApplyFloat(op, {x, MakeScalar(x, scale)});
        };
        const Expr logits = MatMul(scales_query ? apply_scale(query) : query, document);
        AddOutput(program, ReduceLastAxis(Aggregator::kPropagatingMax, apply_scale(logits)));
        std::vector<Document> documents = MakeRandomDocuments(program, 3);
        for (Document& inputs : documents) {
          for (int key = 0; key < 9; ++key) inputs[0] = ReplaceCell(inputs[0], key, 0);
        }
        EXPECT_EQ(CountSteps(program, "maxsim"), 1);
        EXPECT_EQ(CompareWithReference(program, documents), "") << scale;
      }
    }
  }
}

TEST(MaxSim, DoesNotMatchLogitsWithOtherUsers) {
  Program program;
  const Expr logits = MatMul(AddInput(program, {7, 40}), MakeRandomWeights(program.graph, {40, 2}));
  AddOutput(program, ApplyFloat(kEqual, {logits, ReduceLastAxis(Aggregator::kMax, logits)}));
  EXPECT_EQ(CountSteps(program, "maxsim"), 0);
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 3)), "");
}

}  // namespace
}  // namespace oi::networks
