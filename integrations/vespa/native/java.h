// Converts values and exceptions between C++ and Java.
#pragma once

#include <jni.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace oi::vespa {

// Unwinds to the entry point while a Java exception is pending.
struct PendingJavaException {};

// The JNI environment of one call. Every function throws PendingJavaException if the JVM fails.
class Java {
 public:
  explicit Java(JNIEnv* env) : env_(env) {}

  JNIEnv* operator->() const { return env_; }

  template <typename Value>
  Value Check(Value value) const {
    if (env_->ExceptionCheck() != JNI_FALSE) throw PendingJavaException();
    return value;
  }

  // These use UTF-8. JNI's own functions use a variant, and must not receive arbitrary bytes.
  std::string ToString(jobject string) const;
  jobject NewString(std::string_view text) const;
  std::vector<std::string> ToStrings(jobjectArray strings) const;

  jlongArray NewLongs(std::span<const int64_t> values) const;

  // `signature` is that of a constructor.
  template <typename... Arguments>
  jobject NewObject(const char* class_name, const char* signature, Arguments... arguments) const {
    jclass type = Check(env_->FindClass(class_name));
    jmethodID constructor = Check(env_->GetMethodID(type, "<init>", signature));
    return Check(env_->NewObject(type, constructor, arguments...));
  }

  // Returns an array of `make_element(i)`, and frees the local references of each call.
  template <typename MakeElement>
  jobjectArray NewArray(const char* class_name, size_t size, MakeElement make_element) const {
    jclass type = Check(env_->FindClass(class_name));
    jobjectArray array = Check(env_->NewObjectArray(ToArraySize(size), type, nullptr));
    for (size_t i = 0; i < size; ++i) {
      Check(env_->PushLocalFrame(kLocalReferenceCount));
      env_->SetObjectArrayElement(array, static_cast<jsize>(i), make_element(i));
      env_->PopLocalFrame(nullptr);
    }
    return array;
  }

  // Calls `action` with the address of the elements of a primitive array. Garbage collection may
  // wait meanwhile, so `action` must be short, and must not call JNI.
  template <typename Element, typename Action>
  auto WithElements(jarray array, Action action) const {
    struct Guard {
      ~Guard() { env->ReleasePrimitiveArrayCritical(array, elements, mode); }
      JNIEnv* env;
      jarray array;
      void* elements;
      jint mode;
    };
    void* elements = env_->GetPrimitiveArrayCritical(array, nullptr);
    if (elements == nullptr) throw std::bad_alloc();
    const Guard guard{env_, array, elements, std::is_const_v<Element> ? JNI_ABORT : 0};
    return action(static_cast<Element*>(elements));
  }

  // Throws a Failure if `size` exceeds the maximum length of a Java array.
  static jsize ToArraySize(size_t size);

  // Makes the C++ exception that is being handled the pending Java exception.
  void RaiseCurrentException() const noexcept;

 private:
  static constexpr jint kLocalReferenceCount = 16;

  JNIEnv* env_;
};

// Runs the body of an entry point. After an exception, Java ignores the returned value.
template <typename Action>
auto CatchExceptions(JNIEnv* env, Action action) noexcept {
  const Java java(env);
  try {
    return action(java);
  } catch (...) {
    java.RaiseCurrentException();
    return decltype(action(java))();
  }
}

}  // namespace oi::vespa
