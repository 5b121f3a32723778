# SYCL's CUDA back end, which no package of Intel's holds. SYCL's loader opens it by this name.
# Open-source DPC++ and AdaptiveCpp have their own.
if(NOT (nvidia_architecture AND CMAKE_CXX_COMPILER_ID STREQUAL "IntelLLVM" AND
        CMAKE_CXX_COMPILER_VERSION MATCHES "^2025\\.3\\."))
  file(REMOVE "${PROJECT_BINARY_DIR}/libur_adapter_cuda.so.0")  # that of an earlier setting
  return()
endif()

file(GLOB adapter_sources CONFIGURE_DEPENDS sycl_src/cuda_adapter/*.cpp)
add_library(ur_adapter_cuda SHARED ${adapter_sources})
set_target_properties(ur_adapter_cuda PROPERTIES SUFFIX .so.0 VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(ur_adapter_cuda PRIVATE sycl_src)
target_include_directories(ur_adapter_cuda SYSTEM PRIVATE
  "${cuda_toolkit}/include" "${compiler_root}include")
target_link_libraries(ur_adapter_cuda PRIVATE pyneedle_warnings ${CMAKE_DL_LIBS})
# The loader closes it at exit, while SYCL's objects still point into it.
target_link_options(ur_adapter_cuda PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
if(PYNEEDLE_PYTHON)
  install(TARGETS ur_adapter_cuda LIBRARY DESTINATION pyneedle)
endif()
