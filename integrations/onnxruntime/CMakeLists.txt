# The drop-in libonnxruntime.so.1. It needs only ONNX Runtime's headers, and opens its library at
# run time.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
onnx_import_add_plugin(onnx_import_onnxruntime exports.map ${sources})
target_include_directories(onnx_import_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
target_link_libraries(onnx_import_onnxruntime PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(onnx_import_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime SOVERSION 1)
