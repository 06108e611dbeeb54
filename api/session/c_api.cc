#include "onnx_import/c_api.h"

#include <algorithm>
#include <deque>
#include <new>

#include "absl/container/inlined_vector.h"
#include "api/exceptions.h"
#include "api/session/declarations.h"
#include "api/session/owned_outputs.h"
#include "onnx_import/session.h"
#include "onnx_import/text.h"

struct OnnxImportError {
  OnnxImportErrorCode code;
  std::string message;
  int64_t document;
};

struct OnnxImportOptions {
  onnx_import::Options options;
};

struct OnnxImportSession {
  onnx_import::Session session;
  std::vector<OnnxImportTensorInfo> inputs;
  std::vector<OnnxImportTensorInfo> outputs;
  std::deque<std::vector<const char*>> dim_names;
};

struct OnnxImportResult {
  onnx_import::OwnedOutputs storage;
  std::vector<OnnxImportTensor> outputs;
  std::vector<std::vector<OnnxImportStringView>> strings;
};

namespace onnx_import {
namespace {

// Returned if an error cannot be allocated, and never freed. Its message needs no heap memory.
OnnxImportError out_of_memory_error{kOnnxImportOutOfMemory, "out of memory", -1};

OnnxImportErrorCode ToCErrorCode(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidInput:
      return kOnnxImportInvalidInput;
    case ErrorCode::kInvalidOption:
      return kOnnxImportInvalidOption;
    case ErrorCode::kUnsupported:
      return kOnnxImportUnsupported;
    case ErrorCode::kLimitExceeded:
      return kOnnxImportLimitExceeded;
    case ErrorCode::kCheckFailed:
      return kOnnxImportCheckFailed;
    case ErrorCode::kFileSystem:
    case ErrorCode::kFileConflict:
      return kOnnxImportFileSystem;
    case ErrorCode::kOutOfMemory:
      return kOnnxImportOutOfMemory;
    case ErrorCode::kInternal:
      break;
  }
  return kOnnxImportInternal;
}

template <typename Action>
OnnxImportError* CallFromC(Action action) noexcept {
  try {
    const Status status = CatchExceptions("", action);
    if (status) return nullptr;
    const Error& error = status.error();
    const std::optional<size_t> document = error.document();
    return new OnnxImportError{ToCErrorCode(error.code()), error.what(),
                               document ? static_cast<int64_t>(*document) : -1};
  } catch (...) {
    return &out_of_memory_error;
  }
}

template <typename T>
T* RequireArgument(T* pointer, const char* name) {
  if (pointer == nullptr) oi::ThrowInvalidInput("the argument {} is NULL", name);
  return pointer;
}

template <typename T>
std::span<T> RequireArray(T* pointer, size_t count, const char* name) {
  return {count == 0 ? pointer : RequireArgument(pointer, name), count};
}

template <typename Action>
OnnxImportError* UpdateOptions(OnnxImportOptions* options, Action update) {
  return CallFromC([&] { update(RequireArgument(options, "options")->options); });
}

// Maps a value outside the enumeration to one that no model has.
ElementType FromCElementType(OnnxImportElementType type) {
  return static_cast<ElementType>(type < 0 || type > UINT8_MAX ? 0 : type);
}

template <typename ReadFile>
OnnxImportError* CreateCSession(const OnnxImportOptions* options, OnnxImportSession** session,
                                ReadFile read_file) {
  return CallFromC([&] {
    *RequireArgument(session, "session") = nullptr;
    const Options settings = options == nullptr ? Options() : options->options;
    auto result = std::make_unique<OnnxImportSession>(
        *Session::Create(*read_file(settings.limits), settings));
    const auto describe = [&](const TensorInfo& info) {
      std::vector<const char*>& dim_names = result->dim_names.emplace_back();
      for (const std::string& name : info.dim_names) dim_names.push_back(name.c_str());
      return OnnxImportTensorInfo{.name = info.name.c_str(),
                                  .type = static_cast<OnnxImportElementType>(info.type),
                                  .rank = info.shape ? std::ssize(*info.shape) : -1,
                                  .shape = info.shape ? info.shape->data() : nullptr,
                                  .dim_names = dim_names.data(),
                                  .per_query = info.per_query};
    };
    std::ranges::transform(result->session.inputs(), std::back_inserter(result->inputs), describe);
    std::ranges::transform(result->session.outputs(), std::back_inserter(result->outputs),
                           describe);
    *session = result.release();
  });
}

std::span<const int64_t> GetCShape(const OnnxImportTensor& tensor, size_t document_count) {
  return RequireArray(tensor.shape, tensor.rank * (tensor.has_document_shapes ? document_count : 1),
                      "shape");
}

// One call of Session::Run, or with a `document_count` of Session::Score.
struct CCall {
  const OnnxImportSession* session;
  std::optional<size_t> document_count;
  const OnnxImportTensor* inputs;
  size_t input_count;

  const Session& GetSession() const { return RequireArgument(session, "session")->session; }

  void Execute(OutputAllocator& allocator) const {
    absl::InlinedVector<TensorView, 16> views;
    std::vector<std::vector<std::string_view>> strings;
    for (const OnnxImportTensor& tensor : RequireArray(inputs, input_count, "inputs")) {
      TensorView& view =
          views.emplace_back(TensorView{{FromCElementType(tensor.type), tensor.data, tensor.size},
                                        GetCShape(tensor, document_count.value_or(1)),
                                        tensor.has_document_shapes});
      if (tensor.type != kOnnxImportString) continue;
      strings.emplace_back();
      for (const auto [data, size] : RequireArray(
               static_cast<const OnnxImportStringView*>(tensor.data), tensor.size, "data")) {
        strings.back().emplace_back(RequireArray(data, size, "data"));
      }
      view.elements.data = strings.back().data();
    }
    const Session& target = GetSession();
    (document_count ? target.Score(*document_count, views, allocator)
                    : target.Run(views, allocator))
        .ThrowIfError();
  }
};

OnnxImportError* ExecuteWithResult(const CCall& call, OnnxImportResult** result) {
  return CallFromC([&] {
    *RequireArgument(result, "result") = nullptr;
    auto owned = std::make_unique<OnnxImportResult>(OwnedOutputs(call.GetSession().outputs()));
    call.Execute(owned->storage);
    for (const Tensor& tensor : owned->storage.tensors()) {
      const TensorView view = owned->storage.GetView(owned->outputs.size());
      const size_t shape_count = view.has_document_shapes ? call.document_count.value_or(1) : 1;
      OnnxImportTensor& output = owned->outputs.emplace_back(
          static_cast<OnnxImportElementType>(tensor.type()), const_cast<void*>(view.elements.data),
          view.elements.size, view.shape.data(),
          view.shape.size() / std::max<size_t>(shape_count, 1), view.has_document_shapes);
      if (tensor.type() != ElementType::kString) continue;
      std::vector<OnnxImportStringView>& strings = owned->strings.emplace_back();
      for (const std::string_view text : tensor.span<std::string_view>()) {
        strings.push_back({text.data(), text.size()});
      }
      output.data = strings.data();
    }
    *result = owned.release();
  });
}

class PreallocatedOutputs : public OutputAllocator {
 public:
  PreallocatedOutputs(const CCall& call, std::span<const OnnxImportTensor> outputs)
      : call_(call), outputs_(outputs) {}

  void* Allocate(size_t output_index, const TensorView& tensor) override {
    const OnnxImportTensor& output = outputs_[output_index];
    const ElementType type = tensor.elements.type;
    if (FromCElementType(output.type) == type && type != ElementType::kString &&
        output.size == tensor.elements.size && (output.data != nullptr || output.size == 0) &&
        (output.shape == nullptr || HasShapes(output, tensor))) [[likely]] {
      return output.data;
    }
    throw MakeMismatchError(output, tensor)
        .AddContext(oi::ContextKind::kOutput, call_.GetSession().outputs()[output_index].name);
  }

 private:
  bool HasShapes(const OnnxImportTensor& output, const TensorView& tensor) const {
    const size_t count = call_.document_count.value_or(1);
    const TensorView actual{tensor.elements, GetCShape(output, count), output.has_document_shapes};
    const size_t shape_count = actual.has_document_shapes || tensor.has_document_shapes ? count : 1;
    for (size_t i = 0; i < shape_count; ++i) {
      if (!std::ranges::equal(GetDocumentShape(actual, i, count),
                              GetDocumentShape(tensor, i, count))) {
        return false;
      }
    }
    return true;
  }

  oi::Error MakeMismatchError(const OnnxImportTensor& output, const TensorView& tensor) const {
    constexpr auto kCode = oi::ErrorCode::kInvalidInput;
    const ElementType type = tensor.elements.type;
    if (type == ElementType::kString) return oi::Error("a string output cannot be preallocated");
    if (FromCElementType(output.type) != type || output.size != tensor.elements.size) {
      return oi::MakeError(kCode, "expected a buffer of {} {} elements, got {} {} elements",
                           tensor.elements.size, ToString(type), output.size,
                           ToString(FromCElementType(output.type)));
    }
    if (output.data == nullptr && output.size > 0) return oi::Error("the buffer is null");
    return oi::MakeError(
        kCode, "expected the shape {}, got {}", ToString(Shape(std::from_range, tensor.shape)),
        ToString(Shape(std::from_range, GetCShape(output, call_.document_count.value_or(1)))));
  }

  const CCall& call_;
  std::span<const OnnxImportTensor> outputs_;
};

OnnxImportError* ExecuteInto(const CCall& call, const OnnxImportTensor* outputs,
                             size_t output_count) {
  return CallFromC([&] {
    if (const size_t expected = call.GetSession().outputs().size(); output_count != expected) {
      oi::ThrowInvalidInput("got {} outputs, expected {}", output_count, expected);
    }
    PreallocatedOutputs allocator(call, RequireArray(outputs, output_count, "outputs"));
    call.Execute(allocator);
  });
}

template <typename T>
const T* GetElementOrNull(const std::vector<T>& elements, size_t index) {
  return index < elements.size() ? &elements[index] : nullptr;
}

}  // namespace

}  // namespace onnx_import

using onnx_import::CallFromC;
using onnx_import::CreateCSession;
using onnx_import::ExecuteInto;
using onnx_import::ExecuteWithResult;
using onnx_import::FromCElementType;
using onnx_import::GetElementOrNull;
using onnx_import::Limits;
using onnx_import::ModelFile;
using onnx_import::Options;
using onnx_import::RequireArgument;
using onnx_import::RequireArray;
using onnx_import::UpdateOptions;

const char* OnnxImportGetVersion() { return ONNX_IMPORT_VERSION; }

OnnxImportErrorCode OnnxImportGetErrorCode(const OnnxImportError* error) {
  return error == nullptr ? kOnnxImportOk : error->code;
}

const char* OnnxImportGetErrorMessage(const OnnxImportError* error) {
  return error == nullptr ? "" : error->message.c_str();
}

int64_t OnnxImportGetErrorDocument(const OnnxImportError* error) {
  return error == nullptr ? -1 : error->document;
}

void OnnxImportFreeError(OnnxImportError* error) {
  if (error != &onnx_import::out_of_memory_error) delete error;
}

size_t OnnxImportGetElementBytes(OnnxImportElementType type) {
  static_assert(sizeof(OnnxImportStringView) == sizeof(std::string_view));
  return GetElementBytes(FromCElementType(type));
}

OnnxImportError* OnnxImportCreateOptions(OnnxImportOptions** options) {
  return CallFromC([&] {
    RequireArgument(options, "options");
    *options = new OnnxImportOptions;
  });
}

void OnnxImportFreeOptions(OnnxImportOptions* options) { delete options; }

OnnxImportError* OnnxImportSetPrecision(OnnxImportOptions* options, const char* precision) {
  return UpdateOptions(options, [&](Options& target) {
    target.precision = RequireArgument(precision, "precision");
  });
}

OnnxImportError* OnnxImportSetThreads(OnnxImportOptions* options, int threads) {
  return UpdateOptions(options, [&](Options& target) { target.threads = threads; });
}

OnnxImportError* OnnxImportSetDim(OnnxImportOptions* options, const char* name, int64_t size) {
  return UpdateOptions(options,
                       [&](Options& target) { target.dims[RequireArgument(name, "name")] = size; });
}

OnnxImportError* OnnxImportSetMaxDim(OnnxImportOptions* options, const char* name, int64_t size) {
  return UpdateOptions(
      options, [&](Options& target) { target.max_dims[RequireArgument(name, "name")] = size; });
}

OnnxImportError* OnnxImportSetLimit(OnnxImportOptions* options, const char* name, int64_t value) {
  return UpdateOptions(
      options, [&](Options& target) { target.limits[RequireArgument(name, "name")] = value; });
}

OnnxImportError* OnnxImportAddOutput(OnnxImportOptions* options, const char* name) {
  return UpdateOptions(options, [&](Options& target) {
    target.outputs.emplace_back(RequireArgument(name, "name"));
  });
}

OnnxImportError* OnnxImportAddQueryInput(OnnxImportOptions* options, const char* name) {
  return UpdateOptions(options, [&](Options& target) {
    target.bindings.push_back(
        {RequireArgument(name, "name"), std::format("query(q{})", target.bindings.size())});
  });
}

OnnxImportError* OnnxImportReadConfig(OnnxImportOptions* options, const char* path) {
  return UpdateOptions(options, [&](Options& target) {
    target = *target.WithConfig(RequireArgument(path, "path"));
  });
}

OnnxImportError* OnnxImportLoadSession(const char* path, const OnnxImportOptions* options,
                                       OnnxImportSession** session) {
  return CreateCSession(options, session, [&](const Limits& limits) {
    return ModelFile::Read(RequireArgument(path, "path"), limits);
  });
}

OnnxImportError* OnnxImportLoadSessionFromBytes(const void* bytes, size_t byte_count,
                                                const OnnxImportOptions* options,
                                                OnnxImportSession** session) {
  return CreateCSession(options, session, [&](const Limits& limits) {
    const std::string_view content(
        RequireArray(static_cast<const char*>(bytes), byte_count, "bytes"));
    return ModelFile::FromBytes(content, limits);
  });
}

void OnnxImportFreeSession(OnnxImportSession* session) { delete session; }

size_t OnnxImportGetCompileCount(const OnnxImportSession* session) {
  return session == nullptr ? 0 : session->session.GetStatistics().compile_count;
}

size_t OnnxImportGetInputCount(const OnnxImportSession* session) {
  return session == nullptr ? 0 : session->inputs.size();
}

size_t OnnxImportGetOutputCount(const OnnxImportSession* session) {
  return session == nullptr ? 0 : session->outputs.size();
}

const OnnxImportTensorInfo* OnnxImportGetInputInfo(const OnnxImportSession* session, size_t index) {
  return session == nullptr ? nullptr : GetElementOrNull(session->inputs, index);
}

const OnnxImportTensorInfo* OnnxImportGetOutputInfo(const OnnxImportSession* session,
                                                    size_t index) {
  return session == nullptr ? nullptr : GetElementOrNull(session->outputs, index);
}

const OnnxImportTensor* OnnxImportGetOutput(const OnnxImportResult* result, size_t index) {
  return result == nullptr ? nullptr : GetElementOrNull(result->outputs, index);
}

void OnnxImportFreeResult(OnnxImportResult* result) { delete result; }

OnnxImportError* OnnxImportRun(const OnnxImportSession* session, const OnnxImportTensor* inputs,
                               size_t input_count, OnnxImportResult** result) {
  return ExecuteWithResult({session, std::nullopt, inputs, input_count}, result);
}

OnnxImportError* OnnxImportScoreDocuments(const OnnxImportSession* session, size_t document_count,
                                          const OnnxImportTensor* inputs, size_t input_count,
                                          OnnxImportResult** result) {
  return ExecuteWithResult({session, document_count, inputs, input_count}, result);
}

OnnxImportError* OnnxImportRunInto(const OnnxImportSession* session, const OnnxImportTensor* inputs,
                                   size_t input_count, const OnnxImportTensor* outputs,
                                   size_t output_count) {
  return ExecuteInto({session, std::nullopt, inputs, input_count}, outputs, output_count);
}

OnnxImportError* OnnxImportScoreDocumentsInto(const OnnxImportSession* session,
                                              size_t document_count, const OnnxImportTensor* inputs,
                                              size_t input_count, const OnnxImportTensor* outputs,
                                              size_t output_count) {
  return ExecuteInto({session, document_count, inputs, input_count}, outputs, output_count);
}
