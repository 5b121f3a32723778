#pragma once

// Calling Python from threads that may outlive it.

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>

namespace pyneedle::bindings {

[[noreturn]] inline void sleep_until_exit() {
  for (;;) pause();
}

/// At exit, Python ends a daemon thread that asks for the GIL by unwinding it, and that aborts the
/// process in a destructor or a noexcept frame. Inside `python_call`, it sleeps instead.
template <typename Call>
auto or_sleep_at_exit(const Call& python_call) noexcept {
  try {
    return python_call();
  } catch (...) {
    sleep_until_exit();
  }
}

/// Not PyGILState_Check, which always says yes once the process has had a subinterpreter.
inline bool holds_gil() {
#if PY_VERSION_HEX >= 0x030D0000
  const PyThreadState* running = PyThreadState_GetUnchecked();
#else
  const PyThreadState* running = _PyThreadState_UncheckedGet();
#endif
  // In Python 3.11 that is the state of whichever thread holds the GIL.
  return running != nullptr && running == PyGILState_GetThisThreadState();
}

class WithGil {
 public:
  WithGil() : state_(or_sleep_at_exit(PyGILState_Ensure)) {}
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// A reference that any thread may drop.
inline std::shared_ptr<PyObject> shared_reference(nanobind::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (!nanobind::is_alive()) return;
            const WithGil gil;
            or_sleep_at_exit([&] { Py_DECREF(held); });
          }};
}

using Callback = nanobind::typed<nanobind::callable, void()>;

/// The caller holds the GIL.
inline void call(nanobind::handle callback, nanobind::handle arguments = {}) {
  PyObject* result =
      or_sleep_at_exit([&] { return PyObject_CallObject(callback.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nanobind::python_error();
  Py_DECREF(result);
}

}  // namespace pyneedle::bindings
