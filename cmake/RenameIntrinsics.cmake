# Sets pyneedle_rename_flags, with which a device link finds llvm-spirv.in before the compiler's own
# translator. The installed package includes this file too, since a program's link makes the SPIR-V.
set(pyneedle_rename_flags "")
block(PROPAGATE pyneedle_rename_flags)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "IntelLLVM")
    execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-prog-name=llvm-spirv
      OUTPUT_VARIABLE spirv_translator OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/pyneedle_tools")
    configure_file("${CMAKE_CURRENT_LIST_DIR}/llvm-spirv.in" "${folder}/llvm-spirv" @ONLY
      FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
    set(pyneedle_rename_flags "-B${folder}")
  endif()
endblock()
