file(GLOB sources CONFIGURE_DEPENDS compare/*.cc)
add_executable(onnx_import_compare EXCLUDE_FROM_ALL ${sources})
onnx_import_configure(onnx_import_compare)
target_include_directories(onnx_import_compare PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(onnx_import_compare SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
target_link_libraries(onnx_import_compare PRIVATE onnx_import ${ONNXRUNTIME_LIBRARY} hwy::hwy
                                                  nlohmann_json::nlohmann_json Threads::Threads)
set_target_properties(onnx_import_compare PROPERTIES OUTPUT_NAME compare)
