# NVIDIA code is a pass of its own over the kernel sources, linked in beside the ordinary objects.
# So the option rebuilds nothing else, and a changed source is the only one that ptxas sees again.
set(PYNEEDLE_NVIDIA "$ENV{PYNEEDLE_NVIDIA}" CACHE STRING
  "NVIDIA code: auto for this machine's card, 0 for none, 1 for sm_80, or an architecture (sm_90)")

set(nvidia_architecture "")
if(PYNEEDLE_NVIDIA MATCHES "^(auto)?$")
  if(nvidia_flags)
    # A driver that crashes or hangs here costs the build its NVIDIA code, and no more.
    execute_process(
      COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/nvidia_card.py"
      OUTPUT_VARIABLE nvidia_architecture OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
      message(WARNING "Asking NVIDIA's driver for its cards failed (${status}), so the build has no "
                      "NVIDIA code. PYNEEDLE_NVIDIA=1 adds it all the same.")
    endif()
  endif()
elseif(PYNEEDLE_NVIDIA MATCHES "^(1|ON|on)$")
  set(nvidia_architecture sm_80)
elseif(PYNEEDLE_NVIDIA MATCHES "^sm_[1-9][0-9][0-9]?$")
  set(nvidia_architecture ${PYNEEDLE_NVIDIA})
elseif(PYNEEDLE_NVIDIA)
  message(FATAL_ERROR "PYNEEDLE_NVIDIA must be auto, 0, 1 or one architecture such as sm_90, "
                      "not \"${PYNEEDLE_NVIDIA}\".")
endif()

if(nvidia_architecture)
  if(NOT nvidia_flags)
    message(FATAL_ERROR "PYNEEDLE_NVIDIA is for DPC++ 2025. With AdaptiveCpp, set ACPP_TARGETS.")
  endif()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/cuda_toolkit.py"
    OUTPUT_VARIABLE cuda_toolkit OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "NVIDIA code needs a CUDA toolkit; the reason that it has none is above.")
  endif()
  set(nvidia_target_flags
    "--cuda-path=${cuda_toolkit}"
    -Xsycl-target-backend=nvptx64-nvidia-cuda --cuda-gpu-arch=${nvidia_architecture})
  file(REAL_PATH "${CMAKE_CXX_COMPILER}" compiler)
  cmake_path(SET compiler_root NORMALIZE "${compiler}/../..")
  # conda-forge's icpx looks for this library in the wrong folder.
  set(libspirv "${compiler_root}lib/clc/remangled-l64-signed_char.libspirv-nvptx64-nvidia-cuda.bc")
  if(EXISTS "${libspirv}")
    list(APPEND nvidia_target_flags "-fsycl-libspirv-path=${libspirv}")
  endif()
endif()

file(REMOVE "${PROJECT_BINARY_DIR}/nvidia/logs.txt")

# Makes the library `target` of these sources. ptxas's reports go to nvidia/**/*.log.
# Link it whole: nothing refers to its images, which register themselves when they are loaded.
function(add_nvidia_code target)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}")
  list(APPEND flags -std=gnu++${CMAKE_CXX_STANDARD} -fPIC -fvisibility=hidden -Wno-psabi
    "-I${PROJECT_SOURCE_DIR}/sycl_src" ${host_flags} ${sycl_flags} ${nvidia_flags}
    ${nvidia_target_flags})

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
