find_package(Threads REQUIRED)
if(ONNX_IMPORT_PORTABLE)
  add_subdirectory(cmake/portable EXCLUDE_FROM_ALL SYSTEM)
  return()
endif()

find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(CLI11 REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(pugixml REQUIRED)

# Newer protobuf declares its Abseil dependencies only in its own package file; Debian 12's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(ONNX REQUIRED)
if(NOT TARGET ONNX::onnx_proto)  # Debian 12 has it without the namespace.
  add_library(ONNX::onnx_proto ALIAS onnx_proto)
endif()

pkg_check_modules(flatbuffers REQUIRED IMPORTED_TARGET flatbuffers)
pkg_check_modules(lz4 REQUIRED IMPORTED_TARGET liblz4)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
