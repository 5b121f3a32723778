#include <nanobind/ndarray.h>

#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "interop/aliasing.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/transfer/streaming.hpp"
#include "kernels/transfer/transfer.hpp"
#include "launch/deferred_work.hpp"

namespace pyneedle::bindings {

void bind_array(nb::module_& module) {
  using HostSource = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
  using HostTarget = nb::ndarray<nb::c_contig, nb::device::cpu>;

  nb::class_<Array>(module, "Array", "A strided view of a device buffer. Strides count elements.")
      .def_prop_ro("shape", &Array::shape)
      .def_prop_ro("strides", &Array::strides)
      .def_prop_ro("offset", &Array::offset)
      .def_prop_ro("ndim", &Array::rank)
      .def_prop_ro("size", &Array::size)
      .def_prop_ro("dtype", &Array::dtype)
      .def_prop_ro("device", &Array::device, nb::rv_policy::reference)
      .def_prop_ro("order", &Array::order, "The axes from outermost to innermost in memory.")
      .def_prop_ro("is_contiguous", &Array::is_contiguous)
      .def_prop_ro("usm", [](const Array& self) { return self.buffer()->kind(); })
      .def_prop_ro("is_read_only", [](const Array& self) { return self.buffer()->is_read_only(); })
      .def_prop_ro(
          "is_pending", [](const Array& self) { return self.buffer()->is_pending(); },
          "Whether it was made in a recording that has not been replayed.")
      .def_prop_ro(
          "is_only_view", [](const Array& self) { return self.buffer().use_count() == 1; },
          "Whether no other Array lies in its buffer.")
      .def_prop_ro("version",
                   [](const Array& self) { return interop::version_with_aliases(*self.buffer()); })
      .def_prop_ro("buffer_bytes", [](const Array& self) { return self.buffer()->bytes(); })
      .def_prop_ro(
          "buffer_id",
          [](const Array& self) { return reinterpret_cast<std::uintptr_t>(self.buffer().get()); },
          "Equal for the views of one buffer, also before it has memory.")
      .def_prop_ro(
          "buffer_address",
          [](const Array& self) { return reinterpret_cast<std::uintptr_t>(self.buffer()->data()); })
      .def(
          "fills_buffer_like",
          [](const Array& self, const Array& other) {
            return std::cmp_equal(self.size() * item_size(self.dtype()), self.buffer()->bytes()) &&
                   self.order() == other.order();
          },
          "other"_a, "Whether it is all of its buffer, in the memory order of `other`.")
      .def("as_strided", &Array::as_strided, "shape"_a, "strides"_a, "offset"_a)
      .def("permute", &Array::permute, "axes"_a)
      .def("swap_axes", &Array::swap_axes, "a"_a, "b"_a)
      .def("broadcast_to", &Array::broadcast_to, "shape"_a)
      .def("slice", &Array::slice, "axis"_a, "start"_a, "count"_a, "step"_a)
      .def("reshape", &reshape, "shape"_a)
      .def("copy", &copy, "dtype"_a)
      .def("contiguous", [](const Array& self) { return contiguous(self, self.dtype()); })
      .def("empty_like", &Array::empty_like, "dtype"_a)
      .def("assign", &assign, "value"_a)
      .def("transfer", &transfer, "device"_a, "usm"_a)
      .def(
          "upload",
          [](const Array& self, const HostSource& source) {
            upload(self, {static_cast<const std::byte*>(source.data()), source.nbytes()});
          },
          "source"_a.noconvert())
      .def(
          "download",
          [](const Array& self, const HostTarget& target) {
            download(self, {static_cast<std::byte*>(target.data()), target.nbytes()});
          },
          "target"_a.noconvert());

  nb::class_<DeferredWork>(module, "DeferredWork")
      .def(nb::init<bool>(), "keeps_origins"_a)
      .def(
          "record",
          [](DeferredWork& self, const Callback& work) { self.record([&] { call(work); }); },
          "work"_a)
      .def("awaits", &DeferredWork::awaits, "array"_a)
      .def("waiting", &DeferredWork::waiting)
      .def(
          "compute",
          [](DeferredWork& self, const std::vector<Array>& wanted) { self.compute(wanted); },
          "wanted"_a)
      .def("provide", &DeferredWork::provide, "array"_a)
      .def("withdraw", &DeferredWork::withdraw, "array"_a);

  nb::enum_<DTypeKind>(module, "DTypeKind", nb::is_arithmetic())
      .value("boolean", DTypeKind::boolean)
      .value("integer", DTypeKind::integer)
      .value("floating", DTypeKind::floating);
  nb::class_<DTypeInfo>(module, "DTypeInfo")
      .def_ro("dtype", &DTypeInfo::dtype)
      .def_ro("kind", &DTypeInfo::kind)
      .def_ro("is_signed", &DTypeInfo::is_signed);
  module.def("dtype_table", [] { return kDTypes; });

  module.def(
      "assign_all",
      [](const std::vector<Array>& targets, const std::vector<Array>& sources) {
        assign_all(targets, sources);
      },
      "targets"_a, "sources"_a);
  module.def("empty", &Array::empty, "device"_a, "shape"_a, "dtype"_a, "usm"_a = UsmKind::device);
  module.def("full", &full, "device"_a, "shape"_a, "dtype"_a, "value"_a, "usm"_a = UsmKind::device);
}

}  // namespace pyneedle::bindings
