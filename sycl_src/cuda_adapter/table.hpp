#pragma once

#include <ur_api.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda_adapter/errors.hpp"

namespace pyneedle::cuda {

enum class Slot : std::uint8_t {
#define _UR_API(name) name,  // NOLINT(bugprone-reserved-identifier): the list's own macro
#include <ur_api_funcs.def>
#undef _UR_API
};

/// A function's place in the loader's table, which has one slot more than its list of functions.
constexpr std::size_t place(Slot slot) {
  return static_cast<std::size_t>(slot) + (slot >= Slot::urEnqueueNativeCommandExp ? 1 : 0);
}

/// The adapter's entry points, laid out as the loader of DPC++ 2025.3 reads them.
class Table {
 public:
  using Entry = void (*)();

  /// Every function starts as one that answers "unsupported".
  Table();

  template <typename Signature>
  void set(Slot slot, Signature* function) {
    entries_.at(place(slot)) = reinterpret_cast<Entry>(function);
  }

  [[nodiscard]] const Entry* at(Slot slot) const { return &entries_.at(place(slot)); }

 private:
  std::array<Entry, place(Slot::urLoaderTearDown) + 1> entries_{};
};

/// `Function` as the loader calls it: what it throws becomes a result.
template <auto Function>
struct EntryPoint;

template <typename... Arguments, void (*Function)(Arguments...)>
struct EntryPoint<Function> {
  static ur_result_t call(Arguments... arguments) noexcept {
    try {
      Function(arguments...);
      return UR_RESULT_SUCCESS;
    } catch (...) {
      return current_result();
    }
  }
};

/// It does not compile unless `function` takes the arguments that ur_api.h gives `name`.
#define PYNEEDLE_IMPLEMENT(table, name, function) \
  (table).set<decltype(name)>(Slot::name, EntryPoint<function>::call)

void add_platform_functions(Table& table);
void add_device_functions(Table& table);
void add_context_functions(Table& table);
void add_queue_functions(Table& table);
void add_memory_functions(Table& table);
void add_program_functions(Table& table);
void add_kernel_functions(Table& table);

/// The whole table.
const Table& functions();

}  // namespace pyneedle::cuda
