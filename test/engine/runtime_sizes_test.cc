// Programs with run-time sizes. Their inputs have NaN in all padding.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "engine/padding/extent_analysis.h"
#include "engine/schedule.h"
#include "test/engine/transformers.h"

namespace oi::networks {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<Document> MakeSizedDocuments(const Program& program, int count, uint64_t seed = 0) {
  std::vector<Document> documents = MakeRandomDocuments(program, count, seed);
  SampleSizes(program, documents, seed);
  return documents;
}

// Returns the live nodes that are computed at a size of at least `bound` along some axis.
std::vector<std::string> FindUnboundedNodes(const Program& program, int64_t bound) {
  const BoundedProgram bounded = AnalyzeExtents(program, GetBestSimdTarget()).value();
  std::vector<std::string> nodes;
  for (const NodeId id : bounded.FindLiveNodes()) {
    const Node& node = bounded.graph()[id];
    const Shape loops = node.GetLoopShape();
    for (int axis = 0; axis < std::ssize(loops) && node.stage != Stage::kConstant; ++axis) {
      if (loops[axis] >= bound && !bounded.extents.Find(id, axis)) {
        nodes.push_back(ToString(bounded.graph(), id));
      }
    }
  }
  return nodes;
}

// Applies a random operation that maps [tokens, width] to [tokens, width].
Expr ApplyRandomLayer(const Expr& x, const TokenAxis& tokens, std::mt19937_64& random) {
  using enum ScalarOp;
  Graph& graph = x.graph();
  const int64_t width = x.size(1);
  switch (random() % 9) {
    case 0:
      return ApplyFloat(kTanh, {Linear(x, width)});
    case 1:
      return x - tokens.ReduceTokens(Aggregator::kSum, x, 0) / *tokens.size;
    case 2:  // A reduction over both axes, as in dynamic quantisation.
      return x - Reduce(Aggregator::kMin, CellType::kFloat, tokens.MaskPadding(x, 0, kInfinity),
                        {0, 1});
    case 3: {  // Attention that no kernel matches.
      const Expr weights = ApplyFloat(kTanh, {MatMul(x, Transpose(Linear(x, width), {1, 0}))});
      return tokens.SumProducts(weights, x) / *tokens.size;
    }
    case 4:  // A merged axis.
      return Reshape(ApplyFloat(kTanh, {Reshape(x, {x.size()})}), x.shape());
    case 5: {  // The previous token.
      const Expr shifted = Concat({Broadcast(Number(graph, 0), {1, width}), x}, 0);
      return x * ApplyFloat(kSigmoid, {Slice(shifted, 0, 0, tokens.bound)});
    }
    case 6:
      return Concat({ApplyFloat(kNeg, {Slice(x, 1, 1, width - 1)}), Slice(x, 1, 0, 1)}, 1);
    case 7:  // The tokens in reverse.
      return Gather(x,
                    {Unsqueeze(*tokens.size - MakeScalar(x, 1) - Iota(graph, tokens.bound), {1})});
    default:
      return Transpose(tokens.ApplySoftmax(Transpose(x, {1, 0})), {1, 0}) + x;
  }
}

TEST(RuntimeSizes, RandomNetworksMatchReference) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    std::mt19937_64 random(seed);
    Program program;
    const auto bound = static_cast<int64_t>(2 + random() % 60);
    Expr x = AddInput(program, {bound, static_cast<int64_t>(2 + random() % 50)},
                      ElementType::kFloat, seed % 5 == 0 ? Stage::kQuery : Stage::kDocument);
    const TokenAxis tokens{bound, AddSizeInput(program, {{0, 0}})};
    for (int layer = 0; layer < 4; ++layer) x = ApplyRandomLayer(x, tokens, random);
    x = x + AddInput(program, {});
    AddOutput(program, tokens.ReduceTokens(Aggregator::kMax, x, 0));
    if (seed % 2 == 0) {
      AddOutput(program, Transpose(x, {1, 0}));
      AddSizeOutput(program, *tokens.size, {{1, 1}});
    }
    EXPECT_EQ(CompareWithReference(program, MakeSizedDocuments(program, 5, seed), 1e-4), "")
        << seed;
  }
}

TEST(RuntimeSizes, AllLoopsOfAttentionFollowTheSize) {
  Program program;
  const Expr x = AddInput(program, {50, 12});
  const TokenAxis tokens{50, AddSizeInput(program, {{0, 0}})};
  const Expr y =
      BuildAttention(x, Linear(x, 12), x, 3, Number(program.graph, 1), {MaskMode::kNone}, tokens);
  AddOutput(program, Linear(Gather(LayerNorm(y), {*tokens.size - MakeScalar(x, 1)}) + x, 3));
  AddSizeOutput(program, *tokens.size, {{0, 0}});
  EXPECT_THAT(FindUnboundedNodes(program, 50), ElementsAre());
  EXPECT_EQ(CountSteps(program, "attention"), 1);
  EXPECT_EQ(CompareWithReference(program, MakeSizedDocuments(program, 6), 2e-5), "");
}

// Dynamic quantisation to [0, 255], and a product with integer weights.
Expr ApplyQuantizedLayer(const Expr& x, const TokenAxis& tokens) {
  using enum ScalarOp;
  const Expr magnitudes = tokens.MaskPadding(ApplyFloat(kAbs, {x}), 0, -kInfinity);
  const Expr scale =
      Reduce(Aggregator::kMax, CellType::kFloat, magnitudes, {0, 1}) / MakeScalar(x, 255);
  const Expr codes = ApplyFloat(
      kMin,
      {ApplyFloat(kMax, {MakeScalar(x, 0), ApplyFloat(kRound, {x / scale})}), MakeScalar(x, 255)});
  const Expr weights = MakeRandomWeights(x.graph(), {x.size(1), x.size(1)}) * MakeScalar(x, 100);
  return MatMul(codes, ApplyFloat(kRound, {weights})) * scale;
}

TEST(RuntimeSizes, PackedDocumentsShareDenseLayers) {
  Program program;
  const Expr x = AddInput(program, {90, 16});
  const TokenAxis tokens{90, AddSizeInput(program, {{0, 0}})};
  const Expr y = Linear(ApplyQuantizedLayer(x, tokens) / MakeScalar(x, 100), 16);
  const Expr z = BuildAttention(y, y, x, 2, Number(program.graph, 1), {MaskMode::kNone}, tokens);
  const Expr experts = MakeRandomWeights(program.graph, {3, 1, 16, 16});
  const Expr choice = ApplyFloat(ScalarOp::kFloor, {Slice(x, 1, 0, 1) * MakeScalar(x, 5)});
  AddOutput(program, Squeeze(Contract(CellType::kFloat, Unsqueeze(Linear(z, 16) + y, {2}),
                                      Gather(experts, {Unsqueeze(choice, {2})}), {1}),
                             {1}));
  AddSizeOutput(program, *tokens.size, {{0, 0}});
  EXPECT_EQ(CountSteps(program, "expert matmul"), 1);
  for (const Schedule::Entry& entry : MakeSchedule(program, {}).document_steps) {
    EXPECT_EQ(entry.is_packed, entry.kernel.contains("matmul")) << entry.kernel;
  }
  EXPECT_EQ(CompareWithReference(program, MakeSizedDocuments(program, 12), 1e-4), "");
}

TEST(RuntimeSizes, MaxSimHasQueryAndDocumentSizes) {
  Program program;
  const Expr query = AddInput(program, {20, 16}, ElementType::kFloat, Stage::kQuery);
  const Expr document = AddInput(program, {70, 16});
  const TokenAxis query_tokens{20, AddSizeInput(program, {{0, 0}})};
  const TokenAxis document_tokens{70, AddSizeInput(program, {{1, 0}})};
  const Expr maxima =
      document_tokens.ReduceTokens(Aggregator::kMax, MatMul(query, Transpose(document, {1, 0})), 1);
  AddOutput(program, query_tokens.ReduceTokens(Aggregator::kSum, maxima, 0));
  EXPECT_EQ(CountSteps(program, "maxsim"), 1);
  EXPECT_EQ(CompareWithReference(program, MakeSizedDocuments(program, 6), 1e-5), "");
}

TEST(RuntimeSizes, ReductionsOfOneValueKeepTheirOwnSizes) {
  Program program;
  const Expr x = AddInput(program, {9});
  const Expr size = AddSizeInput(program, {{0, 0}});
  const Expr masked = TokenAxis{9, size}.MaskPadding(x, 0, 1);
  AddOutput(program, Reduce(Aggregator::kSum, CellType::kFloat, masked, {0}));
  AddOutput(program, TokenAxis{9, size}.ReduceTokens(Aggregator::kSum, masked, 0));
  AddOutput(program,
            TokenAxis{9, size - MakeScalar(x, 1)}.ReduceTokens(Aggregator::kSum, masked, 0));
  AddOutput(program,
            TokenAxis{9, size + MakeScalar(x, 2)}.ReduceTokens(Aggregator::kSum, masked, 0));
  EXPECT_EQ(CompareWithReference(program, MakeSizedDocuments(program, 8), 1e-6), "");
}

TEST(RuntimeSizes, ReportsFirstFailingDocument) {
  Program program;
  const Expr x = AddInput(program, {3, 8});
  const TokenAxis tokens{8, AddSizeInput(program, {{0, 1}})};
  program.checks.push_back({tokens.MaskPadding(x, 1, 0).id(), {-1, 1, "x is too large"}});
  AddOutput(program, x);
  AddSizeOutput(program, *tokens.size, {{0, 1}});
  const Plan plan(program);
  Scorer scorer(plan);

  std::vector<float> cells(3 * (2 + 5 + 1));
  std::vector<float> results(cells.size());
  std::vector<int64_t> sizes = {2, 5, 1};
  std::vector<int64_t> result_sizes(3);
  const std::array<const void*, 2> inputs = {cells.data(), sizes.data()};
  const std::array<void*, 2> outputs = {results.data(), result_sizes.data()};
  const auto score = [&] {
    const std::optional<Failure> failure = scorer.Score(3, inputs, outputs);
    return failure ? plan.FormatFailure(*failure) : "";
  };
  EXPECT_FALSE(scorer.ComputeOutputSizes(3, inputs, outputs).has_value());
  EXPECT_EQ(result_sizes, sizes);
  EXPECT_EQ(score(), "");
  for (const int64_t size : {0, 9}) {
    sizes[2] = size;
    EXPECT_THAT(score(), HasSubstr("document 2: dimension \"size1\" has size"));
  }
  cells[3 * (2 + 5) - 1] = 2;
  EXPECT_THAT(score(), HasSubstr("document 1: the expression: x is too large: 2"));
}

}  // namespace
}  // namespace oi::networks
