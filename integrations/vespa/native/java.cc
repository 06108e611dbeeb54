#include "integrations/vespa/native/java.h"

#include <exception>
#include <limits>

#include "integrations/vespa/native/failure.h"

namespace oi::vespa {
namespace {

void RaiseEngineException(const Java& java, OnnxImportErrorCode code, const char* message,
                          int64_t document) {
  jobject exception =
      java.NewObject("onnximport/vespa/EngineException", "(ILjava/lang/String;I)V",
                     static_cast<jint>(code), java.NewString(message), static_cast<jint>(document));
  java->Throw(static_cast<jthrowable>(exception));
}

}  // namespace

jsize Java::ToArraySize(size_t size) {
  if (size > std::numeric_limits<jsize>::max()) {
    ThrowInvalidInput("{} elements exceed the maximum length of a Java array", size);
  }
  return static_cast<jsize>(size);
}

std::string Java::ToString(jobject string) const {
  Check(env_->PushLocalFrame(kLocalReferenceCount));
  jmethodID get_bytes =
      Check(env_->GetMethodID(env_->GetObjectClass(string), "getBytes", "(Ljava/lang/String;)[B"));
  auto* bytes = static_cast<jbyteArray>(
      Check(env_->CallObjectMethod(string, get_bytes, Check(env_->NewStringUTF("UTF-8")))));
  std::string text(env_->GetArrayLength(bytes), '\0');
  env_->GetByteArrayRegion(bytes, 0, ToArraySize(text.size()),
                           reinterpret_cast<jbyte*>(text.data()));
  env_->PopLocalFrame(nullptr);
  return text;
}

jobject Java::NewString(std::string_view text) const {
  jbyteArray bytes = Check(env_->NewByteArray(ToArraySize(text.size())));
  env_->SetByteArrayRegion(bytes, 0, ToArraySize(text.size()),
                           reinterpret_cast<const jbyte*>(text.data()));
  return NewObject("java/lang/String", "([BLjava/lang/String;)V", bytes,
                   Check(env_->NewStringUTF("UTF-8")));
}

std::vector<std::string> Java::ToStrings(jobjectArray strings) const {
  std::vector<std::string> texts;
  for (jsize i = 0; i < env_->GetArrayLength(strings); ++i) {
    jobject string = Check(env_->GetObjectArrayElement(strings, i));
    texts.push_back(ToString(string));
    env_->DeleteLocalRef(string);
  }
  return texts;
}

jlongArray Java::NewLongs(std::span<const int64_t> values) const {
  jlongArray array = Check(env_->NewLongArray(ToArraySize(values.size())));
  env_->SetLongArrayRegion(array, 0, ToArraySize(values.size()), values.data());
  return array;
}

void Java::RaiseCurrentException() const noexcept {
  if (env_->ExceptionCheck() != JNI_FALSE) return;
  try {
    try {
      throw;
    } catch (const Failure& failure) {
      RaiseEngineException(*this, failure.code, failure.what(), failure.document);
    } catch (const std::bad_alloc&) {
      RaiseEngineException(*this, kOnnxImportOutOfMemory, "out of native memory", -1);
    } catch (const std::exception& exception) {
      RaiseEngineException(*this, kOnnxImportInternal, exception.what(), -1);
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the JVM's OutOfMemoryError is pending.
  }
}

}  // namespace oi::vespa
