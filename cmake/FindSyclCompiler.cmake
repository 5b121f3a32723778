# Chooses the C++ compiler. It must run before project().
if(NOT Python_EXECUTABLE AND (PYNEEDLE_NVIDIA OR NOT DEFINED CMAKE_CXX_COMPILER))
  find_program(Python_EXECUTABLE NAMES python3 python REQUIRED)
endif()
if(NOT DEFINED CMAKE_CXX_COMPILER)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/../tools/toolchain.py"
    OUTPUT_VARIABLE sycl_compiler OUTPUT_STRIP_TRAILING_WHITESPACE
    RESULT_VARIABLE toolchain_status)
  if(NOT toolchain_status EQUAL 0)
    message(FATAL_ERROR "pyneedle needs a SYCL compiler; the reason that it has none is above.")
  endif()
  set(CMAKE_CXX_COMPILER "${sycl_compiler}" CACHE FILEPATH "The SYCL compiler")
endif()

# The downloaded compiler comes with GCC 12, binutils and glibc 2.28, but would take the system's.
# These are not cache variables, so that they reach a build folder that exists already.
find_program(compiler_path NAMES "${CMAKE_CXX_COMPILER}" NO_CACHE)
cmake_path(GET compiler_path PARENT_PATH compiler_folder)
cmake_path(GET compiler_folder PARENT_PATH compiler_prefix)
set(conda_triple x86_64-conda-linux-gnu)
if(EXISTS "${compiler_prefix}/.complete" AND EXISTS "${compiler_prefix}/${conda_triple}/sysroot")
  # conda's own .cfg file says the same, but breaks on a path with a space.
  string(JOIN " " downloaded_toolchain_flags "\"--gcc-toolchain=${compiler_prefix}\""
    --gcc-triple=${conda_triple} "\"--sysroot=${compiler_prefix}/${conda_triple}/sysroot\"")
  if(NOT DEFINED CMAKE_CXX_FLAGS)
    set(CMAKE_CXX_FLAGS "$ENV{CXXFLAGS}" CACHE STRING "Flags for every C++ source")
  endif()
  string(PREPEND CMAKE_CXX_FLAGS "${downloaded_toolchain_flags} ")
  set(CMAKE_LINKER "${compiler_folder}/${conda_triple}-ld")
  foreach(tool ar nm objcopy objdump ranlib readelf strip)
    string(TOUPPER ${tool} name)
    set(CMAKE_${name} "${compiler_folder}/${conda_triple}-${tool}")
  endforeach()
endif()
