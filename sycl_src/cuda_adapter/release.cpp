#include "cuda_adapter/release.hpp"

#include <dlfcn.h>
#include <elf.h>

#include <fstream>
#include <string_view>

namespace pyneedle::cuda {
namespace {

template <typename T>
T read_at(std::ifstream& file, std::size_t offset) {
  T value{};
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// Where compilers sign an ELF file. The section is not loaded with the library.
std::string comment_section(const char* path) {
  std::ifstream file(path, std::ios::binary);
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  const auto section = [&](std::size_t index) {
    return read_at<Elf64_Shdr>(file, header.e_shoff + (index * sizeof(Elf64_Shdr)));
  };
  const Elf64_Off names = section(header.e_shstrndx).sh_offset;
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr each = section(index);
    std::string name;
    std::getline(file.seekg(static_cast<std::streamoff>(names + each.sh_name)), name, '\0');
    if (name != ".comment") continue;
    std::string text(each.sh_size, '\0');
    file.seekg(static_cast<std::streamoff>(each.sh_offset)).read(text.data(), std::ssize(text));
    return text;
  }
  return "";
}

}  // namespace

std::string release_of_library_at(const void* code) {
  constexpr std::string_view kSignature = "oneAPI DPC++/C++ Compiler ";
  Dl_info library{};
  if (dladdr(code, &library) == 0) return "";
  const std::string comment = comment_section(library.dli_fname);
  const std::size_t found = comment.find(kSignature);
  if (found == std::string::npos) return "";
  const std::string version = comment.substr(found + kSignature.size());
  return version.substr(0, version.find('.', version.find('.') + 1));
}

}  // namespace pyneedle::cuda
