#include "memory/host_memory.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace pyneedle {
namespace {

namespace fs = std::filesystem;

/// Lowers `bytes` to the limit of `group` and of each of its ancestors.
void apply_limits(std::size_t& bytes, const fs::path& mount, const fs::path& group,
                  const char* file) {
  for (fs::path level = group.relative_path();; level = level.parent_path()) {
    std::size_t limit = 0;
    // No limit is spelt "max", which does not parse.
    if (std::ifstream(mount / level / file) >> limit) bytes = std::min(bytes, limit);
    if (level.empty()) return;
  }
}

}  // namespace

std::size_t usable_host_memory(const fs::path& root) {
  auto bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty()) {
      apply_limits(bytes, root / "sys/fs/cgroup", group, "memory.max");
    } else if (controllers.find("memory") != std::string::npos) {
      apply_limits(bytes, root / "sys/fs/cgroup" / controllers, group, "memory.limit_in_bytes");
    }
  }
  return bytes;
}

}  // namespace pyneedle
