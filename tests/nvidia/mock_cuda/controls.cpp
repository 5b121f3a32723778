// What the tests call through ctypes. A returned text lasts until its thread asks for another.
#include <pthread.h>

#include <cstdio>

#include "driver.hpp"
#include "fatbin.hpp"
#include "json.hpp"
#include "ptx_source.hpp"

using namespace mock_cuda;

namespace {

const char* keep(Driver& driver, std::string text) {
  return (driver.answers[pthread_self()] = std::move(text)).c_str();
}

std::string json_counts(const std::map<std::string, size_t>& counts) {
  std::string json = "{";
  for (const auto& [name, count] : counts) {
    json += format("%s%s: %zu", json.size() > 1 ? ", " : "", json_string(name).c_str(), count);
  }
  return json + '}';
}

size_t count_allocations(const Driver& driver, MemoryKind kind) {
  if (!driver.memory) return 0;
  size_t count = 0;
  for (const auto& [address, allocation] : driver.memory->allocations())
    count += allocation.kind == kind;
  return count;
}

std::map<std::string, size_t> live_counts(const Driver& driver) {
  size_t retains = 0;
  for (const Context& context : driver.contexts) retains += context.retains;
  return {{"contexts", retains},
          {"streams", driver.streams.size()},
          {"events", driver.events.size()},
          {"modules", driver.modules.size()},
          {"device", count_allocations(driver, MemoryKind::device)},
          {"host", count_allocations(driver, MemoryKind::host)},
          {"managed", count_allocations(driver, MemoryKind::managed)}};
}

std::string read_file(const char* path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "rbe"), std::fclose);
  require(file != nullptr, CUDA_ERROR_FILE_NOT_FOUND, "it cannot be opened");
  std::string bytes;
  char chunk[1 << 16];
  while (const size_t count = std::fread(chunk, 1, sizeof chunk, file.get()))
    bytes.append(chunk, count);
  return bytes;
}

std::vector<std::string> kernel_names(const char* path) {
  std::map<std::string, size_t> seen;  // A kernel appears once for each architecture.
  std::vector<std::string> names;
  for (Fatbin& fatbin : find_fatbins(read_file(path))) {
    for (std::string& text : fatbin.ptx) {
      const ptx::Source source(std::move(text));
      for (const auto& [name, routine] : source.routines) {
        if (routine.is_kernel && seen[std::string(name)]++ == 0) names.emplace_back(name);
      }
    }
  }
  return names;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Replaces what MOCK_CUDA_FAIL said. An empty spec ends the failures.
void mock_cuda_fail(const char* spec) { LockedDriver()->injected_failures = parse_failures(spec); }

// The next kernel to run, which may have been launched already, faults with this code.
void mock_cuda_fault(int code) { LockedDriver()->injected_fault = static_cast<CUresult>(code); }

// What is alive, how often each function was called, and which rules were broken.
const char* mock_cuda_report() {
  const LockedDriver driver;
  return keep(*driver,
              format(R"({"live": %s, "reclaimed": %zu, "calls": %s, "violations": %s})",
                     json_counts(live_counts(*driver)).c_str(), driver->reclaimed,
                     json_counts(driver->calls).c_str(), json_list(driver->violations).c_str()));
}

// The kernels of all fatbins in a file. Null, with a line on stderr, if it cannot be read.
const char* mock_cuda_entries(const char* path) {
  try {
    std::string json = json_list(kernel_names(path));
    return keep(*LockedDriver(), std::move(json));
  } catch (const Violation& violation) {
    complain(format("%s: %s", path, violation.rule.c_str()));
  } catch (const ptx::Unsupported& error) {
    complain(format("%s: %s", path, error.what.c_str()));
  }
  return nullptr;
}

}  // extern "C"
#pragma GCC visibility pop
