cmake_minimum_required(VERSION 3.25)

include(cmake/FindSyclCompiler.cmake)
project(pyneedle VERSION 0.2.0 LANGUAGES CXX)
option(PYNEEDLE_PYTHON "Build the Python extension, and not only the C++ package" ON)
option(PYNEEDLE_FIXTURES "Link the tests' fixtures into the extension; pip turns this off" ON)
include(cmake/CompilerFlags.cmake)
include(cmake/RenameIntrinsics.cmake)
include(cmake/Nvidia.cmake)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The runtime and kernels: everything that works without Python.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS sycl_src/*.cpp)
list(FILTER runtime_sources EXCLUDE REGEX "/sycl_src/(bindings|cuda_adapter|testing)/")
add_library(pyneedle_runtime OBJECT ${runtime_sources})
target_include_directories(pyneedle_runtime PUBLIC sycl_src)
target_link_libraries(pyneedle_runtime PRIVATE pyneedle_sycl pyneedle_warnings)
set_source_files_properties(sycl_src/runtime/device_code.cpp PROPERTIES
  COMPILE_DEFINITIONS "PYNEEDLE_NVIDIA_ARCHITECTURE=\"${nvidia_architecture}\"")
if(nvidia_architecture)
  file(GLOB_RECURSE kernel_sources sycl_src/kernels/*.cpp)
  # No card runs the CPU schedules.
  list(FILTER kernel_sources EXCLUDE REGEX "/kernels/(.*/cpu[a-z_]*|conv/winograd/.*)\\.cpp$")
  add_nvidia_code(pyneedle_nvidia ${kernel_sources}
    "${PROJECT_SOURCE_DIR}/sycl_src/runtime/known_product.cpp")
endif()
include(cmake/CudaAdapter.cmake)
include(cmake/Package.cmake)
if(NOT PYNEEDLE_PYTHON)
  return()
endif()

include(cmake/Python.cmake)
if(NOT nanobind_ROOT)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS sycl_src/bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE pyneedle_runtime pyneedle_warnings)
target_link_options(_core PRIVATE ${sycl_link_flags} ${pyneedle_rename_flags})
if(nvidia_architecture)
  target_link_libraries(_core PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,pyneedle_nvidia>")
endif()
if(PYNEEDLE_FIXTURES)
  include(cmake/Fixtures.cmake)
endif()
install(TARGETS _core LIBRARY DESTINATION pyneedle)
