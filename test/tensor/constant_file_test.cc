#include "tensor/constant_file.h"

#include <gmock/gmock.h>
#include <lz4frame.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "test/support/errors.h"
#include "test/support/temporary_directory.h"

namespace oi {
namespace {

using ::testing::HasSubstr;
using enum ConstantFormat;

Tensor MakeTensor(const char* type_text, const std::vector<double>& values) {
  const TensorType type = TensorType::Parse(type_text);
  return {type, Array::FromValues(type.cell(), type.shape(), values)};
}

std::string Serialize(const Tensor& tensor, ConstantFormat format) {
  const TemporaryDirectory directory;
  FileWriter file(directory / "constant");
  WriteConstant(tensor, format == kJsonLz4 ? kJson : format, file);
  file.Commit();
  std::string bytes = ReadFile(directory / "constant");
  if (format != kJsonLz4) return bytes;
  LZ4F_preferences_t settings{};
  settings.frameInfo.contentChecksumFlag = LZ4F_contentChecksumEnabled;
  std::string frame(LZ4F_compressFrameBound(bytes.size(), &settings), '\0');
  frame.resize(
      LZ4F_compressFrame(frame.data(), frame.size(), bytes.data(), bytes.size(), &settings));
  return frame;
}

TEST(ConstantFile, WritesNestedShortestDigits) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  EXPECT_EQ(
      Serialize(MakeTensor("tensor<float>(a[2],b[1],c[3])", {0.1, -0.0, 3, -kInfinity, NAN, 1e-5}),
                kJson),
      R"json({"type":"tensor<float>(a[2],b[1],c[3])","values":[[[0.1,-0.0,3]],[["-inf","nan",1e-05]]]})json"
      "\n");
}

TEST(ConstantFile, AvoidsInt64OverflowAndDoubleRoundingInVespa) {
  EXPECT_THAT(Serialize(MakeTensor("tensor(x[1])", {123456789012345678901.0}), kJson),
              HasSubstr("[1.2345678901234568e+20]"));
  // The shortest digits of this float, 7.038531e-26, round to the adjacent float when parsed as a
  // double.
  const Tensor tensor = MakeTensor("tensor<float>(x[1])", {std::bit_cast<float>(0x15ae43fd)});
  EXPECT_EQ(ToLiteral(ReadConstant(Serialize(tensor, kJson), kJson, tensor.type)),
            ToLiteral(tensor));
}

TEST(ConstantFile, WritesBigEndianBinary) {
  EXPECT_EQ(Serialize(MakeTensor("tensor<float>(x[2])", {1, -2}), kBinary),
            std::string("\6\1\1\1x\2\x3f\x80\0\0\xc0\0\0\0", 14));
}

TEST(ConstantFile, StridedViewRoundTripsInEveryFormat) {
  std::mt19937 random(1);
  std::vector<double> values(150 * 130);
  for (double& value : values) value = std::bit_cast<float>(static_cast<uint32_t>(random()));
  for (const CellType cell :
       {CellType::kDouble, CellType::kFloat, CellType::kBFloat16, CellType::kInt8}) {
    const Tensor tensor = {
        TensorType::FromShape(cell, {130, 150}),
        Array::FromValues(cell, {150, 130}, values).Transpose(std::vector{1, 0})};
    for (const ConstantFormat format : {kJson, kJsonLz4, kBinary}) {
      EXPECT_TRUE(ToLiteral(ReadConstant(Serialize(tensor, format), format, tensor.type)) ==
                  ToLiteral(tensor))
          << ToString(cell) << GetFileExtension(format);
    }
  }
}

TEST(ConstantFile, ReadsJsonWithByteOrderMarkAndCrlf) {
  const Tensor tensor = ReadConstant(
      "\xEF\xBB\xBF{ \"values\" : [ [1E2, null],\r\n [\"+Infinity\", -0.5] ], \"type\": "
      "\"tensor(b[2],a[2])\" }\r\n",
      kJson, TensorType::Parse("tensor(a[2],b[2])"));
  EXPECT_EQ(ToLiteral(tensor), "tensor(a[2],b[2]):[[100,NaN],[Infinity,-0.5]]");
}

TEST(ConstantFile, RejectsMalformedValuesThatVespaLoadsAsZeros) {
  const auto get_error = [](const char* text, const char* type = "tensor(a[2],b[2])") {
    return CaptureErrorMessage([&] { ReadConstant(text, kJson, TensorType::Parse(type)); });
  };
  EXPECT_THAT(get_error(R"({"values": [1, 2, 3, 4]})"), HasSubstr("must be nested"));
  EXPECT_THAT(get_error(R"({"values": [[1, 2], [3]]})"), HasSubstr("must be nested"));
  EXPECT_THAT(get_error(R"({"values": [[1, 2], [3, "4"]]})"), HasSubstr("expected a number"));
  EXPECT_THAT(get_error(R"({"values": [[1, 2], [3, 1e999]]})"), HasSubstr("expected a number"));
  EXPECT_THAT(get_error("[[1, 2], [3, 4]]"), HasSubstr("a constant file is"));
  EXPECT_THAT(get_error(R"j({"type": "tensor(a[4])"})j"), HasSubstr("got tensor(a[4])"));
  EXPECT_THAT(get_error(R"({"values": [1]})", "tensor(a[1000000000])"), HasSubstr("too short"));
}

TEST(ConstantFile, RejectsEveryTruncation) {
  const Tensor tensor = MakeTensor("tensor<float>(a[2],b[2])", {1, 2, 3, 4});
  for (const ConstantFormat format : {kJson, kJsonLz4, kBinary}) {
    std::string bytes = Serialize(tensor, format);
    if (format == kJson) bytes.pop_back();  // The newline.
    while (!bytes.empty()) {
      bytes.pop_back();
      EXPECT_THROW(ReadConstant(bytes, format, tensor.type), Error) << bytes.size();
    }
  }
}

}  // namespace
}  // namespace oi
