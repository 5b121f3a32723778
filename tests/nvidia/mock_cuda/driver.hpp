// A mock of NVIDIA's driver, libcuda.so.1, that enforces the documented rules and interprets PTX.
// This is its state, and the way in that all entry points share. The tests steer it through the
// environment (settings.hpp) and a few functions of its own (controls.cpp).
#pragma once

#include <pthread.h>

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "errors.hpp"
#include "memory.hpp"
#include "settings.hpp"
#include "stream.hpp"

namespace mock_cuda {

struct Module;
struct Function;

// A number that no handle of any kind has had, so that a stale one is always recognised.
uintptr_t fresh_handle();

template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* noun) : noun_(noun) {}

  Handle add(const Context& owner, std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(fresh_handle());
    entries_[handle] = {&owner, std::move(object)};
    return handle;
  }

  // As every use of a context does, this reports an earlier fault in it.
  Object& operator[](Handle handle) const {
    const auto found = entries_.find(handle);
    require(found != entries_.end(), CUDA_ERROR_INVALID_HANDLE, "%p is no live %s",
            static_cast<void*>(handle), noun_);
    found->second.owner->report_fault();
    return *found->second.object;
  }

  void destroy(Handle handle) {
    (*this)[handle];
    entries_.erase(handle);
  }

  size_t destroy_all_of(const Context& owner) {
    return std::erase_if(entries_, [&](const auto& entry) { return entry.second.owner == &owner; });
  }

  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    const Context* owner;
    std::shared_ptr<Object> object;
  };

  const char* noun_;
  std::map<Handle, Entry> entries_;
};

enum class Phase { uninitialised, running, forked, exiting };

struct Driver {
  void initialise();

  Context& context_of(CUdevice device);
  Context& context_of(CUcontext handle);
  // The calling thread's context, which must be alive and without a fault.
  Context& current();
  // Also takes the handles of the current context's null stream.
  Stream& stream(CUstream handle);

  void finish_all_work();
  // Destroys all that a context owns, as its last release does.
  void reset(Context& context);

  Phase phase = Phase::uninitialised;
  Settings settings;
  std::optional<Memory> memory;
  std::list<Context> contexts;
  Handles<CUstream, Stream> streams{"stream"};
  Handles<CUevent, Event> events{"event"};
  Handles<CUmodule, Module> modules{"module"};
  Handles<CUfunction, Function> functions{"function"};

  std::vector<InjectedFailure> injected_failures;
  CUresult injected_fault = CUDA_SUCCESS;
  std::map<std::string, size_t> calls;
  std::vector<std::string> violations;
  size_t reclaimed = 0;  // What resets destroyed, since it would hide a leak from the live counts.
  std::map<pthread_t, std::string> answers;  // The text that each thread last got from a control.
};

inline CUcontext handle_of(Context& context) { return reinterpret_cast<CUcontext>(&context); }

// A thread's contexts. It has no destructor, because exit handlers run after those of threads.
struct ContextStack {
  static constexpr int kCapacity = 64;
  CUcontext handles[kCapacity];
  int depth;

  CUcontext top() const { return depth > 0 ? handles[depth - 1] : nullptr; }
};

ContextStack& context_stack();

// The driver, for as long as this holds its one lock.
class LockedDriver {
 public:
  LockedDriver();
  ~LockedDriver();
  LockedDriver(const LockedDriver&) = delete;
  LockedDriver& operator=(const LockedDriver&) = delete;

  Driver& operator*() const;
  Driver* operator->() const { return &**this; }
};

enum class Needs { nothing, initialisation };

CUresult serve(const char* symbol, Needs needs, void (*run)(const void*, Driver&),
               const void* body);

// Runs an entry point's body: locks, counts, injects failures, and turns exceptions into codes.
template <class Body>
CUresult serve(const char* symbol, const Body& body, Needs needs = Needs::initialisation) {
  const auto run = [](const void* erased, Driver& driver) {
    (*static_cast<const Body*>(erased))(driver);
  };
  return serve(symbol, needs, run, &body);
}

}  // namespace mock_cuda
