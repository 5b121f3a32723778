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
