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
