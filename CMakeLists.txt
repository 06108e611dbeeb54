cmake_minimum_required(VERSION 4.4)
project(
  onnx_import
  VERSION 0.2.0
  DESCRIPTION "Compiles ONNX models to Vespa ranking expressions, and scores them"
  LANGUAGES CXX)

option(ONNX_IMPORT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ONNX_IMPORT_INSTALL "Install the library, its headers and the command" ON)
option(ONNX_IMPORT_STATIC_RUNTIME "Link libstdc++ statically into the library, command and module" ON)
option(ONNX_IMPORT_PORTABLE "Build the dependencies from source and link them statically" OFF)
option(ONNX_IMPORT_PYTHON "Build the Python package, which needs nanobind and numpy" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

add_subdirectory(base)
add_subdirectory(tensor)
add_subdirectory(expression)
add_subdirectory(config)
add_subdirectory(engine)
add_subdirectory(operations)
add_subdirectory(importer)
add_subdirectory(api)
add_subdirectory(cli)
add_subdirectory(integrations/vespa)
if(ONNX_IMPORT_PYTHON)
  add_subdirectory(python)
endif()
if(ONNX_IMPORT_INSTALL)
  include(cmake/install.cmake)
endif()

# A release of ONNX Runtime, or a conda environment with it.
if(ONNXRUNTIME_ROOT)
  find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h REQUIRED NO_CACHE NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
            PATHS ${ONNXRUNTIME_ROOT}/include PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED NO_CACHE NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
               PATHS ${ONNXRUNTIME_ROOT}/lib)
  add_subdirectory(integrations/onnxruntime)
  add_subdirectory(bench)
endif()

if(ONNX_IMPORT_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
