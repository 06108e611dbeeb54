file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(onnx-import ${sources})
onnx_import_configure(onnx-import)
onnx_import_link_static_runtime(onnx-import)
target_link_libraries(onnx-import PRIVATE onnx_import::onnx_import CLI11::CLI11
                                          nlohmann_json::nlohmann_json Threads::Threads)
set_target_properties(onnx-import PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# These run once for each command, and their parsers take long to optimise.
set_source_files_properties(arguments.cc test_case.cc PROPERTIES COMPILE_OPTIONS -O0)
