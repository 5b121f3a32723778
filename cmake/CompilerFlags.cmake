# Every compiler flag. pyneedle_sycl is for sources that include SYCL.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "IntelLLVM")
  message(FATAL_ERROR "pyneedle builds with Intel's DPC++ (icpx), not ${CMAKE_CXX_COMPILER}.")
endif()
if(NOT CMAKE_CXX_COMPILER_VERSION MATCHES "^2025\\.3")
  message(WARNING "pyneedle's runtime dependencies are for DPC++ 2025.3. A build with "
                  "${CMAKE_CXX_COMPILER_VERSION} needs that release's libraries on LD_LIBRARY_PATH.")
endif()

# icpx defaults to fast-math, which folds isnan to false and flushes subnormals for the whole
# process. Exact division and square roots must be asked for at link time too.
set(exact_math -fp-model=precise -ffp-contract=fast -no-ftz -Wno-overriding-option)
set(exact_device_math -foffload-fp32-prec-div -foffload-fp32-prec-sqrt)
add_compile_options(${exact_math} -no-intel-lib)

add_library(pyneedle_sycl INTERFACE)
target_compile_options(pyneedle_sycl INTERFACE
  -fsycl -fno-sycl-id-queries-fit-in-int -fno-sycl-instrument-device-code ${exact_device_math})

# One image for each kernel, so that a process compiles only the kernels that it launches.
set(PYNEEDLE_SYCL_LINK_FLAGS
  -fsycl -fsycl-device-code-split=per_kernel -fno-sycl-instrument-device-code
  ${exact_math} ${exact_device_math} -no-intel-lib -Wno-unused-command-line-argument)

add_library(pyneedle_warnings INTERFACE)
target_compile_options(pyneedle_warnings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-missing-designated-field-initializers
  -Wno-psabi)
