# Applies the compiler settings of the project's own code to `target`.
function(onnx_import_configure target)
  target_compile_features(${target} PRIVATE cxx_std_23)
  # Only a kernel that requests a fused multiply-add gets one, so rounding is the same on every CPU.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           -Wno-sign-compare -ffp-contract=off)
  # Debian 12's Abseil includes <ciso646>, which has a #warning.
  target_compile_options(${target} PRIVATE -Wno-cpp)
  # GCC reports the copy of an empty absl::InlinedVector as a read of its unused capacity.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  # In a unity build, GCC treats every source file as a header that others may include.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  set_target_properties(
    ${target}
    PROPERTIES CXX_EXTENSIONS OFF
               CXX_SCAN_FOR_MODULES OFF
               CXX_VISIBILITY_PRESET hidden
               POSITION_INDEPENDENT_CODE ON
               UNITY_BUILD_MODE GROUP
               UNITY_BUILD_RELOCATABLE ON
               VISIBILITY_INLINES_HIDDEN ON)

  # One unity group for each directory. Highway includes a kernel file once for each instruction
  # set, so such a file is compiled alone.
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH directory)
    cmake_path(GET directory FILENAME group)
    file(STRINGS ${source} highway_include REGEX "^#define HWY_TARGET_INCLUDE" LIMIT_COUNT 1)
    if(NOT highway_include)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# Takes libgcc's arithmetic routines from its archive, since an older libgcc_s lacks the bfloat16
# conversion that std::format references. The archive must follow all others on the link line. It
# has no unwinder, so the process keeps the single one in libgcc_s.
if(ONNX_IMPORT_STATIC_RUNTIME)
  string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -lgcc")
endif()

# Links a private copy of libstdc++ into a shipped binary, since that of the target system may be
# older than the compiler's.
function(onnx_import_link_static_runtime target)
  if(ONNX_IMPORT_STATIC_RUNTIME)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,libstdc++.a)
  endif()
endfunction()

# onnx_import_add_plugin(TARGET EXPORTS_MAP SOURCES...)
# Adds a shared library that another program loads, with the version script EXPORTS_MAP. In a
# portable build it contains the engine and its dependencies; otherwise it links to libonnx_import.
function(onnx_import_add_plugin target exports_map)
  cmake_path(ABSOLUTE_PATH exports_map)
  add_library(${target} SHARED ${ARGN})
  onnx_import_configure(${target})
  onnx_import_link_static_runtime(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports_map})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${exports_map})
  if(ONNX_IMPORT_PORTABLE)
    get_target_property(layers onnx_import LINK_LIBRARIES)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/api/include)
    target_link_libraries(${target} PRIVATE $<TARGET_OBJECTS:onnx_import> ${layers})
    add_dependencies(${target} onnx_import)
    target_link_options(${target} PRIVATE -static-libgcc LINKER:--no-undefined)
  else()
    target_link_libraries(${target} PRIVATE onnx_import::onnx_import)
  endif()
endfunction()

# onnx_import_layer(NAME [PUBLIC libraries...] [PRIVATE libraries...])
# Builds the current directory as the library onnx_import_NAME. A layer links only lower layers.
function(onnx_import_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(onnx_import_${name} STATIC ${sources})
  onnx_import_configure(onnx_import_${name})
  target_include_directories(onnx_import_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(onnx_import_${name} ${ARGN})
endfunction()
