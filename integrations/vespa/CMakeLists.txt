# The JNI library, placed where pom.xml picks it up as a resource of the bundle.
find_package(JNI QUIET OPTIONAL_COMPONENTS JVM)
if(NOT JNI_FOUND)
  message(STATUS "No JDK was found, so the Vespa bundle's JNI library is not built; set JAVA_HOME")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
onnx_import_add_plugin(onnx_import_jni native/exports.map ${sources})
target_link_libraries(onnx_import_jni PRIVATE JNI::JNI)

# The directory is named after Java's `os.name` and `os.arch`.
string(REPLACE x86_64 amd64 architecture ${CMAKE_SYSTEM_PROCESSOR})
set_target_properties(onnx_import_jni PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                      ${CMAKE_CURRENT_BINARY_DIR}/resources/native/Linux-${architecture})
if(ONNX_IMPORT_PORTABLE)
  configure_file(${ONNX_IMPORT_PORTABLE_INPUTS}/THIRD_PARTY_NOTICES resources/META-INF/THIRD_PARTY_NOTICES COPYONLY)
endif()
configure_file(${PROJECT_SOURCE_DIR}/LICENSE resources/META-INF/LICENSE COPYONLY)
