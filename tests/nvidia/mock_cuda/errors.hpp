// How a call of the mock driver ends when it does not succeed.
#pragma once

// The declarations' visibility is what exports the definitions.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <string>

namespace mock_cuda {

// An answer that a correct program may get too: out of memory, not ready, an earlier fault.
struct Failure {
  CUresult code;
};

// The caller broke a rule. The report lists each of these.
struct Violation {
  CUresult code;
  std::string rule;
};

// A running kernel did what a card would stop it for.
struct Fault {
  CUresult code;
  std::string what;
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

// Throws a Violation unless `holds`.
[[gnu::format(printf, 3, 4)]] void require(bool holds, CUresult code, const char* rule, ...);

// Where a call puts its answer.
template <class T>
T& output(T* pointer) {
  require(pointer != nullptr, CUDA_ERROR_INVALID_VALUE, "the pointer for the result is null");
  return *pointer;
}

struct ErrorText {
  CUresult code;
  const char* name;
  const char* description;
};

// Null for a code that the mock does not know.
const ErrorText* find_error_text(CUresult code);

// Writes one line on stderr.
void complain(const std::string& line);

}  // namespace mock_cuda
