#include <lz4frame.h>

#include <memory>
#include <string>

#include "base/error.h"
#include "tensor/constant_file/formats.h"

namespace oi {
namespace {

size_t CheckLz4Result(size_t result) {
  if (LZ4F_isError(result)) ThrowInvalidInput("invalid LZ4 frame ({})", LZ4F_getErrorName(result));
  return result;
}

}  // namespace

ByteSource MakeLz4Source(std::string_view frame) {
  LZ4F_dctx* created = nullptr;
  CheckLz4Result(LZ4F_createDecompressionContext(&created, LZ4F_VERSION));
  const std::shared_ptr<LZ4F_dctx> context(created, LZ4F_freeDecompressionContext);

  return [context, frame, chunk = std::string(1 << 16, '\0'), ended = false]() mutable {
    size_t produced = 0;
    while (produced == 0 && !(ended && frame.empty())) {
      size_t consumed = frame.size();
      produced = chunk.size();
      ended = CheckLz4Result(LZ4F_decompress(context.get(), chunk.data(), &produced, frame.data(),
                                             &consumed, nullptr)) == 0;
      if (consumed == 0 && produced == 0 && !ended) ThrowInvalidInput("the LZ4 frame is truncated");
      frame.remove_prefix(consumed);
    }
    return std::string_view(chunk.data(), produced);
  };
}

}  // namespace oi
