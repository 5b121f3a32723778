# NVIDIA code is a pass of its own over the kernel sources, linked in beside the ordinary objects.
# So the option rebuilds nothing else, and a changed source is the only one that ptxas sees again.
set(PYNEEDLE_NVIDIA "" CACHE STRING "Add NVIDIA code: 1 for sm_80, or an architecture (sm_90)")

if(NOT PYNEEDLE_NVIDIA)
  set(nvidia_architecture "")
elseif(PYNEEDLE_NVIDIA MATCHES "^(1|ON|on)$")
  set(nvidia_architecture sm_80)
elseif(PYNEEDLE_NVIDIA MATCHES "^sm_[1-9][0-9][0-9]?$")
  set(nvidia_architecture ${PYNEEDLE_NVIDIA})
else()
  message(FATAL_ERROR "PYNEEDLE_NVIDIA must be 0, 1 or one architecture such as sm_90, "
                      "not \"${PYNEEDLE_NVIDIA}\".")
endif()

file(REMOVE "${PROJECT_BINARY_DIR}/nvidia/logs.txt")

# Makes the library `target` of these sources. ptxas's reports go to nvidia/**/*.log.
# Link it whole: nothing refers to its images, which register themselves when they are loaded.
function(add_nvidia_code target)
  if(NOT nvidia_flags)
    message(FATAL_ERROR "PYNEEDLE_NVIDIA is for DPC++ 2025. With AdaptiveCpp, set ACPP_TARGETS.")
  endif()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/cuda_toolkit.py"
    OUTPUT_VARIABLE toolkit OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "NVIDIA code needs a CUDA toolkit; the reason that it has none is above.")
  endif()

  string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}")
  list(APPEND flags -std=gnu++${CMAKE_CXX_STANDARD} -fPIC -fvisibility=hidden -Wno-psabi
    "-I${PROJECT_SOURCE_DIR}/sycl_src" ${host_flags} ${sycl_flags} ${nvidia_flags}
    "--cuda-path=${toolkit}" -Xsycl-target-backend --cuda-gpu-arch=${nvidia_architecture})
  # conda-forge's icpx looks for this library in the wrong folder.
  cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH bin)
  set(libspirv "${bin}/../lib/clc/remangled-l64-signed_char.libspirv-nvptx64-nvidia-cuda.bc")
  if(EXISTS "${libspirv}")
    list(APPEND flags "-fsycl-libspirv-path=${libspirv}")
  endif()

  foreach(source IN LISTS ARGN)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY "${PROJECT_SOURCE_DIR}/sycl_src"
      OUTPUT_VARIABLE name)
    set(stem "${PROJECT_BINARY_DIR}/nvidia/${name}")
    add_custom_command(
      OUTPUT "${stem}.o" BYPRODUCTS "${stem}.log" DEPENDS "${source}" DEPFILE "${stem}.d"
      COMMAND sh -c [[mkdir -p "${0%/*}" && "$@" 2>"$0" || ! cat "$0"]] "${stem}.log"
        "${CMAKE_CXX_COMPILER}" ${flags} -MD -MF "${stem}.d" "${source}" -o "${stem}.o"
      COMMENT "Building ${nvidia_architecture} code for ${name}" VERBATIM)
    list(APPEND objects "${stem}.o")
    string(APPEND logs "${name}.log\n")
  endforeach()
  file(APPEND "${PROJECT_BINARY_DIR}/nvidia/logs.txt" "${logs}")
  add_library(${target} STATIC ${objects})
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()
