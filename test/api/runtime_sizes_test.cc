#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <thread>

#include "onnx_import/session.h"
#include "test/api/allocation_counter.h"

namespace onnx_import {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Encodes a length-delimited protobuf field of less than 128 bytes.
std::string EncodeField(int number, const std::string& payload) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(payload.size())} +
         payload;
}

std::string EncodeMatrixInput(const std::string& name) {
  const std::string shape =
      EncodeField(1, EncodeField(2, "batch")) + EncodeField(1, EncodeField(2, "length"));
  const std::string float_tensor = "\x08\x01" + EncodeField(2, shape);
  return EncodeField(11, EncodeField(1, name) + EncodeField(2, EncodeField(1, float_tensor)));
}

// `sum = a + b`, where all have the shape [batch,length].
ModelFile MakeSumModel() {
  const std::string node =
      EncodeField(1, "a") + EncodeField(1, "b") + EncodeField(2, "sum") + EncodeField(4, "Add");
  const std::string graph = EncodeField(1, node) + EncodeMatrixInput("a") + EncodeMatrixInput("b") +
                            EncodeField(12, EncodeField(1, "sum"));
  return *ModelFile::FromBytes("\x08\x0a" + EncodeField(7, graph) + EncodeField(8, "\x10\x15"));
}

std::string GetMessage(const Status& status) { return status ? "no error" : status.error().what(); }

class RuntimeSizes : public testing::Test {
 protected:
  const Model model_ = *MakeSumModel().Import({.max_dims = {{"length", 4}}});
  Scorer scorer_ = *model_.NewScorer();
  const std::vector<float> values_ = {1, 2, 3, 4, 5, 6, 7};
  const std::vector<int64_t> lengths_ = {2, 4, 1};
  std::vector<float> sums_ = std::vector<float>(7);
};

TEST_F(RuntimeSizes, HidesTheSizePorts) {
  ASSERT_EQ(model_.inputs().size(), 2);
  ASSERT_EQ(model_.outputs().size(), 1);
  const Port& sum = model_.outputs()[0];
  EXPECT_EQ(sum.shape, Shape({1, 4}));
  EXPECT_THAT(sum.dynamic_axes, ElementsAre(1));
  EXPECT_EQ(sum.CountDocuments(Shape{5, 3}), 5);
  EXPECT_EQ(sum.WithAxisSizes(sum.GetAxisSizes(Shape{5, 3})).GetBatchShape(5), Shape({5, 3}));
}

TEST_F(RuntimeSizes, ScoresDocumentsOfDifferentLengthsWithoutAllocating) {
  std::vector<int64_t> lengths(1000);
  for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = static_cast<int64_t>(1 + i * i % 7 % 4);
  std::vector<float> values(std::reduce(lengths.begin(), lengths.end()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  std::vector<float> sums(values.size());
  std::vector<int64_t> sum_lengths(lengths.size());
  const int64_t before = allocations;
  const Status status =
      scorer_.Score(lengths.size(), {{values, lengths}, {values, lengths}}, {{sums, sum_lengths}});
  EXPECT_EQ(allocations, before);
  ASSERT_EQ(GetMessage(status), "no error");
  EXPECT_EQ(sum_lengths, lengths);
  for (size_t i = 0; i < sums.size(); ++i) ASSERT_EQ(sums[i], 2 * values[i]);
}

TEST_F(RuntimeSizes, ComputesOutputSizesWithoutElements) {
  const Input input(ElementType::kFloat, nullptr, 0, lengths_);
  std::vector<int64_t> sum_lengths(3);
  const std::array outputs = {Output(ElementType::kFloat, nullptr, 0, sum_lengths)};
  EXPECT_TRUE(scorer_.ComputeOutputSizes(3, std::array{input, input}, outputs));
  EXPECT_EQ(sum_lengths, lengths_);
}

TEST_F(RuntimeSizes, RejectsInconsistentBuffers) {
  const Input valid(values_, lengths_);
  const auto score = [&](const std::vector<int64_t>& lengths) {
    return GetMessage(scorer_.Score(3, {{values_, lengths}, valid}, {sums_}));
  };
  EXPECT_THAT(score({}), HasSubstr(R"(input "a": expected 3 x 1 axis_sizes)"));
  EXPECT_THAT(score({1, 5, 1}),
              HasSubstr(R"(document 1: input "a": dimension "length" has size 5)"));
  EXPECT_THAT(score({0, 4, 3}), HasSubstr("must be at least 1"));
  EXPECT_THAT(score({2, 3, 2}), HasSubstr(R"(input "b": dimension "length" has size 4, but 3)"));
  const Input too_short(std::span{values_}.first(6), lengths_);
  EXPECT_THAT(GetMessage(scorer_.Score(3, {valid, too_short}, {sums_})),
              HasSubstr("6 elements, fewer"));
  const Input too_long(values_, std::span(lengths_).first(2));
  EXPECT_THAT(GetMessage(scorer_.Score(2, {too_long, too_long}, {sums_})),
              HasSubstr("7 elements, more"));
  EXPECT_THAT(GetMessage(scorer_.Score(3, {valid, valid}, {std::span(sums_).first(6)})),
              HasSubstr(R"(output "sum": the buffer has 6 elements, fewer)"));
  EXPECT_EQ(score(lengths_), "no error");
  EXPECT_THAT(sums_, ElementsAre(2, 4, 6, 8, 10, 12, 14));
}

TEST(BorrowedScorer, ReturnsToThePoolWithoutItsQuery) {
  const Model model =
      *MakeSumModel().Import({.dims = {{"length", 1}}, .bindings = {{"a", "query(a)"}}});
  const std::array<float, 1> one = {1};
  std::array<float, 1> sum = {};
  const Scorer* address = nullptr;
  {
    const BorrowedScorer first = *model.BorrowScorer();
    address = first.get();
    ASSERT_TRUE(first->SetQuery({one}));
  }
  const BorrowedScorer second = *model.BorrowScorer();
  EXPECT_EQ(second.get(), address);
  EXPECT_NE(model.BorrowScorer()->get(), address);
  EXPECT_THAT(GetMessage(second->Score(1, {one}, {sum})),
              HasSubstr("requires a successful SetQuery"));
}

struct FixedOutput : OutputAllocator {
  void* Allocate(size_t /*output_index*/, const TensorView& /*tensor*/) override {
    return elements.data();
  }

  std::array<float, 2048> elements = {};
};

TEST(Session, DoesNotAllocateOnceItHasSeenTheLargestShape) {
  const Session session = *Session::Create(MakeSumModel());
  const std::vector<float> values(24, 2);
  FixedOutput output;
  const auto run = [&](int64_t rows, int64_t length) {
    const std::array shape = {rows, length};
    const TensorView input{std::span(values).first(rows * length), shape};
    return session.Run(std::array{input, input}, output).ok();
  };
  ASSERT_TRUE(run(4, 6));
  const int64_t before = allocations;
  EXPECT_TRUE(run(1, 24) && run(3, 2));
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(output.elements[23], 4);
}

TEST(Session, ServesThreadsWhileItsBoundGrows) {
  const Session session = *Session::Create(MakeSumModel());
  std::vector<std::jthread> threads;
  for (int thread = 1; thread <= 4; ++thread) {
    threads.emplace_back([&session, thread] {
      for (int64_t length = thread; length < 2048; length += length / 2 + 1) {
        const std::vector<float> values(length, static_cast<float>(thread));
        const std::array<int64_t, 2> shape = {1, length};
        const TensorView input{values, shape};
        FixedOutput output;
        ASSERT_TRUE(session.Run(std::array{input, input}, output));
        ASSERT_EQ(output.elements[length - 1], 2 * thread);
      }
    });
  }
  threads.clear();
  EXPECT_LE(session.GetStatistics().compile_count, 5);
  EXPECT_EQ(session.GetStatistics().cached_plan_count, 1);
}

TEST(Session, RemainsUsableAfterEveryFailedAllocation) {
  const Session session = *Session::Create(MakeSumModel());
  const std::vector<float> values(6, 2);
  const std::array<int64_t, 2> shape = {2, 3};
  const std::array inputs = {TensorView{values, shape}, TensorView{values, shape}};
  for (int64_t skipped = 0;; ++skipped) {
    failing_allocation = allocations + skipped;
    const Result<std::vector<Tensor>> outputs = session.Run(inputs);
    failing_allocation = -1;
    if (!outputs) {
      ASSERT_EQ(outputs.error().code(), ErrorCode::kOutOfMemory);
      continue;
    }
    EXPECT_EQ(outputs->at(0).ToString(), "[[4, 4, 4], [4, 4, 4]]");
    break;
  }
}

}  // namespace
}  // namespace onnx_import
