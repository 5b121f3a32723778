#pragma once

#include <cstddef>
#include <filesystem>

namespace pyneedle {

/// The RAM that this process may use: the machine's, or the tightest limit of its cgroups
/// (version 1 or 2). `root` is the folder that holds proc/ and sys/.
std::size_t usable_host_memory(const std::filesystem::path& root = "/");

}  // namespace pyneedle
