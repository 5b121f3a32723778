# Lets what the downloaded GCC 12 builds load where glibc is 2.28, and so libstdc++ is GCC 8's.
#
# SYCL passes strings and exceptions between libraries, so the process must have one C++ runtime,
# the system's, and -static-libstdc++ will not do. As in Red Hat's toolsets, only what GCC 8 lacks
# is linked in, hidden. If test_packages.py names a symbol, add the member of libstdc++.a that
# defines it, provided that it has no state which other libraries must share.
block(PROPAGATE CMAKE_CXX_STANDARD_LIBRARIES)
  set(members
    condition_variable.o eh_ptr.o fs_path.o functexcept.o memory_resource.o snprintf_lite.o
    *sstream-inst.o)
  string(MD5 digest "${members}")  # another list is another command line, and so another link
  set(folder "${PROJECT_BINARY_DIR}/libstdc++-${digest}")
  set(run WORKING_DIRECTORY "${folder}" COMMAND_ERROR_IS_FATAL ANY)

  file(MAKE_DIRECTORY "${folder}")
  file(GLOB whole "${compiler_prefix}/lib/gcc/${conda_triple}/*/libstdc++.a")
  execute_process(COMMAND "${CMAKE_AR}" x "${whole}" ${run})
  # Of exception_ptr we take the reference count. Catching and rethrowing stay the system's.
  execute_process(COMMAND "${CMAKE_OBJCOPY}" --wildcard
    -L _ZSt17current_exception* -L _ZSt17rethrow_exception* eh_ptr.o ${run})
  list(TRANSFORM members PREPEND "${folder}/")
  file(GLOB objects ${members})
  execute_process(COMMAND "${CMAKE_AR}" rcs libstdc++_nonshared.a ${objects} ${run})

  string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " \"${folder}/libstdc++_nonshared.a\"")
endblock()
add_link_options(LINKER:--exclude-libs,libstdc++_nonshared.a LINKER:--gc-sections)
