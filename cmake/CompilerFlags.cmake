# Every compiler flag. Each compiler's branch sets:
#   host_flags          for every source
#   sycl_flags          for sources that include SYCL
#   sycl_link_flags     for the extension
#   nvidia_flags        for the pass that makes NVIDIA code, if the compiler has one
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__ADAPTIVECPP__ "" compiler_is_adaptivecpp)

# Both DPC++s. A kernel that takes its closure whole can index the arrays in it without a copy.
set(dpcpp_flags -fsycl -fno-sycl-id-queries-fit-in-int -fno-sycl-decompose-functor)
# Exact division and square roots must be asked for at link time too.
set(dpcpp_shared_flags
  -fno-sycl-instrument-device-code -foffload-fp32-prec-div -foffload-fp32-prec-sqrt)
# One image for each kernel, so that a process compiles only the kernels that it launches.
set(dpcpp_link_flags -fsycl -fsycl-device-code-split=per_kernel -Wno-unused-command-line-argument)
# One image for each source, and no second copy of each kernel for launches with an offset.
set(dpcpp_nvidia_flags
  -fsycl-targets=nvptx64-nvidia-cuda -fsycl-link -fsycl-device-code-split=off
  -mllvm -enable-global-offset=false -Xcuda-ptxas -v
  -Wno-unknown-cuda-version -Wno-unused-command-line-argument -Wno-c++23-lambda-attributes)

if(compiler_is_adaptivecpp)
  # ACPP_TARGETS chooses its back ends, NVIDIA's among them.
  set(host_flags -ffp-contract=fast -Wno-unknown-warning-option)
  set(sycl_flags "-include${PROJECT_SOURCE_DIR}/sycl_src/base/adaptivecpp.hpp")
elseif(CMAKE_CXX_COMPILER_ID MATCHES "^(IntelLLVM|Clang)$")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "IntelLLVM")
    set(release "$ENV{PYNEEDLE_DPCPP}")
    if(NOT release)
      set(release 2025.3)
    endif()
    if(NOT CMAKE_CXX_COMPILER_VERSION MATCHES "^${release}\\.")
      message(WARNING "pyneedle's runtime dependencies are for DPC++ ${release}. A build with "
              "${CMAKE_CXX_COMPILER_VERSION} needs that release's libraries on LD_LIBRARY_PATH.")
    endif()
    if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 2025)
      list(REMOVE_ITEM dpcpp_flags -fno-sycl-decompose-functor)
      list(FILTER dpcpp_shared_flags EXCLUDE REGEX "^-foffload-fp32")
      list(APPEND dpcpp_link_flags "SHELL:-Xs -cl-fp32-correctly-rounded-divide-sqrt")
      set(dpcpp_nvidia_flags "")
    endif()
    # icpx defaults to fast-math, which folds isnan to false and flushes subnormals for the whole
    # process.
    set(host_flags
      -fp-model=precise -ffp-contract=fast -no-ftz -Wno-overriding-option -no-intel-lib)
  else()
    set(host_flags -ffp-contract=fast)
  endif()
  set(sycl_flags ${dpcpp_flags} ${dpcpp_shared_flags})
  set(sycl_link_flags ${dpcpp_link_flags} ${dpcpp_shared_flags} ${host_flags})
  set(nvidia_flags ${dpcpp_nvidia_flags})
else()
  message(FATAL_ERROR "pyneedle builds with Intel's icpx, open-source DPC++ or AdaptiveCpp, "
                      "not ${CMAKE_CXX_COMPILER}.")
endif()

add_compile_options(${host_flags})
add_link_options(${host_flags} -Wno-unused-command-line-argument)  # plain C++ targets too
if(downloaded_toolchain_flags)
  add_link_options(-pthread)  # a library of its own in glibc 2.28
  include("${CMAKE_CURRENT_LIST_DIR}/OldLibstdcxx.cmake")
endif()

add_library(pyneedle_sycl INTERFACE)
target_compile_options(pyneedle_sycl INTERFACE ${sycl_flags})

add_library(pyneedle_warnings INTERFACE)
target_compile_options(pyneedle_warnings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-missing-designated-field-initializers
  -Wno-psabi)
