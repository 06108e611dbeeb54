#include "real_library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace onnx_import::ort {
namespace {

constexpr const char* kPathVariable = "ONNX_IMPORT_ORT_LIBRARY";
constexpr const char* kVespaLibraryPath = "/opt/vespa-deps/lib64/libonnxruntime.so.1";

// The first version that has every function that this library replaces.
constexpr uint32_t kMinApiVersion = 18;
constexpr int kShapeReferenceVersion = 24;

// Returns the bytes from `address` to the end of the loaded segment that contains it.
std::span<const std::byte> GetRestOfSegment(const void* address) {
  std::span<const std::byte> rest(static_cast<const std::byte*>(address), 0);
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* context) {
        auto& result = *static_cast<std::span<const std::byte>*>(context);
        const uintptr_t offset = reinterpret_cast<uintptr_t>(result.data()) - library->dlpi_addr;
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
          result = {result.data(), segment.p_vaddr + segment.p_memsz - offset};
          return 1;
        }
        return 0;
      },
      &rest);
  return rest;
}

RealLibrary LoadRealLibrary() {
  const char* variable = std::getenv(kPathVariable);
  const std::string path = variable != nullptr ? variable : kVespaLibraryPath;
  const auto fail = [&](const std::string& cause) {
    LogLine("cannot forward to " + path + ": " + cause + "; set " + kPathVariable +
            " to the path of ONNX Runtime's library");
    return RealLibrary();
  };
  RealLibrary library{.handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)};
  if (library.handle == nullptr) return fail(dlerror());
  void* get_api_base = dlsym(library.handle, "OrtGetApiBase");
  if (get_api_base == nullptr) return fail("it does not export OrtGetApiBase");
  Dl_info own{};
  Dl_info other{};
  dladdr(kPathVariable, &own);
  dladdr(get_api_base, &other);
  if (own.dli_fbase == other.dli_fbase) return fail("it is the drop-in library itself");

  library.base = reinterpret_cast<decltype(&OrtGetApiBase)>(get_api_base)();
  library.api = library.base->GetApi(kMinApiVersion);
  if (library.api == nullptr) return fail("it is older than release 1.18");
  // Asking GetApi for a version that the library lacks would print an error.
  const std::string_view release = library.base->GetVersionString();
  library.has_shape_references =
      !release.starts_with("1.") || std::strtol(&release[2], nullptr, 10) >= kShapeReferenceVersion;
  library.table_bytes = GetRestOfSegment(library.api);
  return library;
}

}  // namespace

const RealLibrary& GetRealLibrary() {
  static const RealLibrary library = LoadRealLibrary();
  return library;
}

void LogLine(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char c) { return c < 0x20 || c == 0x7f; }, ' ');
  std::fprintf(stderr, "onnx-import: %s\n", line.c_str());
}

}  // namespace onnx_import::ort
