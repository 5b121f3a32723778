# The runtime as a CMake package: `cmake --install BUILD --component cpp`. Wheels leave it out.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/pyneedle")
set(component COMPONENT cpp EXCLUDE_FROM_ALL)

# Static, so that the program's own kernels and ours go through one device link.
add_library(runtime STATIC $<TARGET_OBJECTS:pyneedle_runtime>)
set_target_properties(runtime PROPERTIES OUTPUT_NAME pyneedle LINKER_LANGUAGE CXX)
target_compile_features(runtime INTERFACE cxx_std_20)
target_compile_options(runtime INTERFACE ${host_flags} ${sycl_flags} -Wno-psabi)
target_link_options(runtime INTERFACE ${sycl_link_flags}
  "$<BUILD_INTERFACE:${pyneedle_rename_flags}>")
if(SKBUILD)
  set_target_properties(runtime PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
if(TARGET pyneedle_nvidia)
  # The program's own kernels get NVIDIA code too.
  set(both_targets -fsycl-targets=spir64,nvptx64-nvidia-cuda -Wno-unknown-cuda-version
    ${nvidia_target_flags})
  # With the flag that this one undoes, the two targets disagree about a kernel's arguments.
  target_compile_options(runtime INTERFACE ${both_targets} -fsycl-decompose-functor)
  target_link_options(runtime INTERFACE ${both_targets})
  target_link_libraries(runtime INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,pyneedle::pyneedle_nvidia>")
  add_library(pyneedle::pyneedle_nvidia ALIAS pyneedle_nvidia)
  install(TARGETS pyneedle_nvidia EXPORT pyneedle ARCHIVE ${component})
endif()
if(TARGET ur_adapter_cuda)
  install(TARGETS ur_adapter_cuda LIBRARY ${component})
endif()
install(TARGETS runtime EXPORT pyneedle ARCHIVE ${component}
  INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT pyneedle NAMESPACE pyneedle:: FILE targets.cmake DESTINATION "${package_folder}"
  ${component})

# Installed headers include each other as "pyneedle/...", so that no folder of the user's hides one.
install(CODE "set(sources [[${PROJECT_SOURCE_DIR}/sycl_src]])" ${component})
install(CODE "set(target \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_INCLUDEDIR}/pyneedle\")"
  ${component})
install(CODE [[
  file(GLOB_RECURSE headers RELATIVE "${sources}" "${sources}/*.hpp")
  list(FILTER headers EXCLUDE REGEX "^(bindings|cuda_adapter|testing)/")
  foreach(header IN LISTS headers)
    file(READ "${sources}/${header}" text)
    string(REPLACE "#include \"" "#include \"pyneedle/" text "${text}")
    file(WRITE "${target}/${header}" "${text}")
  endforeach()
]] ${component})

configure_file(cmake/pyneedleConfig.cmake.in pyneedleConfig.cmake @ONLY)
configure_file(cmake/toolchain.cmake.in toolchain.cmake @ONLY)
write_basic_package_version_file(pyneedleConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/pyneedleConfig.cmake" "${PROJECT_BINARY_DIR}/toolchain.cmake"
  "${PROJECT_BINARY_DIR}/pyneedleConfigVersion.cmake" cmake/RenameIntrinsics.cmake
  cmake/llvm-spirv.in DESTINATION "${package_folder}" ${component})
