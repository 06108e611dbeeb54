// Tests the C API from C. test_c_api.py writes the models into the working directory.
#include <onnx_import/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) Expect((condition), #condition, __LINE__)
#define EXPECT_OK(call) ExpectError((call), kOnnxImportOk, "", -1, __LINE__)
#define EXPECT_ERROR(call, code, text, document) ExpectError((call), code, text, document, __LINE__)

static void Expect(bool condition, const char* text, int line) {
  if (condition) return;
  fprintf(stderr, "line %d: %s\n", line, text);
  exit(1);
}

static void ExpectError(OnnxImportError* error, OnnxImportErrorCode code, const char* text,
                        int64_t document, int line) {
  const char* message = OnnxImportGetErrorMessage(error);
  Expect(OnnxImportGetErrorCode(error) == code && strstr(message, text) != NULL &&
             OnnxImportGetErrorDocument(error) == document,
         error == NULL ? "no error" : message, line);
  OnnxImportFreeError(error);
}

static bool HasFloats(const OnnxImportTensor* tensor, const float* expected, size_t count) {
  return tensor->type == kOnnxImportFloat && tensor->size == count &&
         memcmp(tensor->data, expected, count * sizeof(float)) == 0;
}

// The model computes values = table[ids] * weight, with table = [10, 20, 30], and their sum.
static OnnxImportSession* LoadLookup(const char* path, int64_t max_length) {
  OnnxImportOptions* options = NULL;
  OnnxImportSession* session = NULL;
  EXPECT_OK(OnnxImportCreateOptions(&options));
  EXPECT_OK(OnnxImportAddQueryInput(options, "weight"));
  EXPECT_OK(OnnxImportSetMaxDim(options, "length", max_length));
  EXPECT_OK(OnnxImportSetThreads(options, 2));
  EXPECT_OK(OnnxImportSetPrecision(options, "float32"));
  EXPECT_OK(OnnxImportLoadSession(path, options, &session));
  OnnxImportFreeOptions(options);
  return session;
}

static void TestMetadata(void) {
  OnnxImportSession* session = LoadLookup("lookup.onnx", 4);
  EXPECT(OnnxImportGetInputCount(session) == 2 && OnnxImportGetOutputCount(session) == 2);
  const OnnxImportTensorInfo* ids = OnnxImportGetInputInfo(session, 1);
  EXPECT(strcmp(ids->name, "ids") == 0 && ids->type == kOnnxImportInt64 && !ids->per_query);
  EXPECT(ids->rank == 2 && ids->shape[1] == -1 && strcmp(ids->dim_names[1], "length") == 0);
  EXPECT(OnnxImportGetInputInfo(session, 0)->per_query);
  EXPECT(OnnxImportGetOutputInfo(session, 1)->type == kOnnxImportFloat);
  EXPECT(OnnxImportGetOutputInfo(session, 2) == NULL);
  EXPECT(OnnxImportGetCompileCount(session) == 1);
  EXPECT(OnnxImportGetElementBytes(kOnnxImportInt64) == 8 && OnnxImportGetElementBytes(257) == 0);
  OnnxImportFreeSession(session);
}

static void TestRun(void) {
  OnnxImportSession* session = LoadLookup("lookup.onnx", 4);
  float weight = 2;
  int64_t ids[] = {0, 1, 2, 2};
  const int64_t weight_shape[] = {1, 1};
  int64_t shape[] = {2, 2};
  OnnxImportTensor inputs[] = {{kOnnxImportFloat, &weight, 1, weight_shape, 2, false},
                               {kOnnxImportInt64, ids, 4, shape, 2, false}};
  float values[4];
  float sums[2];
  OnnxImportTensor outputs[] = {{kOnnxImportFloat, values, 4, shape, 2, false},
                                {kOnnxImportFloat, sums, 2, NULL, 0, false}};
  EXPECT_OK(OnnxImportRunInto(session, inputs, 2, outputs, 2));
  EXPECT(HasFloats(&outputs[0], (float[]){20, 40, 60, 60}, 4) && sums[0] == 60 && sums[1] == 120);

  const OnnxImportErrorCode invalid = kOnnxImportInvalidInput;
  EXPECT_ERROR(OnnxImportRunInto(session, inputs, 1, outputs, 2), invalid, "got 1 inputs", -1);
  EXPECT_ERROR(OnnxImportRunInto(session, inputs, 2, outputs, 1), invalid, "got 1 outputs", -1);
  EXPECT_ERROR(OnnxImportRunInto(NULL, inputs, 2, outputs, 2), invalid, "session is NULL", -1);
  outputs[0].shape = (int64_t[]){1, 4};
  EXPECT_ERROR(OnnxImportRunInto(session, inputs, 2, outputs, 2), invalid, "shape [2,2]", -1);
  outputs[0].size = 3;
  EXPECT_ERROR(OnnxImportRunInto(session, inputs, 2, outputs, 2), invalid, "4 float elements", -1);

  OnnxImportResult* result = NULL;
  shape[0] = INT64_MAX;
  shape[1] = 3;
  EXPECT_ERROR(OnnxImportRun(session, inputs, 2, &result), invalid, "too many elements", -1);
  shape[0] = shape[1] = 2;
  inputs[1].type = kOnnxImportDouble;
  EXPECT_ERROR(OnnxImportRun(session, inputs, 2, &result), invalid, "expected int64", -1);
  inputs[1].type = kOnnxImportInt64;
  ids[3] = 3;
  EXPECT_ERROR(OnnxImportRun(session, inputs, 2, &result), kOnnxImportCheckFailed, "3", 1);
  EXPECT(result == NULL);
  ids[3] = 0;
  EXPECT_OK(OnnxImportRun(session, inputs, 2, &result));
  OnnxImportFreeSession(session);
  const OnnxImportTensor* sum = OnnxImportGetOutput(result, 1);
  EXPECT(HasFloats(sum, (float[]){60, 80}, 2) && sum->rank == 2 && sum->shape[0] == 2);
  EXPECT(OnnxImportGetOutput(result, 2) == NULL);
  OnnxImportFreeResult(result);
}

static void TestScoreDocuments(const char* path) {
  OnnxImportSession* session = LoadLookup(path, 4);
  float weight = 2;
  int64_t ids[] = {0, 1, 2, 2, 0, 1};
  const int64_t weight_shape[] = {1, 1};
  int64_t shapes[] = {1, 2, 1, 3, 1, 1};
  const OnnxImportTensor inputs[] = {{kOnnxImportFloat, &weight, 1, weight_shape, 2, false},
                                     {kOnnxImportInt64, ids, 6, shapes, 2, true}};
  OnnxImportResult* result = NULL;
  EXPECT_OK(OnnxImportScoreDocuments(session, 3, inputs, 2, &result));
  const OnnxImportTensor* values = OnnxImportGetOutput(result, 0);
  EXPECT(HasFloats(values, (float[]){20, 40, 60, 60, 20, 40}, 6));
  EXPECT(values->has_document_shapes && values->rank == 2);
  EXPECT(memcmp(values->shape, shapes, sizeof(shapes)) == 0);
  EXPECT(HasFloats(OnnxImportGetOutput(result, 1), (float[]){60, 140, 40}, 3));
  OnnxImportFreeResult(result);

  float elements[6];
  float sums[3];
  const OnnxImportTensor outputs[] = {{kOnnxImportFloat, elements, 6, shapes, 2, true},
                                      {kOnnxImportFloat, sums, 3, weight_shape, 2, false}};
  weight = 1;
  EXPECT_OK(OnnxImportScoreDocumentsInto(session, 3, inputs, 2, outputs, 2));
  EXPECT(HasFloats(&outputs[1], (float[]){30, 70, 20}, 3));

  ids[5] = 7;
  EXPECT_ERROR(OnnxImportScoreDocuments(session, 3, inputs, 2, &result), kOnnxImportCheckFailed,
               "7", 2);
  shapes[3] = 5;
  EXPECT_ERROR(OnnxImportScoreDocuments(session, 3, inputs, 2, &result), kOnnxImportInvalidInput,
               "exceeds its upper bound of 4", 1);

  const OnnxImportTensor no_documents[] = {inputs[0], {kOnnxImportInt64, NULL, 0, NULL, 2, true}};
  EXPECT_OK(OnnxImportScoreDocuments(session, 0, no_documents, 2, &result));
  EXPECT(OnnxImportGetOutput(result, 1)->size == 0);
  OnnxImportFreeResult(result);
  OnnxImportFreeSession(session);
}

// An empty document needs a plan of its own.
static void TestEmptyDocument(void) {
  OnnxImportSession* session = LoadLookup("lookup.onnx", 4);
  const OnnxImportTensor inputs[] = {
      {kOnnxImportFloat, (float[]){1}, 1, (int64_t[]){1, 1}, 2, false},
      {kOnnxImportInt64, (int64_t[]){0, 1, 2}, 3, (int64_t[]){1, 1, 1, 0, 1, 2}, 2, true}};
  OnnxImportResult* result = NULL;
  EXPECT_OK(OnnxImportScoreDocuments(session, 3, inputs, 2, &result));
  EXPECT(HasFloats(OnnxImportGetOutput(result, 1), (float[]){10, 0, 50}, 3));
  OnnxImportFreeResult(result);
  OnnxImportFreeSession(session);
}

static void TestStringsFromBytes(void) {
  char bytes[1024];
  FILE* file = fopen("strings.onnx", "rb");
  EXPECT(file != NULL);
  const size_t byte_count = fread(bytes, 1, sizeof(bytes), file);
  fclose(file);
  OnnxImportSession* session = NULL;
  EXPECT_OK(OnnxImportLoadSessionFromBytes(bytes, byte_count, NULL, &session));
  char text[] = "abc";
  OnnxImportStringView strings[] = {{text, 3}, {NULL, 0}};
  const OnnxImportTensor input = {kOnnxImportString, strings, 2, (int64_t[]){2}, 1, false};
  OnnxImportResult* result = NULL;
  EXPECT_OK(OnnxImportRun(session, &input, 1, &result));
  EXPECT_ERROR(OnnxImportRunInto(session, &input, 1, &input, 1), kOnnxImportInvalidInput,
               "cannot be preallocated", -1);
  text[0] = 'x';
  const OnnxImportStringView* copies = OnnxImportGetOutput(result, 0)->data;
  EXPECT(copies[0].size == 3 && memcmp(copies[0].data, "abc", 3) == 0 && copies[1].size == 0);
  OnnxImportFreeResult(result);
  OnnxImportFreeSession(session);
}

static void TestLoadErrors(void) {
  OnnxImportSession* session = NULL;
  EXPECT_ERROR(OnnxImportLoadSession("missing.onnx", NULL, &session), kOnnxImportFileSystem,
               "missing.onnx", -1);
  EXPECT_ERROR(OnnxImportLoadSession("random.onnx", NULL, &session), kOnnxImportUnsupported,
               "RandomNormalLike", -1);
  EXPECT_ERROR(OnnxImportLoadSession(NULL, NULL, &session), kOnnxImportInvalidInput, "path", -1);
  OnnxImportOptions* options = NULL;
  EXPECT_OK(OnnxImportCreateOptions(&options));
  EXPECT_OK(OnnxImportReadConfig(options, "config.json"));
  EXPECT_ERROR(OnnxImportLoadSession("lookup.onnx", options, &session), kOnnxImportInvalidOption,
               "int3", -1);
  EXPECT_OK(OnnxImportSetPrecision(options, "int16"));
  EXPECT_OK(OnnxImportAddOutput(options, "sum"));
  EXPECT_OK(OnnxImportSetDim(options, "length", 3));
  EXPECT_OK(OnnxImportLoadSession("lookup.onnx", options, &session));
  EXPECT(OnnxImportGetOutputCount(session) == 1 &&
         OnnxImportGetInputInfo(session, 1)->shape[1] == 3);
  OnnxImportFreeSession(session);
  EXPECT_OK(OnnxImportSetLimit(options, "nodes", 1));
  EXPECT_ERROR(OnnxImportLoadSession("lookup.onnx", options, &session), kOnnxImportLimitExceeded,
               "nodes", -1);
  EXPECT(session == NULL);
  OnnxImportFreeOptions(options);
}

int main(void) {
  TestMetadata();
  TestRun();
  TestScoreDocuments("lookup.onnx");
  TestScoreDocuments("lookup_static.onnx");
  TestEmptyDocument();
  TestStringsFromBytes();
  TestLoadErrors();
  return 0;
}
