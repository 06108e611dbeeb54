find_package(GTest REQUIRED)

# Tests spend their time in the product, so their own code is not optimised.
add_compile_options(-O0)

# Optional models and cases beside the checkout. The path is relative to where tests run.
add_compile_definitions(ONNX_IMPORT_SHARED_DIR="../shared")

# onnx_import_test(DIRECTORY libraries...): one program from every source file under test/DIRECTORY.
function(onnx_import_test directory)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${directory}/*.cc)
  add_executable(${directory}_test ${sources})
  onnx_import_configure(${directory}_test)
  target_link_libraries(${directory}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${directory} COMMAND ${directory}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${directory} PROPERTIES ENVIRONMENT ONNX_IMPORT_VERIFY_IR=1)
endfunction()

add_library(random_program STATIC support/random_program.cc support/random_module.cc)
onnx_import_configure(random_program)
target_link_libraries(random_program PUBLIC onnx_import_expression)

onnx_import_test(base onnx_import_base nlohmann_json::nlohmann_json)
onnx_import_test(tensor onnx_import_tensor PkgConfig::lz4)

onnx_import_test(expression random_program nlohmann_json::nlohmann_json)

onnx_import_test(operations onnx_import_operations)
onnx_import_test(engine onnx_import_engine onnx_import_config random_program Threads::Threads)
onnx_import_test(config onnx_import_config random_program PkgConfig::re2 nlohmann_json::nlohmann_json)

add_subdirectory(fuzz)
onnx_import_test(api onnx_import::onnx_import onnx_import_tensor Threads::Threads)

add_executable(reranker ${PROJECT_SOURCE_DIR}/examples/embed/reranker.cc)
onnx_import_configure(reranker)
target_link_libraries(reranker PRIVATE onnx_import::onnx_import Threads::Threads)
add_test(NAME reranker COMMAND reranker ${PROJECT_SOURCE_DIR}/examples/ranker.onnx)

if(ONNXRUNTIME_ROOT)
  # Its RUNPATH has a lower priority than the LD_LIBRARY_PATH that selects the drop-in library.
  add_executable(onnxruntime_client EXCLUDE_FROM_ALL integrations/onnxruntime/client.cc)
  onnx_import_configure(onnxruntime_client)
  target_include_directories(onnxruntime_client SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
  target_link_libraries(onnxruntime_client PRIVATE ${ONNXRUNTIME_LIBRARY} Threads::Threads)
  target_link_options(onnxruntime_client PRIVATE LINKER:--enable-new-dtags)
endif()
