find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_native NB_DOMAIN onnx_import NB_SUPPRESS_WARNINGS ${sources})
onnx_import_configure(_native)
onnx_import_link_static_runtime(_native)
target_link_libraries(_native PRIVATE onnx_import::onnx_import Python::NumPy)

# The package can be imported from this build directory, as the tests do.
set(package ${CMAKE_CURRENT_BINARY_DIR}/onnx_import)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB package_files CONFIGURE_DEPENDS onnx_import/*.py* onnx_import/py.typed)
foreach(path ${package_files} ${PROJECT_BINARY_DIR}/onnx-import)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  # An RPATH, unlike a RUNPATH, also applies to the dependencies of the bundled libraries.
  set_target_properties(_native onnx-import onnx_import PROPERTIES INSTALL_RPATH $ORIGIN)
  target_link_options(onnx_import PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS _native onnx-import onnx_import
          RUNTIME DESTINATION onnx_import COMPONENT python
          LIBRARY DESTINATION onnx_import COMPONENT python NAMELINK_SKIP)
  install(CODE "set(library [[$<TARGET_FILE:onnx_import>]])" COMPONENT python)
  install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/bundle_libraries.cmake COMPONENT python)
  if(ONNX_IMPORT_PORTABLE)
    install(FILES ${ONNX_IMPORT_PORTABLE_INPUTS}/THIRD_PARTY_NOTICES DESTINATION onnx_import
            COMPONENT python)
  endif()
endif()
