# The tests' fixtures, as `_core.testing`. They join the extension's link, since a module of their
# own would get a second copy of the runtime's devices and thread-locals.
set(fixture_kernels
  "${PROJECT_SOURCE_DIR}/sycl_src/testing/fixtures.cpp"
  "${PROJECT_SOURCE_DIR}/sycl_src/testing/peak_rate.cpp")
add_library(pyneedle_fixtures OBJECT ${fixture_kernels})
target_link_libraries(pyneedle_fixtures PRIVATE pyneedle_runtime pyneedle_sycl pyneedle_warnings)
target_link_libraries(_core PRIVATE pyneedle_fixtures)
target_sources(_core PRIVATE sycl_src/testing/bindings.cpp)
# On this source alone, so that every other object is the one that is shipped.
set_source_files_properties(sycl_src/bindings/module.cpp PROPERTIES
  COMPILE_DEFINITIONS PYNEEDLE_FIXTURES)
if(nvidia_architecture)
  add_nvidia_code(pyneedle_fixtures_nvidia ${fixture_kernels})
  target_link_libraries(_core PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,pyneedle_fixtures_nvidia>")
endif()

# A libcuda.so.1 for `make test-nvidia`, which builds it.
if(TARGET ur_adapter_cuda)
  file(GLOB mock_sources CONFIGURE_DEPENDS tests/nvidia/mock_cuda/*.cpp)
  add_library(mock_cuda SHARED EXCLUDE_FROM_ALL ${mock_sources})
  set_target_properties(mock_cuda PROPERTIES
    OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY mock_cuda)
  target_include_directories(mock_cuda SYSTEM PRIVATE "${cuda_toolkit}/include")
  # It rounds as each PTX instruction says, so the compiler must not fuse them.
  target_compile_options(mock_cuda PRIVATE -O2 -ffp-contract=off)
  target_link_libraries(mock_cuda PRIVATE pyneedle_warnings)
endif()
