#include "cuda_adapter/table.hpp"

namespace pyneedle::cuda {
namespace {

template <typename... Arguments>
ur_result_t unsupported(Arguments... /*arguments*/) {
  return UR_RESULT_ERROR_UNSUPPORTED_FEATURE;
}

}  // namespace

Table::Table() {
  entries_.fill(reinterpret_cast<Entry>(unsupported<>));  // for the slot that has no name
  // NOLINTNEXTLINE(bugprone-reserved-identifier): the list's own macro
#define _UR_API(name) set<decltype(name)>(Slot::name, unsupported);
#include <ur_api_funcs.def>
#undef _UR_API
}

const Table& functions() {
  static const Table whole = [] {
    Table table;
    add_platform_functions(table);
    add_device_functions(table);
    add_context_functions(table);
    add_queue_functions(table);
    add_memory_functions(table);
    add_program_functions(table);
    add_kernel_functions(table);
    return table;
  }();
  return whole;
}

}  // namespace pyneedle::cuda
