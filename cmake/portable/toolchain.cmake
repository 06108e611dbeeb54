# conda-forge's GCC, whose sysroot has glibc 2.28. scripts/build-portable installs it.
cmake_path(SET ONNX_IMPORT_PORTABLE_INPUTS NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../build/portable-inputs)
set(tool_prefix ${ONNX_IMPORT_PORTABLE_INPUTS}/toolchain/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${tool_prefix}-gcc)
set(CMAKE_CXX_COMPILER ${tool_prefix}-g++)

foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-s -Wl,--gc-sections")
endforeach()

set(ONNX_IMPORT_PORTABLE ON CACHE BOOL "")
set(ONNXRUNTIME_ROOT ${ONNX_IMPORT_PORTABLE_INPUTS}/onnxruntime CACHE PATH "")
