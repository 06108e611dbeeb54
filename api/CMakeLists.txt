# The one library that is installed. It contains all lower layers, and exports none of their symbols.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(onnx_import SHARED ${sources})
add_library(onnx_import::onnx_import ALIAS onnx_import)
onnx_import_configure(onnx_import)
onnx_import_link_static_runtime(onnx_import)
target_compile_features(onnx_import INTERFACE cxx_std_20)

file(GLOB headers CONFIGURE_DEPENDS include/onnx_import/*.h)
target_sources(onnx_import PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${headers})
target_link_libraries(onnx_import PRIVATE onnx_import_importer onnx_import_config onnx_import_engine
                                          nlohmann_json::nlohmann_json PkgConfig::re2 PkgConfig::xxhash
                                          ${CMAKE_DL_LIBS})
target_link_options(onnx_import PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                        LINKER:--as-needed)
target_compile_definitions(onnx_import PRIVATE ONNX_IMPORT_VERSION="${PROJECT_VERSION}")
set_target_properties(onnx_import PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Before 1.0, each minor version may change the interface.
set_target_properties(onnx_import PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
