// Stands in for CUDA, whose waits return a kernel's fault. Preloaded, it comes between SYCL and
// Unified Runtime, and fails each wait, once that is over, while `waits_fail` is set.

#include <dlfcn.h>

namespace {

constexpr int kDeviceLost = 20;  // UR_RESULT_ERROR_DEVICE_LOST

template <typename... Arguments>
int wait_and_report(int fails, const char* name, Arguments... arguments) {
  static void* const loader = dlopen("libur_loader.so.0", RTLD_NOW | RTLD_NOLOAD);
  const int result = reinterpret_cast<int (*)(Arguments...)>(dlsym(loader, name))(arguments...);
  return fails != 0 ? kDeviceLost : result;
}

}  // namespace

extern "C" {

int waits_fail = 0;

int urQueueFinish(void* queue) { return wait_and_report(waits_fail, "urQueueFinish", queue); }

int urEventWait(unsigned count, void* events) {
  return wait_and_report(waits_fail, "urEventWait", count, events);
}
}
