# Builds the dependencies as position-independent static libraries, under the target names of
# cmake/dependencies.cmake. Neither Debian nor conda-forge has such builds of all of them, so
# scripts/build-portable unpacks Debian's source packages: the versions that the tests cover.
enable_language(C)
set(sources ${ONNX_IMPORT_PORTABLE_INPUTS}/sources)

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD OFF)
add_compile_options(-w -ffunction-sections -fdata-sections)

# add_dependency(ALIAS INCLUDE_DIRECTORY [SOURCES...])
function(add_dependency alias include_directory)
  string(REGEX REPLACE ".*::" "portable_" target ${alias})
  if(ARGN)
    add_library(${target} STATIC ${ARGN})
    target_include_directories(${target} PUBLIC ${include_directory})
    target_link_libraries(${target} PRIVATE Threads::Threads)
  else()
    add_library(${target} INTERFACE)
    target_include_directories(${target} INTERFACE ${include_directory})
  endif()
  add_library(${alias} ALIAS ${target})
endfunction()

add_dependency(CLI11::CLI11 ${sources}/cli11/include)
add_dependency(nlohmann_json::nlohmann_json ${sources}/nlohmann-json3/include)
add_dependency(PkgConfig::flatbuffers ${sources}/flatbuffers/include)
add_dependency(pugixml::pugixml ${sources}/pugixml/src ${sources}/pugixml/src/pugixml.cpp)
add_dependency(hwy::hwy ${sources}/highway ${sources}/highway/hwy/targets.cc)
add_dependency(PkgConfig::xxhash ${sources}/xxhash ${sources}/xxhash/xxhash.c)

# LZ4 has an old copy of xxHash, whose header and symbols must not hide those of the one above.
file(GLOB lz4_sources ${sources}/lz4/lib/*.c)
file(COPY ${sources}/lz4/lib/ DESTINATION lz4 FILES_MATCHING PATTERN lz4*.h)
add_dependency(PkgConfig::lz4 ${CMAKE_CURRENT_BINARY_DIR}/lz4 ${lz4_sources})
target_compile_definitions(portable_lz4 PRIVATE XXH_NAMESPACE=LZ4_)

file(GLOB re2_sources ${sources}/re2/re2/*.cc)
add_dependency(PkgConfig::re2 ${sources}/re2 ${re2_sources} ${sources}/re2/util/rune.cc
               ${sources}/re2/util/strutil.cc)

set(ABSL_PROPAGATE_CXX_STD ON)
add_subdirectory(${sources}/abseil abseil)

foreach(feature BUILD_PROTOC_BINARIES BUILD_TESTS INSTALL WITH_ZLIB)
  set(protobuf_${feature} OFF CACHE BOOL "")
endforeach()
add_subdirectory(${sources}/protobuf protobuf)

find_program(PROTOC protoc REQUIRED)
add_custom_command(
  OUTPUT onnx/onnx-ml.pb.cc onnx/onnx-ml.pb.h
  COMMAND ${PROTOC} --proto_path=${sources}/onnx --cpp_out=. onnx/onnx-ml.proto
  DEPENDS ${sources}/onnx/onnx/onnx-ml.proto)
add_dependency(ONNX::onnx_proto ${sources}/onnx ${CMAKE_CURRENT_BINARY_DIR}/onnx/onnx-ml.pb.cc)
target_include_directories(portable_onnx_proto PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(portable_onnx_proto PUBLIC ONNX_ML=1)
target_link_libraries(portable_onnx_proto PUBLIC protobuf::libprotobuf-lite)
