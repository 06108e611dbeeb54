// Tests the contract of scorer.h.
#include "engine/scorer.h"

#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <numeric>
#include <string_view>
#include <thread>

#include "engine/weight_cache.h"
#include "tensor/vespa_strings.h"
#include "test/engine/harness.h"
#include "test/support/errors.h"
#include "test/support/random_program.h"

namespace {

thread_local int64_t allocation_count = 0;

}  // namespace

// Counts allocations in the entire test binary.
void* operator new(size_t bytes) {
  ++allocation_count;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  ++allocation_count;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace oi {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum ScalarOp;

using CellType::kFloat;

std::vector<Document> MakeEdgeCaseDocuments(const Program& program, int count, uint64_t seed) {
  return MakeDocuments(program, count,
                       [&](int i) { return GenerateRandomInputs(program, seed + i); });
}

TEST(Scorer, DoesNotAllocate) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Program program = GenerateRandomProgram(seed);
    const Plan plan(program);
    Scorer scorer(plan);
    const Batch batch(plan, MakeEdgeCaseDocuments(program, 3, seed));
    const int64_t before = allocation_count;
    const bool failed = batch.Score(scorer).has_value();
    ASSERT_EQ(allocation_count, before) << FormatProgram(program);
    ASSERT_FALSE(failed);
  }
}

TEST(Scorer, SharesAPlanBetweenThreads) {
  Program program;
  const Expr query =
      Apply(kTanh, kFloat, {AddInput(program, {30, 1}, ElementType::kFloat, Stage::kQuery)});
  const Expr weights = Constant(program.graph, MakeRandomArray({30, 20}, 1));
  const Expr x = Apply(kMul, kFloat, {AddInput(program, {30, 1}), query});
  AddOutput(program, Apply(kSigmoid, kFloat, {Contract(kFloat, x, weights, {0})}));
  const Plan plan(program);
  std::atomic<int> mismatch_count = 0;
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    const auto documents = MakeRandomDocuments(program, 150, seed);
    const Batch batch(plan, documents);
    Scorer reference_scorer(plan);
    ASSERT_FALSE(batch.Score(reference_scorer));
    threads.emplace_back([&, batch, expected = batch.DecodeResults().back()[0].ToDoubles()] {
      Scorer scorer(plan);
      for (int iteration = 0; iteration < 20; ++iteration) {
        if (batch.Score(scorer) || batch.DecodeResults().back()[0].ToDoubles() != expected)
          ++mismatch_count;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(mismatch_count, 0);
}

// Looks up one id per query and two per document.
Plan MakeLookupPlan() {
  Program program;
  const Expr table = Constant(program.graph, Array::FromValues(kFloat, {3}, {{10, 20, 30}}));
  const Expr query = AddInput(program, {1}, ElementType::kInt64, Stage::kQuery);
  const Expr ids = AddInput(program, {2}, ElementType::kInt64);
  AddOutput(program, Apply(kAdd, kFloat, {Gather(table, {query}), Gather(table, {ids})}));
  program.origins = {{.name = "/user", .op = "Gather", .version = 13},
                     {.name = "/item", .op = "Gather", .version = 13}};
  program.checks = {{query.id(), {0, 2, "an index is out of range"}, 0},
                    {Slice(ids, 0, 1, 1).id(), {0, 2, "second check failed"}, 1},
                    {ids.id(), {0, 2, "an index is out of range"}, 1}};
  return Plan(program);
}

TEST(Scorer, ReportsFirstFailingDocument) {
  const Plan plan = MakeLookupPlan();
  Scorer scorer(plan);
  int64_t query = 3;
  std::vector<int64_t> ids(2000, 1);
  std::vector<float> scores(ids.size());
  const std::vector<const void*> inputs = {&query, ids.data()};
  const auto score_and_format_error = [&] {
    const auto failure = scorer.Score(1000, inputs, {{scores.data()}});
    return failure ? plan.FormatFailure(*failure) : "";
  };

  EXPECT_EQ(score_and_format_error(),
            R"(Score() requires a successful SetQuery(): query input "x0" is not set)");
  EXPECT_EQ(plan.FormatFailure(scorer.SetQuery(inputs).value()),
            R"(query: node "/user" (Gather-13): an index is out of range: 3 is not in [0, 2])");
  EXPECT_THAT(score_and_format_error(), HasSubstr("requires a successful SetQuery()"));

  query = 2;
  ASSERT_FALSE(scorer.SetQuery(inputs));
  query = -1;
  ids[2 * 703] = (int64_t{1} << 53) + 1;
  EXPECT_THAT(
      score_and_format_error(),
      HasSubstr(R"(document 703: input "x1" contains an integer whose magnitude exceeds 2^53)"));
  ids[2 * 703] = -(int64_t{1} << 53);
  EXPECT_THAT(score_and_format_error(), HasSubstr("document 703: node \"/item\""));
  ids[2 * 702 + 1] = 7;
  EXPECT_THAT(score_and_format_error(),
              HasSubstr("document 702: node \"/item\" (Gather-13): second check failed"));
  ids[2 * 701] = 3;
  EXPECT_THAT(score_and_format_error(),
              HasSubstr("document 701: node \"/item\" (Gather-13): an index"));

  std::ranges::fill(ids, 1);
  EXPECT_EQ(score_and_format_error(), "");
  EXPECT_THAT(scores, testing::Each(50));
}

TEST(Scorer, RoundTripsEveryNumericType) {
  for (int number = 1; number <= static_cast<int>(ElementType::kFloat6E3M2); ++number) {
    if (number == 14 || number == 15 || number == static_cast<int>(ElementType::kString)) continue;
    const ElementType element = ElementTypeFromOnnx(number);
    Program program;
    const Expr x = AddInput(program, {70}, element);
    AddOutput(program, x, element);
    AddOutput(program, Slice(x, 0, 69, 35, -2), ElementType::kDouble);
    const auto documents = MakeDocuments(program, 3, [&](int i) {
      std::vector<double> values(70, 1);
      values[2 * i + 1] =
          element == ElementType::kInt64 ? 0x1p53 : std::min(GetElementInfo(element).highest, 2.0);
      return Document{Array::FromValues(x.cell(), {70}, values)};
    });
    EXPECT_EQ(CompareWithReference(program, documents), "") << ToString(element);
  }
}

TEST(Scorer, DecodesAll16BitFloatValues) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  for (const ElementType element : {ElementType::kFloat16, ElementType::kBFloat16}) {
    std::vector<double> values(bits.size());
    DecodeElements(element, bits.data(), values);
    Program program;
    AddOutput(program, AddInput(program, {1 << 16}, element));
    EXPECT_EQ(CompareWithReference(program, std::vector<Document>(
                                                1, {Array::FromValues(kFloat, {1 << 16}, values)})),
              "");
  }
}

TEST(Scorer, ReturnsModelAndInputStrings) {
  Program program;
  program.strings[HashString("model")] = "model";
  const Expr query = AddInput(program, {1}, ElementType::kString, Stage::kQuery);
  const Expr text = AddInput(program, {1}, ElementType::kString);
  AddOutput(program,
            Concat({text, Unsqueeze(Number(program.graph, HashString("model")), {0}), query}, 0),
            ElementType::kString);
  Scorer scorer{Plan(program)};
  std::string_view query_text = "query";
  const std::vector<std::string_view> texts = {"a", ""};
  std::vector<std::string_view> results(6);
  ASSERT_FALSE(scorer.SetQuery({{&query_text, nullptr}}));
  query_text = "changed";
  ASSERT_FALSE(scorer.Score(2, {{nullptr, texts.data()}}, {{results.data()}}));
  EXPECT_THAT(results, ElementsAre("a", "model", "query", "", "model", "query"));
}

TEST(Scorer, ProfilesEachStep) {
  Program program;
  program.origins = {{.name = "/query\n"}, {.op = "Exp"}};
  const Expr query = AddInput(program, {8}, ElementType::kFloat, Stage::kQuery);
  const Expr x = AddInput(program, {8});
  program.graph.origin_tracker().set_current(0);
  const Expr tangent = Apply(kTan, kFloat, {query});
  program.graph.origin_tracker().set_current(1);
  AddOutput(program, Apply(kExp, kFloat, {Apply(kAdd, kFloat, {x, tangent})}));
  const Plan plan(program);
  Scorer scorer(plan);
  scorer.StartProfile();
  ASSERT_FALSE(Batch(plan, MakeRandomDocuments(program, 2)).Score(scorer));

  const std::vector<StepProfile> steps = scorer.GetProfile();
  ASSERT_EQ(steps.size(), 3);
  EXPECT_EQ(steps[1].kernel, "fused(libm:tan)");
  EXPECT_EQ(steps[1].stage, Stage::kQuery);
  EXPECT_THAT(steps[1].nodes, ElementsAre("/query\\x0a"));
  EXPECT_THAT(steps[2].nodes, ElementsAre("Exp"));
  EXPECT_EQ(steps[2].flops, 16);
}

TEST(Plan, ReusesArenaInLongChain) {
  Program program;
  Expr x = AddInput(program, {2, 3});
  for (int i = 0; i < 10'000; ++i) {
    x = Apply(kAdd, kFloat, {x, Number(program.graph, 1)});
    if (i > 5'000) x = Reshape(Transpose(x, {1, 0}), {2, 3});
  }
  AddOutput(program, x);
  EXPECT_LT(Plan(program).scorer_bytes(), 100'000);
  EXPECT_EQ(CompareWithReference(program, MakeEdgeCaseDocuments(program, 2, 0)), "");
}

TEST(Plan, EvaluatesUnfoldedConstantsWithinWorkLimit) {
  const auto make_program = [](int64_t work) {
    Program program{.graph = Graph({.work = work})};
    const Expr indexes = Iota(program.graph, 300);
    const Expr table = Apply(kAdd, kFloat, {Unsqueeze(indexes, {1}), indexes});
    AddOutput(program, Apply(kMul, kFloat, {AddInput(program, {300}), table}));
    return program;
  };
  const Program program = make_program(100'000);
  EXPECT_THAT(GetKernelLabels(program), ElementsAre("fused(*)"));
  EXPECT_EQ(CompareWithReference(program, MakeRandomDocuments(program, 2)), "");
  EXPECT_THAT(CaptureErrorMessage([&] { GetKernelLabels(make_program(80'000)); }),
              HasSubstr("work"));
}

TEST(WeightCache, SharesLiveEntriesWithEqualContentAndFormat) {
  WeightCache cache;
  int pack_count = 0;
  const auto get_or_pack = [&](uint64_t seed, std::string_view format) {
    return cache.GetOrPack(MakeRandomArray({5, 7}, seed), format,
                           [&] { return std::make_shared<int>(++pack_count); });
  };
  auto first = get_or_pack(1, "panels");
  EXPECT_EQ(get_or_pack(1, "panels"), first);
  EXPECT_NE(get_or_pack(2, "panels"), first);
  EXPECT_NE(get_or_pack(1, "rows"), first);
  first.reset();
  get_or_pack(1, "panels");
  EXPECT_EQ(pack_count, 4);
}

}  // namespace
}  // namespace oi
