#include "driver.hpp"

#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <new>

namespace mock_cuda {
namespace {

pthread_mutex_t driver_mutex = PTHREAD_MUTEX_INITIALIZER;

void lock() { pthread_mutex_lock(&driver_mutex); }
void unlock() { pthread_mutex_unlock(&driver_mutex); }

Driver& the_driver();

void enter_forked_child() {
  if (the_driver().phase == Phase::running) the_driver().phase = Phase::forked;
  unlock();
}

// Never destroyed: other libraries' destructors may call the driver at any point of the exit.
union ImmortalDriver {
  ImmortalDriver() : driver() {
    if (const char* spec = std::getenv("MOCK_CUDA_FAIL")) {
      driver.injected_failures = parse_failures(spec);
    }
    pthread_atfork(lock, unlock, enter_forked_child);
  }
  ~ImmortalDriver() {}

  Driver driver;
};

Driver& the_driver() {
  static ImmortalDriver immortal;
  return immortal.driver;
}

void require_usable(const Driver& driver) {
  if (driver.phase == Phase::exiting) throw Failure{CUDA_ERROR_DEINITIALIZED};
  require(driver.phase != Phase::forked, CUDA_ERROR_NOT_INITIALIZED,
          "the process was forked after cuInit");
  require(driver.phase == Phase::running, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
}

void inject_failure(Driver& driver, const std::string& function) {
  for (InjectedFailure& failure : driver.injected_failures) {
    if (failure.function != function) continue;
    if (failure.successes_left == 0) throw Failure{failure.code};
    --failure.successes_left;
  }
}

}  // namespace

uintptr_t fresh_handle() {
  static uintptr_t last = 0xC0DA'0000'0000'0000;  // No address, so it cannot be dereferenced.
  return last += 16;
}

void Driver::initialise() {
  if (phase != Phase::uninitialised) return require_usable(*this);
  settings = read_settings();
  if (settings.cards.empty()) throw Failure{CUDA_ERROR_NO_DEVICE};
  memory.emplace();
  for (const Card& card : settings.cards) {
    Context& context = contexts.emplace_back(Context{card, static_cast<int>(contexts.size())});
    context.null_stream = Stream::create(context, true);
  }
  phase = Phase::running;
  // Like the real driver, it shuts down before the statics that are older than cuInit.
  std::atexit([] { LockedDriver()->phase = Phase::exiting; });
}

Context& Driver::context_of(CUdevice device) {
  require(device >= 0 && device < static_cast<int>(contexts.size()), CUDA_ERROR_INVALID_DEVICE,
          "there is no device %d", device);
  return *std::next(contexts.begin(), device);
}

Context& Driver::context_of(CUcontext handle) {
  for (Context& context : contexts) {
    if (handle_of(context) == handle) return context;
  }
  throw Violation{CUDA_ERROR_INVALID_CONTEXT,
                  format("%p is no context", static_cast<void*>(handle))};
}

Context& Driver::current() {
  const CUcontext handle = context_stack().top();
  require(handle != nullptr, CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
  Context& context = context_of(handle);
  require(context.retains > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was released");
  context.report_fault();
  return context;
}

Stream& Driver::stream(CUstream handle) {
  const Context& context = current();
  require(handle != CU_STREAM_PER_THREAD, CUDA_ERROR_NOT_SUPPORTED,
          "the mock has no per-thread streams");
  return handle == nullptr || handle == CU_STREAM_LEGACY ? *context.null_stream : streams[handle];
}

void Driver::finish_all_work() {
  for (Context& context : contexts) context.finish();
}

void Driver::reset(Context& context) {
  finish_all_work();
  functions.destroy_all_of(context);
  reclaimed += modules.destroy_all_of(context) + events.destroy_all_of(context) +
               streams.destroy_all_of(context);
  for (auto next = memory->allocations().begin(); next != memory->allocations().end();) {
    const Allocation& allocation = (next++)->second;
    if (allocation.device != context.device) continue;
    memory->free(allocation);
    ++reclaimed;
  }
}

ContextStack& context_stack() {
  thread_local ContextStack stack{};
  return stack;
}

LockedDriver::LockedDriver() {
  the_driver();  // Its fork handlers must be in place before the lock is first held.
  lock();
}

LockedDriver::~LockedDriver() { unlock(); }

Driver& LockedDriver::operator*() const { return the_driver(); }

CUresult serve(const char* symbol, Needs needs, void (*run)(const void*, Driver&),
               const void* body) {
  const std::string function(symbol, std::strcspn(symbol, "_"));  // Without its version.
  const LockedDriver driver;
  ++driver->calls[function];
  try {
    if (needs == Needs::initialisation) require_usable(*driver);
    inject_failure(*driver, function);
    run(body, *driver);
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return failure.code;
  } catch (const Violation& violation) {
    driver->violations.push_back(function + ": " + violation.rule);
    return violation.code;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

}  // namespace mock_cuda
