// The C interface to onnx_import::Session (session.h). It requires C99.
//
//   OnnxImportSession* session = NULL;
//   OnnxImportError* error = OnnxImportLoadSession("embedder.onnx", NULL, &session);
//   OnnxImportResult* result = NULL;
//   if (error == NULL) error = OnnxImportRun(session, inputs, input_count, &result);
//   if (error == NULL) Use(OnnxImportGetOutput(result, 0));
//   if (error != NULL) Log(OnnxImportGetErrorMessage(error));
//   OnnxImportFreeError(error), OnnxImportFreeResult(result), OnnxImportFreeSession(session);
//
// A function that can fail returns NULL on success, and otherwise an error that the caller frees.
// No function throws. Strings are UTF-8. Every OnnxImportFree function accepts NULL.
#pragma once

// NOLINTBEGIN(modernize-*, performance-enum-size)
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define ONNX_IMPORT_C_API extern "C" __attribute__((visibility("default")))
#else
#define ONNX_IMPORT_C_API __attribute__((visibility("default")))
#endif

// "1.2.3"
ONNX_IMPORT_C_API const char* OnnxImportGetVersion(void);

// Errors

typedef enum OnnxImportErrorCode {
  kOnnxImportOk = 0,
  kOnnxImportInvalidInput = 1,   // A model, tensor or argument violates its specification.
  kOnnxImportInvalidOption = 2,  // An option is malformed, or contradicts the model.
  kOnnxImportUnsupported = 3,    // The model is valid, but cannot be imported exactly.
  kOnnxImportLimitExceeded = 4,
  kOnnxImportCheckFailed = 5,  // A run-time check of the model, such as an index out of range.
  kOnnxImportFileSystem = 6,
  kOnnxImportOutOfMemory = 7,
  kOnnxImportInternal = 8,
} OnnxImportErrorCode;

typedef struct OnnxImportError OnnxImportError;

// These accept NULL, and then return kOnnxImportOk, "" and -1.
ONNX_IMPORT_C_API OnnxImportErrorCode OnnxImportGetErrorCode(const OnnxImportError* error);
// One line for each diagnostic. It is valid until `error` is freed.
ONNX_IMPORT_C_API const char* OnnxImportGetErrorMessage(const OnnxImportError* error);
// The index of the first document that was rejected, or -1.
ONNX_IMPORT_C_API int64_t OnnxImportGetErrorDocument(const OnnxImportError* error);
ONNX_IMPORT_C_API void OnnxImportFreeError(OnnxImportError* error);

// Tensors

// Any value of ONNX's TensorProto.DataType. A sub-byte element occupies one byte.
typedef int32_t OnnxImportElementType;
enum {
  kOnnxImportFloat = 1,
  kOnnxImportUint8 = 2,
  kOnnxImportInt8 = 3,
  kOnnxImportUint16 = 4,
  kOnnxImportInt16 = 5,
  kOnnxImportInt32 = 6,
  kOnnxImportInt64 = 7,
  kOnnxImportString = 8,  // An element is an OnnxImportStringView.
  kOnnxImportBool = 9,
  kOnnxImportFloat16 = 10,
  kOnnxImportDouble = 11,
  kOnnxImportUint32 = 12,
  kOnnxImportUint64 = 13,
  kOnnxImportBFloat16 = 16,
};

typedef struct OnnxImportStringView {
  const char* data;
  size_t size;
} OnnxImportStringView;

// The size of one element, or 0 if `type` is not supported.
ONNX_IMPORT_C_API size_t OnnxImportGetElementBytes(OnnxImportElementType type);

// A view of aligned elements in row-major order. The library never writes to an input.
typedef struct OnnxImportTensor {
  OnnxImportElementType type;
  void* data;
  size_t size;  // The number of elements in `data`.
  const int64_t* shape;
  size_t rank;
  // Only in OnnxImportScoreDocuments: whether `shape` has `rank` sizes for each document, rather
  // than `rank` sizes that apply to every document.
  bool has_document_shapes;
} OnnxImportTensor;

// Options. They are not thread-safe, and may be freed once the session is loaded. Names and values
// are validated by the load.

typedef struct OnnxImportOptions OnnxImportOptions;

ONNX_IMPORT_C_API OnnxImportError* OnnxImportCreateOptions(OnnxImportOptions** options);
ONNX_IMPORT_C_API void OnnxImportFreeOptions(OnnxImportOptions* options);

// "float32" (the default) or "int16".
ONNX_IMPORT_C_API OnnxImportError* OnnxImportSetPrecision(OnnxImportOptions* options,
                                                          const char* precision);
// The number of threads that one call uses. The default is 1.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportSetThreads(OnnxImportOptions* options, int threads);
// Makes `size` the only valid size of a symbolic dimension.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportSetDim(OnnxImportOptions* options, const char* name,
                                                    int64_t size);
// Makes `size` the largest valid size of a symbolic dimension, and compiles for it while loading.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportSetMaxDim(OnnxImportOptions* options, const char* name,
                                                       int64_t size);
// Sets a resource limit, such as "scorer_bytes".
ONNX_IMPORT_C_API OnnxImportError* OnnxImportSetLimit(OnnxImportOptions* options, const char* name,
                                                      int64_t value);
// Selects an output. By default the session has all outputs of the model.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportAddOutput(OnnxImportOptions* options,
                                                       const char* name);
// Marks an input that has one value for all documents of an OnnxImportScoreDocuments call.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportAddQueryInput(OnnxImportOptions* options,
                                                           const char* name);
// Merges a JSON config file. The options that are already set take precedence.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportReadConfig(OnnxImportOptions* options,
                                                        const char* path);

// Sessions. All functions are thread-safe, except that no call may overlap OnnxImportFreeSession.

typedef struct OnnxImportSession OnnxImportSession;

// Fails with kOnnxImportUnsupported if the model cannot be imported at any shape. `options` may be
// NULL.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportLoadSession(const char* path,
                                                         const OnnxImportOptions* options,
                                                         OnnxImportSession** session);
// The same for a model without external data. `bytes` may be freed afterwards.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportLoadSessionFromBytes(const void* bytes,
                                                                  size_t byte_count,
                                                                  const OnnxImportOptions* options,
                                                                  OnnxImportSession** session);
ONNX_IMPORT_C_API void OnnxImportFreeSession(OnnxImportSession* session);

// The number of plans that the session has tried to compile. It keeps growing only for a model that
// needs a plan for each exact shape, and sees more shapes than the session caches.
ONNX_IMPORT_C_API size_t OnnxImportGetCompileCount(const OnnxImportSession* session);

// An input or output, as the model declares it. It is valid until the session is freed.
typedef struct OnnxImportTensorInfo {
  const char* name;
  OnnxImportElementType type;
  int64_t rank;                  // -1 if it is unknown.
  const int64_t* shape;          // A dynamic size is -1.
  const char* const* dim_names;  // The symbolic name of each axis, or "".
  bool per_query;
} OnnxImportTensorInfo;

ONNX_IMPORT_C_API size_t OnnxImportGetInputCount(const OnnxImportSession* session);
ONNX_IMPORT_C_API size_t OnnxImportGetOutputCount(const OnnxImportSession* session);
// These return NULL if `index` is out of range.
ONNX_IMPORT_C_API const OnnxImportTensorInfo* OnnxImportGetInputInfo(
    const OnnxImportSession* session, size_t index);
ONNX_IMPORT_C_API const OnnxImportTensorInfo* OnnxImportGetOutputInfo(
    const OnnxImportSession* session, size_t index);

// Running. `inputs` and `outputs` have the order and the element types of the session's.

// Outputs that the library owns. They do not depend on the session or on the inputs.
typedef struct OnnxImportResult OnnxImportResult;

// Returns NULL if `index` is out of range. The tensor is valid until `result` is freed.
ONNX_IMPORT_C_API const OnnxImportTensor* OnnxImportGetOutput(const OnnxImportResult* result,
                                                              size_t index);
ONNX_IMPORT_C_API void OnnxImportFreeResult(OnnxImportResult* result);

// Computes the outputs that ONNX defines for `inputs` as one batch.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportRun(const OnnxImportSession* session,
                                                 const OnnxImportTensor* inputs, size_t input_count,
                                                 OnnxImportResult** result);

// Scores documents of different lengths in one call. Each gets the outputs that OnnxImportRun would
// compute for it alone, so every shape is that of a batch of one document, such as [1,tokens].
//
// A query input contains one tensor, which is processed once. Every other input and every output
// contains the elements of `document_count` tensors, concatenated without padding.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportScoreDocuments(const OnnxImportSession* session,
                                                            size_t document_count,
                                                            const OnnxImportTensor* inputs,
                                                            size_t input_count,
                                                            OnnxImportResult** result);

// The same two calls with preallocated outputs, which must not overlap an input or contain strings.
// The `type` and `size` of each must match the result, and so must its shape unless `shape` is
// NULL. After an error their elements are unspecified.
ONNX_IMPORT_C_API OnnxImportError* OnnxImportRunInto(const OnnxImportSession* session,
                                                     const OnnxImportTensor* inputs,
                                                     size_t input_count,
                                                     const OnnxImportTensor* outputs,
                                                     size_t output_count);
ONNX_IMPORT_C_API OnnxImportError* OnnxImportScoreDocumentsInto(
    const OnnxImportSession* session, size_t document_count, const OnnxImportTensor* inputs,
    size_t input_count, const OnnxImportTensor* outputs, size_t output_count);
// NOLINTEND(modernize-*, performance-enum-size)
