#pragma once

// How the runtime's small value types look in Python.

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "array/array.hpp"
#include "launch/expression.hpp"

namespace pyneedle::bindings {

/// NumPy's object for `dtype`.
nanobind::handle numpy_dtype(DType dtype);

/// An array that may be None.
using MaybeArray = std::optional<Array>;

inline Array or_absent(const MaybeArray& array) { return array.value_or(Array()); }
inline MaybeArray or_none(const Array& array) { return array ? MaybeArray(array) : std::nullopt; }

}  // namespace pyneedle::bindings

namespace nanobind::detail {

template <>
struct type_caster<pyneedle::DType> {
  NB_TYPE_CASTER(pyneedle::DType, const_name("numpy.dtype[typing.Any]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    for (const pyneedle::DTypeInfo& row : pyneedle::kDTypes) {
      value = row.dtype;
      if (source.is(pyneedle::bindings::numpy_dtype(value))) return true;
    }
    return false;
  }

  static handle from_cpp(pyneedle::DType dtype, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return pyneedle::bindings::numpy_dtype(dtype).inc_ref();
  }
};

template <>
struct type_caster<pyneedle::Dims> {
  using Value = pyneedle::Dims;
  static constexpr auto Name = io_name("collections.abc.Sequence[int]", "tuple[int, ...]");
  template <typename T>
  using Cast = Value;
  template <typename T>
  static constexpr bool can_cast() {
    return true;
  }

  make_caster<std::vector<std::int64_t>> numbers;
  handle too_large;

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (numbers.from_python(source, flags, cleanup)) return true;
    if (!PyList_Check(source.ptr()) && !PyTuple_Check(source.ptr())) return false;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(source.ptr()); ++i) {
      PyObject* item = PySequence_Fast_GET_ITEM(source.ptr(), i);
      int overflow = 0;
      if (PyLong_Check(item)) PyLong_AsLongLongAndOverflow(item, &overflow);
      if (overflow != 0) too_large = source;
    }
    return too_large.is_valid();
  }

  /// Here, unlike in from_python, too many axes or digits can raise an error that says so.
  explicit operator Value() const {
    if (too_large)
      pyneedle::fail(repr(too_large).c_str(), " holds a number that does not fit in 64 bits");
    return Value::of(numbers.value);
  }

  static handle from_cpp(const Value& dims, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    PyObject* result = PyTuple_New(dims.size());
    for (int i = 0; result != nullptr && i < dims.size(); ++i) {
      PyTuple_SET_ITEM(result, i, PyLong_FromLongLong(dims[i]));
    }
    return result;
  }
};

template <>
struct type_caster<pyneedle::Scalar> {
  NB_TYPE_CASTER(pyneedle::Scalar, const_name("float"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyLong_Check(source.ptr())) {
      int overflow = 0;
      const std::int64_t whole = PyLong_AsLongLongAndOverflow(source.ptr(), &overflow);
      value = pyneedle::Scalar::of(whole);
      if (overflow == 0) return true;
    } else if (!PyFloat_Check(source.ptr())) {
      return false;
    }
    value = pyneedle::Scalar::of(PyFloat_AsDouble(source.ptr()));
    const bool fits = PyErr_Occurred() == nullptr;
    PyErr_Clear();
    return fits;
  }
};

}  // namespace nanobind::detail
