#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <new>
#include <thread>

#include "onnx_import/model_file.h"
#include "onnx_import/text.h"
#include "test/api/allocation_counter.h"
#include "test/support/temporary_directory.h"

void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  return allocations++ == failing_allocation ? nullptr : std::malloc(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace onnx_import {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

constexpr const char* kRanker = "examples/ranker.onnx";

Options MakeQueryOptions() { return {.bindings = {{"query", "query(q)"}}}; }

std::vector<float> MakeValues(size_t count, int seed) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(std::sin(i * 1.7 + seed));
  return values;
}

std::vector<float> ComputeScores(Scorer& scorer, int seed, size_t documents = 5) {
  std::vector<float> scores(documents);
  scorer.SetQuery({MakeValues(4, seed)}).ThrowIfError();
  scorer.Score(documents, {MakeValues(documents * 12, seed)}, {scores}).ThrowIfError();
  return scores;
}

std::vector<float> ComputeScores(const Model& model, int seed) {
  Scorer scorer = *model.NewScorer();
  return ComputeScores(scorer, seed);
}

template <typename ResultType>
std::string CaptureErrorMessage(const ResultType& result) {
  return result.ok() ? "no error" : result.error().what();
}

int64_t GetHeapBytes() {
  const auto heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// Returns a manifest with one function, `y`, of the input `x`.
std::string MakeManifest(const std::string& input, const std::string& constants,
                         const std::string& function) {
  return R"j({"format_version": 1, "name": "m",
    "inputs": [{"onnx_name": "x", "feature": "attribute(x)", )j" +
         input + R"j(}],
    "constants": [)j" +
         constants + R"j(], "functions": [{"name": "y", )j" + function + R"j(}],
    "outputs": [{"onnx_name": "y", "function": "y"}], "checks": []})j";
}

TEST(Model, ListsItsPorts) {
  const Model model = *Model::Load(kRanker, MakeQueryOptions());
  EXPECT_EQ(model.name(), "ranker");
  ASSERT_EQ(model.inputs().size(), 2);
  EXPECT_TRUE(model.inputs()[0].per_query);
  const Port& document = model.inputs()[1];
  EXPECT_EQ(document.name, "document");
  EXPECT_EQ(document.shape, Shape({1, 12}));
  EXPECT_EQ(document.size, 12);
  EXPECT_TRUE(document.batched && !document.per_query);
  EXPECT_THAT(document.features, ElementsAre("attribute(document)"));
  EXPECT_EQ(model.outputs()[0].GetBatchShape(7), Shape({7, 1}));
}

TEST(Model, ScoresMatchForPathBytesManifestAndReparsedText) {
  const Model model = *Model::Load(kRanker, MakeQueryOptions());
  const std::vector<float> expected = ComputeScores(model, 1);
  EXPECT_NE(expected[0], expected[1]);
  EXPECT_EQ(ComputeScores(*Model::FromBytes(oi::ReadFile(kRanker), MakeQueryOptions()), 1),
            expected);
  EXPECT_THAT(ComputeScores(*model.Reparse(), 1), Pointwise(FloatNear(1e-5), expected));

  const oi::TemporaryDirectory directory;
  const WriteResult result = *Model::Load(kRanker)->Write(Format::kJson, directory.path());
  EXPECT_THAT(ComputeScores(*Model::Load(result.files[0], MakeQueryOptions()), 1),
              Pointwise(FloatNear(1e-5), expected));
}

TEST(Model, ScorerOutlivesModelAndFile) {
  std::optional<Model> model;
  {
    const oi::TemporaryDirectory directory;
    model =
        *Model::Load(directory.CreateFile("copy.onnx", oi::ReadFile(kRanker)), MakeQueryOptions());
    std::filesystem::resize_file(directory / "copy.onnx", 0);
  }
  Scorer scorer = *model->NewScorer();
  model.reset();
  EXPECT_EQ(ComputeScores(scorer, 2), ComputeScores(*Model::Load(kRanker, MakeQueryOptions()), 2));
}

TEST(Model, ReturnsErrorsAsValues) {
  const Result<Model> missing = Model::Load("no such.onnx");
  EXPECT_THAT(missing.error().diagnostics(), ElementsAre("no such.onnx: no such file"));
  EXPECT_THROW(missing.value(), Error);
  EXPECT_THAT(CaptureErrorMessage(Model::FromBytes("junk")), HasSubstr("not an ONNX model"));
  EXPECT_THAT(CaptureErrorMessage(Model::Load(kRanker, {.outputs = {"scor"}})),
              HasSubstr("mean \"score\""));
  EXPECT_THAT(CaptureErrorMessage(Model::Load(kRanker, {.limits = {{"nodes", 2}}})),
              HasSubstr(R"(Options::limits = {{"nodes", )"));
  EXPECT_THAT(CaptureErrorMessage(Model::Load(kRanker, {.simd = "mmx"})),
              HasSubstr("unknown instruction set"));
  EXPECT_THAT(
      CaptureErrorMessage(Model::Load(kRanker, {.scoring_only = true})->Emit(Format::kExpr)),
      HasSubstr("scoring_only"));
  EXPECT_THAT(CaptureErrorMessage(Evaluate("1 +")), HasSubstr("column"));
}

TEST(Model, ReportsAllocationFailure) {
  const Model model = *Model::Load(kRanker);
  failing_allocation = allocations + 1;
  const Result<Scorer> scorer = model.NewScorer();
  EXPECT_THAT(CaptureErrorMessage(scorer), HasSubstr("out of memory"));
  EXPECT_TRUE(model.NewScorer().ok());
}

TEST(Model, RepeatedLoadsDoNotLeakMemory) {
  const auto load_and_release = [](int count) {
    for (int i = 0; i < count; ++i) {
      ComputeScores(*ModelFile::Read(kRanker)->Import(MakeQueryOptions()), i);
      EXPECT_FALSE(Model::Load(kRanker, {.outputs = {"none"}}).ok());
    }
    return GetHeapBytes();
  };
  const int64_t baseline_bytes = load_and_release(20);
  EXPECT_LT(load_and_release(1000) - baseline_bytes,
            16'000);  // malloc's smallest chunk is 32 bytes.
}

TEST(ModelFile, ImportedModelsSharePackedWeights) {
  constexpr int kSize = 256;
  std::string rows;
  for (int i = 0; i < kSize; ++i) {
    rows += (i == 0 ? "" : ",") + Tensor::Copy(MakeValues(kSize, i), {kSize})->ToString();
  }
  const oi::TemporaryDirectory directory;
  directory.CreateFile("w.json",
                       R"j({"type": "tensor<float>(d1[256],k[256])", "values": [)j" + rows + "]}");
  const ModelFile file = *ModelFile::FromBytes(
      MakeManifest(
          R"j("type": "tensor<float>(d0[8],d1[256])")j",
          R"j({"feature": "constant(w)", "type": "tensor<float>(d1[256],k[256])", "file": "w.json"})j",
          R"j("type": "tensor<float>(d0[8],d1[256])",
                   "expression": "rename(reduce(attribute(x) * constant(w), sum, d1), k, d1)")j"),
      {}, directory.path());
  const Model first = *file.Import({.scoring_only = true});
  const int64_t before = GetHeapBytes();
  const Model second = *file.Import({.scoring_only = true});
  EXPECT_LT(GetHeapBytes() - before, kSize * kSize * sizeof(float) / 4);
}

TEST(Scorer, RejectsMismatchedBuffers) {
  Scorer scorer = *Model::Load(kRanker, MakeQueryOptions())->NewScorer();
  std::vector<float> documents(25);
  const std::span two_documents = std::span(documents).first(24);
  std::vector<float> scores(2);
  EXPECT_THAT(CaptureErrorMessage(scorer.Score(2, {two_documents}, {scores})), HasSubstr("query"));
  ASSERT_TRUE(scorer.SetQuery({MakeValues(4, 0)}).ok());

  EXPECT_THAT(
      CaptureErrorMessage(scorer.Score(2, {documents}, {scores})),
      HasSubstr("\"document\" has the shape [1,12]: expected a buffer of 2 x 12 elements, got 25"));
  EXPECT_THAT(CaptureErrorMessage(scorer.Score(2, {two_documents}, {documents})),
              HasSubstr("output \"score\""));
  EXPECT_THAT(CaptureErrorMessage(scorer.Score(2, {std::vector<double>(24)}, {scores})),
              HasSubstr("got double"));
  EXPECT_THAT(CaptureErrorMessage(scorer.Score(2, {two_documents, two_documents}, {scores})),
              HasSubstr("expected 1: \"document\""));
  EXPECT_THAT(CaptureErrorMessage(scorer.Score(2, {{ElementType::kFloat, nullptr, 24}}, {scores})),
              HasSubstr("null"));
  const char* misaligned = reinterpret_cast<const char*>(documents.data()) + 1;
  EXPECT_THAT(
      CaptureErrorMessage(scorer.Score(2, {{ElementType::kFloat, misaligned, 24}}, {scores})),
      HasSubstr("aligned"));
  const size_t wraps_to_24 = (size_t{1} << 62) + 2;
  EXPECT_THAT(CaptureErrorMessage(scorer.Score(wraps_to_24, {two_documents}, {scores})),
              HasSubstr("\"document\""));

  EXPECT_TRUE(scorer.Score(2, {two_documents}, {scores}).ok());
  EXPECT_TRUE(scorer.Score(0, {two_documents.first(0)}, {two_documents.first(0)}).ok());
}

TEST(Scorer, FailedSetQueryInvalidatesPreviousQuery) {
  Scorer scorer = *Model::Load(kRanker, MakeQueryOptions())->NewScorer();
  std::vector<float> scores = ComputeScores(scorer, 0, 1);
  EXPECT_THAT(CaptureErrorMessage(scorer.SetQuery({MakeValues(3, 0)})),
              HasSubstr("input \"query\""));
  EXPECT_FALSE(scorer.Score(1, {MakeValues(12, 0)}, {scores}).ok());
}

TEST(Scorer, ReportsIndexOfRejectedDocument) {
  const oi::TemporaryDirectory directory;
  const Model model = *Model::Load(directory.CreateFile(
      "manifest.json",
      MakeManifest(R"j("type": "tensor(d0[1])", "element_type": "int64", "shape": [1])j", "",
                   R"j("type": "tensor(d0[1])", "expression": "attribute(x) + 1")j")));
  const std::array<int64_t, 3> ids = {1, 2, (int64_t{1} << 53) + 1};
  std::array<double, 3> scores{};
  const Status status = model.NewScorer()->Score(3, {ids}, {scores});
  ASSERT_THAT(CaptureErrorMessage(status), HasSubstr("2^53"));
  EXPECT_EQ(status.error().document(), 2);
}

TEST(Scorer, AllocatesNothing) {
  const int64_t before_loading = allocations;
  Scorer scorer = *Model::Load(kRanker, MakeQueryOptions())->NewScorer();
  ASSERT_GT(allocations, before_loading + 100) << "the library's allocations are not counted";
  const std::vector<float> query = MakeValues(4, 0);
  const std::vector<float> documents = MakeValues(12'000, 0);
  std::vector<float> scores(1000);
  const int64_t before = allocations;
  const bool scored = scorer.SetQuery({query}) && scorer.Score(1000, {documents}, {scores});
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(scored);
}

TEST(Threads, ShareFileAndUnplannedModel) {
  const ModelFile file = *ModelFile::Read(kRanker);
  const Model model = *file.Import(MakeQueryOptions());
  const Model reference_model = *Model::Load(kRanker, MakeQueryOptions());
  const std::string text = *reference_model.Emit(Format::kExpr);
  std::vector<std::vector<float>> expected;
  for (int seed = 0; seed < 200; ++seed) expected.push_back(ComputeScores(reference_model, seed));

  std::atomic<int> mismatch_count = 0;
  const auto work = [&] {
    Scorer scorer = *model.NewScorer();
    for (int seed = 0; seed < 200; ++seed)
      mismatch_count += ComputeScores(scorer, seed) != expected[seed];
    mismatch_count += *model.Emit(Format::kExpr) != text;
    mismatch_count += ComputeScores(*file.Import(MakeQueryOptions()), 0) != expected[0];
  };
  std::array<std::thread, 4> threads;
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(mismatch_count, 0);
}

TEST(Run, UsesPerRowQueryOrSingleQuery) {
  const Model model = *Model::Load(kRanker, MakeQueryOptions());
  Tensors inputs = {{"query", *Tensor::Copy(MakeValues(12, 0), {3, 4})},
                    {"document", *Tensor::Copy(MakeValues(36, 0), {3, 12})}};
  EXPECT_THAT(
      model.Run(inputs)->at(0).ToDoubles(),
      Pointwise(testing::DoubleNear(1e-5), Model::Load(kRanker)->Run(inputs)->at(0).ToDoubles()));
  Scorer scorer = *model.NewScorer();
  EXPECT_THAT(CaptureErrorMessage(model.Run(inputs, /*single_query=*/true)),
              HasSubstr("rows that differ"));
  inputs.at("query") = *Tensor::Copy(MakeValues(4, 0), {1, 4});
  EXPECT_THAT(model.Run(inputs, /*single_query=*/true)->at(0).span<float>(),
              testing::ElementsAreArray(ComputeScores(scorer, 0, 3)));
}

TEST(Tensor, ElementTypesMatchInternalEnum) {
  EXPECT_EQ(ToString(ElementType::kUint64), "uint64");
  EXPECT_EQ(ToString(ElementType::kBFloat16), "bfloat16");
  EXPECT_EQ(ToString(ElementType::kFloat6E3M2), "float6e3m2");
  EXPECT_EQ(GetElementBytes(static_cast<ElementType>(14)), 0);
  EXPECT_FALSE(Tensor::Copy({static_cast<ElementType>(200), "", 0}, {0}).ok());
  EXPECT_THAT(CaptureErrorMessage(Tensor::Copy(MakeValues(5, 0), {2, 3})),
              HasSubstr("requires 6 values, got 5"));
}

}  // namespace
}  // namespace onnx_import
