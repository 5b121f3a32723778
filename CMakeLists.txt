cmake_minimum_required(VERSION 3.25)

include(cmake/FindSyclCompiler.cmake)
project(pyneedle LANGUAGES CXX)
include(cmake/CompilerFlags.cmake)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The runtime and kernels: everything that works without Python.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS sycl_src/*.cpp)
list(FILTER runtime_sources EXCLUDE REGEX "/sycl_src/bindings/")
add_library(pyneedle_runtime OBJECT ${runtime_sources})
target_include_directories(pyneedle_runtime PUBLIC sycl_src)
target_link_libraries(pyneedle_runtime PRIVATE pyneedle_sycl pyneedle_warnings)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS sycl_src/bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE pyneedle_runtime pyneedle_warnings)
target_link_options(_core PRIVATE ${PYNEEDLE_SYCL_LINK_FLAGS})
install(TARGETS _core LIBRARY DESTINATION pyneedle)
