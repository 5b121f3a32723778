#include "interop/openmp.hpp"

#include <dlfcn.h>

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

namespace pyneedle::interop {
namespace {

/// What GCC compiles `#pragma omp parallel` to. Intel's and LLVM's runtimes export it too.
using Parallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

struct Region {
  const std::function<void()>& work;
  std::thread::id caller = std::this_thread::get_id();
  std::exception_ptr failure;
  std::mutex mutex;
  std::condition_variable ended;
  bool has_ended = false;
};

void work_or_sleep(void* data) {
  Region& region = *static_cast<Region*>(data);
  if (std::this_thread::get_id() != region.caller) {
    std::unique_lock lock(region.mutex);
    region.ended.wait(lock, [&] { return region.has_ended; });
    return;
  }
  try {
    region.work();
  } catch (...) {
    region.failure = std::current_exception();  // none may leave a parallel region
  }
  const std::scoped_lock lock(region.mutex);
  region.has_ended = true;
  region.ended.notify_all();
}

}  // namespace

void with_openmp_asleep(int threads, const std::function<void()>& work) {
  static const auto parallel = reinterpret_cast<Parallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  if (parallel == nullptr || threads < 2) return work();
  Region region{work};
  parallel(work_or_sleep, &region, threads, 0);
  if (region.failure) std::rethrow_exception(region.failure);
}

}  // namespace pyneedle::interop
