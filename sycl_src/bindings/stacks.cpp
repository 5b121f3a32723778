#include "bindings/stacks.hpp"

#include <nanobind/nanobind.h>

#include <array>
#include <map>
#include <span>
#include <unordered_map>

namespace nb = nanobind;

#if PY_VERSION_HEX < 0x030C0000
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

namespace pyneedle::bindings {
namespace {

constexpr std::size_t kMaxDepth = 128;

/// What is known of one code object, which points here. Nothing points back, so it can die.
struct Code {
  std::string file;
  std::string function;
  std::vector<std::uint32_t> frame_at;  ///< by instruction; 0 until first seen
};

struct Link {
  std::uint32_t caller;  ///< a stack
  std::uint32_t frame;
  bool operator==(const Link&) const = default;
};

struct Tables {
  Py_ssize_t code_slot = PyUnstable_Eval_RequestCodeExtraIndex(nullptr);
  /// By all that decides an instruction's line, so that code compiled again adds nothing.
  std::map<std::tuple<std::string, std::string, int, std::string>, Code> codes;
  std::vector<Frame> frames{1};
  std::map<Frame, std::uint32_t> given_frames;
  std::vector<Link> stacks{1};
  std::unordered_map<std::uint64_t, std::uint32_t> stack_of_link;
  /// By depth, the last link that was looked up, and its stack. Successive stacks share most links.
  std::array<std::pair<Link, std::uint32_t>, kMaxDepth> recent{};
};

Tables& tables() {
  [[clang::no_destroy]] static Tables instance;
  return instance;
}

std::string contents(PyObject* bytes) {
  return {PyBytes_AS_STRING(bytes), static_cast<std::size_t>(PyBytes_GET_SIZE(bytes))};
}

std::string utf8(PyObject* text) {
  const nb::error_scope pending_error;
  const nb::object bytes = nb::steal(PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace"));
  return bytes.is_valid() ? contents(bytes.ptr()) : "?";
}

Code& describe(const nb::object& object) {
  void* known = nullptr;
  const Py_ssize_t slot = tables().code_slot;
  if (slot >= 0) PyUnstable_Code_GetExtra(object.ptr(), slot, &known);
  if (known != nullptr) return *static_cast<Code*>(known);
  const auto* code = reinterpret_cast<PyCodeObject*>(object.ptr());
  const std::string file = utf8(code->co_filename);
  const std::string function = utf8(code->co_qualname);
  const std::tuple key{file, function, code->co_firstlineno, contents(code->co_linetable)};
  Code& result = tables().codes.try_emplace(key, Code{file, function}).first->second;
  if (slot >= 0) PyUnstable_Code_SetExtra(object.ptr(), slot, &result);
  return result;
}

/// Once Python has specialised a call, its frame points into the cache behind the instruction.
std::size_t before_cache(const nb::object& code, std::size_t instruction) {
  constexpr char kCache = 0;
  const nb::error_scope pending_error;
  const nb::object bytes = nb::steal(PyCode_GetCode(reinterpret_cast<PyCodeObject*>(code.ptr())));
  if (!bytes.is_valid()) return instruction;
  while (instruction > 0 && PyBytes_AS_STRING(bytes.ptr())[2 * instruction] == kCache) {
    --instruction;
  }
  return instruction;
}

std::uint32_t number_of(PyFrameObject* frame) {
  const nb::object object = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  Code& code = describe(object);
  const auto instruction = static_cast<std::size_t>(std::max(PyFrame_GetLasti(frame), 0) / 2);
  if (instruction >= code.frame_at.size()) code.frame_at.resize(instruction + 1);
  if (code.frame_at[instruction] != 0) return code.frame_at[instruction];
  std::uint32_t& number = code.frame_at[before_cache(object, instruction)];
  if (number == 0) {
    number = tables().frames.size();
    tables().frames.emplace_back(code.file, PyFrame_GetLineNumber(frame), code.function);
  }
  return code.frame_at[instruction] = number;
}

std::uint32_t extend(std::uint32_t caller, std::uint32_t frame) {
  Tables& all = tables();
  const std::uint64_t key = (std::uint64_t{caller} << 32) | frame;
  const auto [entry, is_new] = all.stack_of_link.try_emplace(key, all.stacks.size());
  if (is_new) all.stacks.push_back({caller, frame});
  return entry->second;
}

/// Walking makes frame objects, which could start a collection, whose releases would re-enter.
class CollectorPause {
 public:
  CollectorPause() = default;
  CollectorPause(const CollectorPause&) = delete;
  CollectorPause& operator=(const CollectorPause&) = delete;
  ~CollectorPause() {
    if (was_enabled_) PyGC_Enable();
  }

 private:
  bool was_enabled_ = PyGC_Disable() != 0;
};

}  // namespace

std::uint32_t capture_stack() {
  const CollectorPause pause;
  std::array<std::uint32_t, kMaxDepth> frames;
  std::size_t depth = 0;
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame.is_valid() && depth < kMaxDepth) {
    auto* current = reinterpret_cast<PyFrameObject*>(frame.ptr());
    frames[depth++] = number_of(current);
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(current)));
  }
  std::uint32_t stack = 0;
  for (auto& [link, extended] : std::span(tables().recent).first(depth)) {
    const Link next{stack, frames[--depth]};
    if (link != next) {
      extended = extend(next.caller, next.frame);
      link = next;
    }
    stack = extended;
  }
  return stack;
}

std::uint32_t stack_with(std::uint32_t caller, const Frame& frame) {
  Tables& all = tables();
  const auto [entry, is_new] = all.given_frames.try_emplace(frame, all.frames.size());
  if (is_new) all.frames.push_back(frame);
  return extend(caller, entry->second);
}

std::vector<Frame> frames_of(std::uint32_t stack) {
  const Tables& all = tables();
  std::vector<Frame> frames;
  for (; stack != 0; stack = all.stacks.at(stack).caller) {
    frames.push_back(all.frames.at(all.stacks.at(stack).frame));
  }
  return frames;
}

}  // namespace pyneedle::bindings
