#pragma once

// Factors in local memory, laid out so that tensor cores load them without bank conflicts.

#include "kernels/gemm/tensor_instructions.hpp"

namespace pyneedle::gemm::tensor {

/// The 16 bytes that one instruction moves, and that stay together in local memory.
inline constexpr int kChunkWords = 4;
using Chunk = simd::Vec<std::uint32_t, kChunkWords>;
/// The bits of a 16-bit factor.
using Half = std::uint16_t __attribute__((may_alias));

/// How a factor lies. Its *side* is the rows of A, or the columns of B.
enum class Lines : std::uint8_t {
  along_depth,  ///< a line for each row of A or column of B
  along_side,   ///< a line for each step of the depth
};

/// Lines of words. A warp reads one chunk of each of eight lines at once, so those must lie in
/// different banks: lines of 16 words or a multiple of 32 have their chunks permuted, and others
/// are padded.
struct LocalMatrix {
  Word* data;  ///< a multiple of 16 bytes
  int pitch;

  /// `line_words` is a multiple of 8.
  static constexpr int pitch_for(int line_words) {
    return line_words == 16 || line_words % 32 == 0 ? line_words : line_words + kChunkWords;
  }
  static constexpr int words_for(int lines, int line_words) {
    return lines * pitch_for(line_words);
  }
  static PYNEEDLE_INLINE LocalMatrix of(Word* data, int line_words) {
    return {data, pitch_for(line_words)};
  }

  /// The lines from `line` on, which is a multiple of 8. Lines that far apart are permuted alike,
  /// so the compiler sees places in them as one address and constant offsets.
  [[nodiscard]] PYNEEDLE_INLINE LocalMatrix from_line(int line) const {
    return {data + (line * pitch), pitch};
  }

  /// How far from `data` a byte of a line lies.
  [[nodiscard]] PYNEEDLE_INLINE int byte_of(int line, int byte) const {
    return (line * pitch * 4) + (byte ^ (permutation(line) * 16));
  }

  [[nodiscard]] PYNEEDLE_INLINE Word* at(int line, int word) const {
    return reinterpret_cast<Word*>(reinterpret_cast<std::byte*>(data) + byte_of(line, word * 4));
  }

  /// In a matrix of 16-bit values.
  [[nodiscard]] PYNEEDLE_INLINE Half* half_at(int line, int position) const {
    return reinterpret_cast<Half*>(reinterpret_cast<std::byte*>(data) +
                                   byte_of(line, position * 2));
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE int permutation(int line) const {
    if (pitch == 16) return (line >> 1) & 3;
    // Four neighbouring lines also differ in the upper two bits, for TF32's loads of two chunks.
    return pitch % 32 == 0 ? ((line & 3) << 1) | ((line >> 2) & 1) : 0;
  }
};

/// Rounds two values to a word of bfloat16 or of float16.
template <bool Native = kHasInstructions>
PYNEEDLE_INLINE Word pack(float first, float second, bool float16) {
  if constexpr (Native) {
    return float16 ? ptx::round_to<Format::float16>(first, second)
                   : ptx::round_to<Format::bfloat16>(first, second);
  } else {
    return float16 ? Float16(first).bits | (Word{Float16(second).bits} << 16)
                   : BFloat16(first).bits | (Word{BFloat16(second).bits} << 16);
  }
}

PYNEEDLE_INLINE Chunk pack_chunk(simd::Vec<float, 4> low, simd::Vec<float, 4> high, bool float16) {
  return {pack(low.x, low.y, float16), pack(low.z, low.w, float16), pack(high.x, high.y, float16),
          pack(high.z, high.w, float16)};
}

PYNEEDLE_INLINE void store_chunk(Word* to, Chunk chunk) {
  simd::store_aligned<std::uint32_t, kChunkWords>(to, chunk);
}

PYNEEDLE_INLINE Chunk load_chunk(const void* from) {
  return in_device_memory(static_cast<const simd::Aligned<std::uint32_t, kChunkWords>*>(from))
      ->value;
}

/// Copies from device to local memory that go on while a team multiplies. A member's copies have
/// arrived after its `wait`, and the other members see them after a barrier that follows it.
/// The twin copies at once.
template <bool Native = kHasInstructions>
struct Copies {
  /// One chunk, or zeros unless it `exists`, in which case `from` is not read.
  static PYNEEDLE_INLINE void start(Word* to, const void* from, bool exists) {
    if constexpr (Native) {
      ptx::start_copy(to, from, exists);
    } else {
      store_chunk(to, exists ? load_chunk(from) : Chunk(0));
    }
  }

  /// Makes a group of the copies that were started since the last one.
  static PYNEEDLE_INLINE void commit() {
    if constexpr (Native) ptx::commit_copies();
  }

  /// Waits for all but the latest `Pending` groups.
  template <int Pending>
  static PYNEEDLE_INLINE void wait() {
    if constexpr (Native) ptx::wait_for_copies<Pending>();
  }
};

}  // namespace pyneedle::gemm::tensor
