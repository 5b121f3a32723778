# Finds Python, and headers for it that the compiler can use.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/python_headers.py"
  OUTPUT_VARIABLE Python_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "pyneedle needs Python's headers; the reason that it has none is above.")
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# Debian's pyconfig.h includes this one, which the sysroot hides. It is copied, since all of
# /usr/include would bring the system's glibc back.
cmake_path(GET Python_INCLUDE_DIR FILENAME python_name)
set(multiarch "x86_64-linux-gnu/${python_name}")
if(downloaded_toolchain_flags AND EXISTS "${Python_INCLUDE_DIR}/../${multiarch}/pyconfig.h")
  configure_file("${Python_INCLUDE_DIR}/../${multiarch}/pyconfig.h"
    "python/${multiarch}/pyconfig.h" COPYONLY)
  list(APPEND Python_INCLUDE_DIRS "${PROJECT_BINARY_DIR}/python")
endif()
