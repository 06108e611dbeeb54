# Copies the dependencies of ${library} into the wheel, except those that every Linux has.
file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${library}" RESOLVED_DEPENDENCIES_VAR dependencies
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|dl|gcc_s|m|pthread|rt|stdc[+][+]|z)[.]so.*)$")
foreach(path IN LISTS dependencies)
  cmake_path(GET path FILENAME name)
  file(COPY_FILE "${path}" "${CMAKE_INSTALL_PREFIX}/onnx_import/${name}")
endforeach()
