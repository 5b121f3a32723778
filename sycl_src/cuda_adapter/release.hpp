#pragma once

#include <string>

namespace pyneedle::cuda {

/// The DPC++ release, such as "2025.3", of the library that holds `code`. Empty if it names none.
///
/// The loader has no call that says this, and one version of its API spans several layouts of its
/// table. But Intel builds each runtime with that release's compiler, which signs its work.
std::string release_of_library_at(const void* code);

}  // namespace pyneedle::cuda
