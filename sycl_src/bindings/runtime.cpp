#include "bindings/bindings.hpp"
#include "launch/census.hpp"
#include "runtime/device_code.hpp"

namespace pyneedle::bindings {
namespace {

void bind_stats(nb::module_& module) {
  nb::class_<MemoryStats>(module, "MemoryStats", "A pool's counters at one moment.")
      .def_ro("requested_bytes", &MemoryStats::requested_bytes)
      .def_ro("live_bytes", &MemoryStats::live_bytes)
      .def_ro("reserved_bytes", &MemoryStats::reserved_bytes)
      .def_prop_ro("cached_bytes", &MemoryStats::cached_bytes)
      .def_ro("peak_live_bytes", &MemoryStats::peak_live_bytes)
      .def_ro("peak_reserved_bytes", &MemoryStats::peak_reserved_bytes)
      .def_ro("live_blocks", &MemoryStats::live_blocks)
      .def_ro("largest_free_block", &MemoryStats::largest_free_block)
      .def_ro("driver_allocs", &MemoryStats::driver_allocs)
      .def_ro("driver_frees", &MemoryStats::driver_frees)
      .def_ro("limit_bytes", &MemoryStats::limit_bytes)
      .def("__repr__", [](const MemoryStats& stats) {
        return concat("MemoryStats(live ", format_bytes(stats.live_bytes), " in ",
                      stats.live_blocks, " blocks, reserved ", format_bytes(stats.reserved_bytes),
                      ", peak live ", format_bytes(stats.peak_live_bytes), ", limit ",
                      format_bytes(stats.limit_bytes), ")");
      });
}

template <auto Field>
auto largest_field(const Census& counted) {
  return counted.largest.*Field;
}

void bind_census(nb::module_& module) {
  nb::enum_<Schedule>(module, "Schedule").value("cpu", Schedule::cpu).value("gpu", Schedule::gpu);
  nb::class_<Census>(module, "Census", "The kernels queued under one schedule, and their maxima.")
      .def_ro("kernels", &Census::kernels)
      .def_prop_ro("groups", largest_field<&Geometry::groups>)
      .def_prop_ro("group_size", largest_field<&Geometry::group_size>)
      .def_prop_ro("local_bytes", largest_field<&Geometry::local_bytes>)
      .def_prop_ro("argument_bytes", largest_field<&Geometry::argument_bytes>);
  module.def("census", &census, "schedule"_a);
}

template <auto Field>
auto info_field(const Device& device) {
  return device.info().*Field;
}

nb::object from_dpctl(const char* function, nb::handle device) {
  return nb::module_::import_("pyneedle.runtime.dpctl_objects").attr(function)(device);
}

void bind_device(nb::module_& module) {
  nb::class_<Device>(module, "Device", "A SYCL device, with one in-order queue and one pool.")
      .def_prop_ro("id", [](const Device& device) { return device.info().id(); })
      .def_prop_ro("kind", info_field<&DeviceInfo::kind>)
      .def_prop_ro("ordinal", info_field<&DeviceInfo::ordinal>)
      .def_prop_ro("name", info_field<&DeviceInfo::name>)
      .def_prop_ro("backend", info_field<&DeviceInfo::backend>)
      .def_prop_ro("platform", info_field<&DeviceInfo::platform>)
      .def_prop_ro("driver", info_field<&DeviceInfo::driver>)
      .def_prop_ro("compute_units", info_field<&DeviceInfo::compute_units>)
      .def_prop_ro("float_lanes", info_field<&DeviceInfo::float_lanes>)
      .def_prop_ro("l1_bytes", info_field<&DeviceInfo::l1_bytes>)
      .def_prop_ro("l2_bytes", info_field<&DeviceInfo::l2_bytes>)
      .def_prop_ro("global_memory_bytes", info_field<&DeviceInfo::global_memory_bytes>)
      .def_prop_ro("local_memory_bytes", info_field<&DeviceInfo::local_memory_bytes>)
      .def_prop_ro("max_block_bytes", info_field<&DeviceInfo::max_block_bytes>)
      .def_prop_ro("max_argument_bytes", info_field<&DeviceInfo::max_argument_bytes>)
      .def_prop_ro("has_float64", info_field<&DeviceInfo::has_float64>)
      .def_prop_ro("missing_code", info_field<&DeviceInfo::missing_code>)
      .def_prop_ro("schedule",
                   [](const Device& device) {
                     return device.info().schedule == Schedule::gpu ? "gpu" : "cpu";
                   })
      .def_prop_ro("default_limit_bytes", &Device::default_limit)
      .def_prop_ro("pool", &Device::pool, nb::rv_policy::reference)
      .def_prop_ro("sycl_device", [](nb::handle self) { return from_dpctl("device_of", self); })
      .def_prop_ro("sycl_queue", [](nb::handle self) { return from_dpctl("queue_of", self); })
      .def(
          "start", [](Device& device) { static_cast<void>(device.queue()); },
          "Make the queue and the pool now, and not at first use. A GPU checks a known product.")
      .def("synchronize", &Device::synchronize,
           "Wait for all queued work, and raise any error that it reported.")
      .def("__repr__", [](const Device& device) {
        return concat("<Device ", device.info().id(), ": ", device.info().name, ">");
      });
}

}  // namespace

void bind_runtime(nb::module_& module) {
  nb::enum_<UsmKind>(module, "UsmKind")
      .value("device", UsmKind::device)
      .value("host", UsmKind::host)
      .value("shared", UsmKind::shared);
  bind_stats(module);
  bind_census(module);
  nb::class_<Pool>(module, "Pool")
      .def("stats", &Pool::stats)
      .def("reset_peak", &Pool::reset_peak)
      .def("empty_cache", &Pool::empty_cache)
      .def("set_limit", &Pool::set_limit, "n_bytes"_a);
  bind_device(module);

  module.def(
      "devices", [] { return std::vector(devices().begin(), devices().end()); },
      nb::rv_policy::reference);
  module.def("find_device", &find_device, "id"_a, nb::rv_policy::reference);
  module.def("nvidia_architecture", &nvidia_architecture);
  module.def("dpcpp_release", &dpcpp_release);
  module.def("missing_code", &missing_code, "backend"_a, "version"_a, "architecture"_a);
  module.def("drain_devices", &drain_devices);
  module.def("format_bytes", &format_bytes, "n_bytes"_a);
}

}  // namespace pyneedle::bindings
