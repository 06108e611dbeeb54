// The native methods of onnximport.vespa.NativeEngine, which documents them. A handle is the
// address of a Model or of a Reranker.
#include <jni.h>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "integrations/vespa/native/java.h"
#include "integrations/vespa/native/model.h"
#include "integrations/vespa/native/reranker.h"

#define OI_NATIVE_METHOD(Result, name) \
  extern "C" JNIEXPORT Result JNICALL Java_onnximport_vespa_NativeEngine_##name

namespace oi::vespa {
namespace {

template <typename Object>
const Object* FromHandle(jlong handle) {
  return reinterpret_cast<const Object*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

ModelSettings ToModelSettings(const Java& java, jstring path, jstring precision, jint threads,
                              jobjectArray limit_names, jlongArray limit_values) {
  ModelSettings settings{java.ToString(path), java.ToString(precision), threads};
  const std::vector<std::string> names = java.ToStrings(limit_names);
  java.WithElements<const jlong>(limit_values, [&](const jlong* values) {
    for (size_t i = 0; i < names.size(); ++i) settings.limits[names[i]] = values[i];
  });
  return settings;
}

template <typename Cell>
jarray FillCells(const Java& java, jarray array, const OnnxImportTensor& tensor) {
  java.WithElements<Cell>(java.Check(array), [&](Cell* cells) { ConvertToCells(tensor, cells); });
  return array;
}

jobject NewOutput(const Java& java, const OnnxImportTensor& tensor) {
  const jsize size = Java::ToArraySize(tensor.size);
  jarray cells = HasFloatCells(tensor.type)
                     ? FillCells<float>(java, java->NewFloatArray(size), tensor)
                     : FillCells<double>(java, java->NewDoubleArray(size), tensor);
  return java.NewObject("onnximport/vespa/NativeEngine$Output", "([JLjava/lang/Object;)V",
                        java.NewLongs({tensor.shape, tensor.rank}), cells);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)

OI_NATIVE_METHOD(jlong, loadModel)(JNIEnv* env, jclass, jstring path, jstring precision,
                                   jint threads, jobjectArray limit_names,
                                   jlongArray limit_values) {
  return CatchExceptions(env, [&](const Java& java) {
    return reinterpret_cast<jlong>(
        new Model(ToModelSettings(java, path, precision, threads, limit_names, limit_values)));
  });
}

OI_NATIVE_METHOD(void, freeModel)(JNIEnv*, jclass, jlong handle) {
  delete FromHandle<Model>(handle);
}

OI_NATIVE_METHOD(jobjectArray, getTensorInfos)(JNIEnv* env, jclass, jlong handle,
                                               jboolean of_outputs) {
  return CatchExceptions(env, [&](const Java& java) {
    constexpr const char* kClass = "onnximport/vespa/NativeEngine$TensorInfo";
    const Model& model = *FromHandle<Model>(handle);
    const auto infos = of_outputs != JNI_FALSE ? model.outputs() : model.inputs();
    return java.NewArray(kClass, infos.size(), [&](size_t i) {
      const OnnxImportTensorInfo& info = infos[i];
      const std::span shape(info.shape, std::max<int64_t>(info.rank, 0));
      return java.NewObject(kClass, "(Ljava/lang/String;I[J)V", java.NewString(info.name),
                            info.type, java.NewLongs(shape));
    });
  });
}

OI_NATIVE_METHOD(jobjectArray, run)(JNIEnv* env, jclass, jlong handle, jbyteArray values,
                                    jint byte_count) {
  return CatchExceptions(env, [&](const Java& java) {
    const Model& model = *FromHandle<Model>(handle);
    auto inputs = java.WithElements<const std::byte>(values, [&](const std::byte* bytes) {
      return model.ReadInputs(std::span(bytes, byte_count));
    });
    const Outputs outputs = model.Run(inputs);
    return java.NewArray(
        "onnximport/vespa/NativeEngine$Output", model.outputs().size(),
        [&](size_t i) { return NewOutput(java, *OnnxImportGetOutput(outputs.get(), i)); });
  });
}

OI_NATIVE_METHOD(jlong, loadReranker)(JNIEnv* env, jclass, jstring path, jstring precision,
                                      jint threads, jobjectArray limit_names,
                                      jlongArray limit_values, jobjectArray input_names,
                                      jobjectArray input_expressions, jstring output,
                                      jint output_index) {
  return CatchExceptions(env, [&](const Java& java) {
    RerankerSettings settings{
        .model = ToModelSettings(java, path, precision, threads, limit_names, limit_values),
        .output_index = output_index};
    settings.model.output = java.ToString(output);
    const std::vector<std::string> names = java.ToStrings(input_names);
    const std::vector<std::string> expressions = java.ToStrings(input_expressions);
    for (size_t i = 0; i < names.size(); ++i) settings.inputs[names[i]] = expressions.at(i);
    return reinterpret_cast<jlong>(new Reranker(settings));
  });
}

OI_NATIVE_METHOD(void, freeReranker)(JNIEnv*, jclass, jlong handle) {
  delete FromHandle<Reranker>(handle);
}

OI_NATIVE_METHOD(jobjectArray, getSources)(JNIEnv* env, jclass, jlong handle) {
  return CatchExceptions(env, [&](const Java& java) {
    constexpr const char* kClass = "onnximport/vespa/Source";
    const std::span<const Source> sources = FromHandle<Reranker>(handle)->sources();
    return java.NewArray(kClass, sources.size(), [&](size_t i) {
      return java.NewObject(kClass, "(ILjava/lang/String;)V", static_cast<jint>(sources[i].kind),
                            java.NewString(sources[i].name));
    });
  });
}

OI_NATIVE_METHOD(void, rerank)(JNIEnv* env, jclass, jlong handle, jbyteArray values,
                               jint byte_count, jint hit_count, jdoubleArray relevances) {
  CatchExceptions(env, [&](const Java& java) {
    const Reranker& reranker = *FromHandle<Reranker>(handle);
    auto inputs = java.WithElements<const std::byte>(values, [&](const std::byte* bytes) {
      return reranker.ReadInputs(std::span(bytes, byte_count), hit_count);
    });
    const jsize size = java->GetArrayLength(relevances);
    std::vector<double> scores(size);
    java->GetDoubleArrayRegion(relevances, 0, size, scores.data());
    reranker.Rerank(hit_count, inputs, scores);
    java->SetDoubleArrayRegion(relevances, 0, size, scores.data());
  });
}

// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace oi::vespa
