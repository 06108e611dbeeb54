// Tokens that a mask excludes, in encoders with static and run-time sizes.
#include <gtest/gtest.h>

#include "engine/padding/extent_analysis.h"
#include "expression/rewrites.h"
#include "test/engine/transformers.h"

namespace oi::networks {
namespace {

enum class Head : uint8_t { kFirstToken, kMean, kLastToken, kMaximum, kMaskedTokens, kAllTokens };

constexpr int64_t kTokenCount = 37;
constexpr int64_t kEncoderWidth = 32;

Expr ApplyHead(Head head, const Expr& x, const Expr& mask, const TokenAxis& tokens) {
  const Expr weights = Unsqueeze(mask, {1});
  switch (head) {
    case Head::kFirstToken:
      return Slice(x, 0, 0, 1);
    case Head::kMean:
      return tokens.ReduceTokens(Aggregator::kSum, x * weights, 0) / MakeScalar(x, kTokenCount);
    case Head::kLastToken:
      if (!tokens.size) return Slice(x, 0, kTokenCount - 1, 1);
      return Gather(x, {*tokens.size - MakeScalar(x, 1)});
    case Head::kMaximum:
      return tokens.ReduceTokens(Aggregator::kPropagatingMax, x * weights, 0);
    case Head::kMaskedTokens:
      return x * weights + MakeScalar(x, 1);
    default:
      return x;
  }
}

// The inputs are the mask, the embeddings, and their size if it is not static.
Program BuildEncoder(const MaskConfig& config, Head head, bool has_size = false) {
  Program program;
  const Expr mask = AddInput(program, {kTokenCount});
  const Expr embeddings = AddInput(program, {kTokenCount, kEncoderWidth});
  TokenAxis tokens{kTokenCount};
  if (has_size) tokens.size = AddSizeInput(program, {{0, 0}, {1, 0}});
  Expr x = LayerNorm(embeddings + MakeRandomWeights(program.graph, embeddings.shape()));
  for (int layer = 0; layer < 2; ++layer) {
    const Expr queries = Linear(x, kEncoderWidth);
    const Expr keys = Linear(x, kEncoderWidth / 2);
    const Expr values = Linear(x, kEncoderWidth / 2);
    x = LayerNorm(
        x + Linear(BuildAttention(queries, keys, values, 4, mask, config, tokens), kEncoderWidth));
    x = x * ApplyFloat(ScalarOp::kSigmoid, {Linear(x, kEncoderWidth)});
  }
  AddOutput(program, ApplyHead(head, x, mask, tokens));
  if (has_size && head >= Head::kMaskedTokens) AddSizeOutput(program, *tokens.size, {{0, 0}});
  Optimize(program);
  return program;
}

// Returns the number of tokens for which the first layer runs, for each document.
std::vector<double> CountComputedTokens(const Program& program,
                                        std::span<const Document> documents) {
  BoundedProgram bounded = AnalyzeExtents(program, GetBestSimdTarget()).value();
  NodeId id = 0;
  while (bounded.graph()[id].As<ContractOp>() == nullptr || bounded.graph()[id].rank() != 2) ++id;
  const std::optional<NodeExtent> extent = bounded.extents.Find(id, 0);
  if (!extent) return {};
  bounded.program.outputs = {{{"count"}, extent->length}};
  std::vector<double> counts;
  for (const Document& document : documents) {
    counts.push_back(Evaluate(bounded.program, document)[0].LoadCell(0));
  }
  return counts;
}

TEST(PaddingSkipping, MatchesReferenceForAllMasksAndHeads) {
  const int case_count = 18;
  for (int i = 0; i < case_count; ++i) {
    MaskConfig config = kMaskConfigs[i % kMaskConfigs.size()];
    config.positions = static_cast<Positions>((i + i / 9) % 6);
    const bool has_size = i % 4 >= 2;
    const Program program = BuildEncoder(config, static_cast<Head>(i % 5 + i / 12), has_size);
    std::vector<Document> documents = MakeMaskedDocuments(program);
    if (has_size) SampleSizes(program, documents, i);
    EXPECT_EQ(CompareWithReference(program, documents, GetTolerance(config)), "") << i;
  }
}

TEST(PaddingSkipping, ComputesFromFirstToLastUnmaskedToken) {
  constexpr double kAll = kTokenCount;
  for (const size_t index : {0, 2, 4, 5}) {
    for (const Positions positions :
         {Positions::kAll, Positions::kCausal, Positions::kRelativeBias, Positions::kPairs}) {
      MaskConfig config = kMaskConfigs[index];
      config.positions = positions;
      const Program program =
          BuildEncoder(config, positions == Positions::kAll ? Head::kMaximum : Head::kMean);
      EXPECT_EQ(CountComputedTokens(program, MakeMaskedDocuments(program)),
                (std::vector<double>{kAll, 13, 1, kAll, 31, 1, 25}))
          << index << " " << static_cast<int>(positions);
    }
  }
}

TEST(PaddingSkipping, IncludesTheTokenThatIsRead) {
  constexpr double kAll = kTokenCount;
  const Program first = BuildEncoder({}, Head::kFirstToken);
  EXPECT_EQ(CountComputedTokens(first, MakeMaskedDocuments(first)),
            (std::vector<double>{kAll, 13, 1, kAll, 32, kAll, kAll}));
  // A masked query of a causal layer may attend to any key.
  const Program last = BuildEncoder({.positions = Positions::kCausal}, Head::kLastToken);
  EXPECT_EQ(CountComputedTokens(last, MakeMaskedDocuments(last)),
            (std::vector<double>{kAll, kAll, kAll, kAll, kAll, 1, 25}));
  EXPECT_EQ(CompareWithReference(last, MakeMaskedDocuments(last), 2e-5), "");
}

TEST(PaddingSkipping, PropagatesNonFiniteValues) {
  for (const MaskConfig& config : {kMaskConfigs[0], kMaskConfigs[2], kMaskConfigs[3]}) {
    const Program program = BuildEncoder(config, Head::kFirstToken);
    std::vector<Document> documents(4, MakeMaskedDocuments(program)[1]);
    documents[1][1] = ReplaceCell(documents[1][1], kTokenCount * kEncoderWidth - 1, kNan);
    documents[2][1] = ReplaceCell(documents[2][1], (kTokenCount - 2) * kEncoderWidth, kInfinity);
    documents[3][0] = ReplaceCell(documents[3][0], kTokenCount - 3, kNan);
    EXPECT_EQ(CompareWithReference(program, documents, 2e-5), "");
  }
}

TEST(PaddingSkipping, PropagatesNanOfQueriesWithoutKeys) {
  const Program program =
      BuildEncoder({.masked_value = -kInfinity, .positions = Positions::kCausal}, Head::kLastToken);
  const std::vector<Document> documents = {MakeMaskedDocuments(program).back()};
  EXPECT_TRUE(std::isnan(Evaluate(program, documents[0])[0].LoadCell(0)));
  EXPECT_EQ(CompareWithReference(program, documents), "");
}

TEST(PaddingSkipping, IsDisabledIfOutputContainsAllTokens) {
  const Program program = BuildEncoder({}, Head::kAllTokens);
  EXPECT_TRUE(CountComputedTokens(program, MakeMaskedDocuments(program)).empty());
}

}  // namespace
}  // namespace oi::networks
