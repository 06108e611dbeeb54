# `cmake --install`, the package that find_package(onnx_import) reads, and the .deb of `cpack`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH library_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(onnx-import PROPERTIES INSTALL_RPATH $ORIGIN/${library_from_command})
set_target_properties(onnx_import PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS onnx-import)
install(TARGETS onnx_import EXPORT onnx_import FILE_SET HEADERS)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/onnx-import RENAME copyright)
install(FILES ${PROJECT_SOURCE_DIR}/build/vespa-dist/onnx-import.jar OPTIONAL
        DESTINATION ${CMAKE_INSTALL_DATADIR}/onnx-import)

# The library has no public dependencies, so its exported target is the complete package.
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/onnx_import)
install(EXPORT onnx_import NAMESPACE onnx_import:: FILE onnx_import-config.cmake
        DESTINATION ${package_directory})
write_basic_package_version_file(onnx_import-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/onnx_import-config-version.cmake DESTINATION ${package_directory})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_NAME onnx-import)
  set(CPACK_PACKAGE_CONTACT "The onnx-import authors")
  set(CPACK_PACKAGE_DESCRIPTION "The onnx-import command, and the C++ library with its headers.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  include(CPack)
endif()
