#pragma once

#include <functional>
#include <optional>

#include "plan/program.hpp"

namespace pyneedle::plan {

/// One launch that does the work of `writer` and then of `reader`, if there is one.
/// `link` is what the writer stored for the reader. It fills its buffer.
using Join = std::function<std::optional<Launch>(const Launch& writer, const Launch& reader,
                                                 const Array& link)>;

/// Offers `join` each pair of launches that alone use a temporary, if the first can wait for the
/// second. The joined launch takes the second's place. Returns the number of joins.
int64_t join_pairs(Program& program, const Join& join);

}  // namespace pyneedle::plan
