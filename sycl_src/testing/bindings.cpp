#include <nanobind/stl/unique_ptr.h>

#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "kernels/attention/cpu_split.hpp"
#include "kernels/gemm/gpu_tiling.hpp"
#include "launch/launch.hpp"
#include "launch/recording.hpp"
#include "memory/host_memory.hpp"
#include "memory/pool.hpp"
#include "plan/placement.hpp"
#include "testing/fake_device.hpp"
#include "testing/fixtures.hpp"

namespace pyneedle::bindings {
namespace {

struct TestHooks {};

void bind_fake_device(nb::class_<TestHooks>& hooks) {
  using testing::FakeDevice;
  nb::class_<FakeDevice>(hooks, "FakeDevice")
      .def(nb::init<std::size_t>(), "capacity"_a)
      .def_ro("granted_bytes", &FakeDevice::granted_bytes)
      .def_ro("unsafe_releases", &FakeDevice::unsafe_releases)
      .def_rw("refusals", &FakeDevice::refusals)
      .def_rw("busy", &FakeDevice::busy)
      .def(
          "make_pool",
          [](FakeDevice& device, std::size_t limit, std::size_t max_block, bool bypass) {
            return std::make_unique<Pool>(device, limit, max_block,
                                          AllocatorMode{.bypass = bypass});
          },
          "limit"_a, "max_block"_a, "bypass"_a = false, nb::keep_alive<0, 1>());
  nb::class_<Allocation>(hooks, "Allocation").def_prop_ro("address", [](const Allocation& self) {
    return reinterpret_cast<std::uintptr_t>(self.data());
  });
  hooks.def_static(
      "allocate",
      [](Pool& pool, std::size_t bytes, UsmKind kind) { return pool.allocate(bytes, kind); },
      "pool"_a, "n_bytes"_a, "usm"_a = UsmKind::device, nb::keep_alive<0, 1>());
}

void bind_records(nb::class_<TestHooks>& hooks) {
  nb::class_<Launch>(hooks, "Launch")
      .def_prop_ro("kernel", [](const Launch& self) { return self.kernel->name; })
      .def_ro("repeatable", &Launch::repeatable)
      .def_prop_ro("fuses_relu", [](const Launch& self) { return self.epilogue.relu; })
      .def_prop_ro(
          "scratch",
          [](const Launch& self) { return std::pair(self.scratch.least, self.scratch.preferred); })
      .def("submit", [](const Launch& self) {
        submit(self);
        for (const Operand& operand : self.operands) {
          if (is_written(operand)) operand.array.buffer()->note_computed();
        }
      });
  hooks.def_static(
      "record",
      [](const Callback& work) {
        Recording recording;
        recording.record([&] { call(work); });
        return std::exchange(recording.launches, {});
      },
      "work"_a);
}

void bind_placement(nb::class_<TestHooks>& hooks) {
  using Sizes = std::vector<std::size_t>;
  hooks
      .def_static(
          "place",
          [](const Sizes& block_bytes, const std::vector<Sizes>& steps) {
            const plan::Placement placement = plan::place({block_bytes, steps});
            return std::pair(placement.offsets, placement.bytes);
          },
          "block_bytes"_a, "steps"_a)
      .def_static(
          "check_placement",
          [](const Sizes& block_bytes, const std::vector<Sizes>& steps, const Sizes& offsets,
             std::size_t bytes) {
            return plan::check_placement({block_bytes, steps}, {offsets, bytes});
          },
          "block_bytes"_a, "steps"_a, "offsets"_a, "arena_bytes"_a);
}

void bind_attention_split(nb::class_<TestHooks>& hooks) {
  hooks.def_static("split_attention_for_cores", &attn::split_for_cores, "cores"_a)
      .def_static(
          "attention_split",
          [](int64_t groups, int64_t panels, int64_t blocks, int64_t cores) {
            const attn::Split split = attn::choose_split({groups, panels, blocks}, cores);
            return std::pair(split.queries, split.keys);
          },
          "groups"_a, "panels"_a, "blocks"_a, "cores"_a);
}

void bind_gpu_tiles(nb::class_<TestHooks>& hooks) {
  namespace gpu = gemm::gpu;
  hooks.def_static("gpu_tile_count", [] { return gpu::kTileCount; })
      .def_static(
          "force_gpu_tiling",
          [](int tile, int64_t splits) { gpu::force_tiling(gpu::ForcedTiling{tile, splits}); },
          "tile"_a, "splits"_a)
      .def_static("free_gpu_tiling", [] { gpu::force_tiling(std::nullopt); });
}

}  // namespace

void bind_testing(nb::module_& module) {
  nb::class_<TestHooks> hooks(module, "testing", "Fixtures for pyneedle's own tests.");
  bind_fake_device(hooks);
  bind_records(hooks);
  bind_placement(hooks);
  bind_attention_split(hooks);
  bind_gpu_tiles(hooks);
  hooks.def_static("close_gate", &testing::close_gate, "device"_a, "seconds"_a)
      .def_static("open_gate", &testing::open_gate)
      .def_static("gate_is_closed", &testing::gate_is_closed)
      .def_static("fail_later", &testing::fail_later, "device"_a, "message"_a)
      .def_static(
          "refuse_allocations_after", [](int64_t count) { allocations_left = count; }, "count"_a)
      .def_static("copy_by", &testing::copy_by, "kernel"_a, "array"_a)
      .def_static("write_byte", &testing::write_byte, "array"_a, "offset"_a)
      .def_static("multiply_add", &testing::multiply_add, "values"_a, "factor"_a, "rounds"_a)
      .def_static("compile_kernels", &testing::compile_kernels, "device"_a, "pattern"_a)
      .def_static("read_bytes", &testing::read_bytes, "device"_a, "address"_a, "count"_a)
      .def_static("set_max_work_groups", &set_max_work_groups, "count"_a)
      .def_static(
          "usable_host_memory", [](const std::string& root) { return usable_host_memory(root); },
          "root"_a);
}

}  // namespace pyneedle::bindings
