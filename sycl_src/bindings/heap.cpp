// Lists Python's objects. The collector's own list holds tuples that other threads are still
// filling, which Python refuses to finish while it does. Here that list is gone before they run.

#include <algorithm>

#include "bindings/bindings.hpp"

namespace pyneedle::bindings {
namespace {

std::vector<nb::object> instances(const std::vector<nb::type_object>& bases) {
  const nb::list all(nb::module_::import_("gc").attr("get_objects")());
  std::vector<nb::object> found;  // no list yet: making one may start a collection, and so Python
  for (const nb::handle object : all) {
    // By type, since `isinstance` would run the code of every lazy proxy in the process.
    const auto is_instance = [&](const nb::type_object& base) {
      return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(base.ptr())) != 0;
    };
    if (!PyTuple_Check(object.ptr()) && std::ranges::any_of(bases, is_instance)) {
      found.push_back(nb::borrow(object));
    }
  }
  return found;
}

}  // namespace

void bind_heap(nb::module_& module) {
  module.def("instances", &instances, "bases"_a,
             "The objects of these types that the collector tracks, but for tuples.");
}

}  // namespace pyneedle::bindings
