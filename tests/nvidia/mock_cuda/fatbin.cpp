#include "fatbin.hpp"

#include <cstdint>
#include <cstring>

#include "errors.hpp"

namespace mock_cuda {
namespace {

// The magic number, version 1, and the header's size.
constexpr std::string_view kSignature{"\x50\xED\x55\xBA\x01\x00\x10\x00", 8};

struct Header {
  char signature[8];
  uint64_t entries_size;
};

struct EntryHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t padded_size;
  uint32_t compressed_size;
  uint32_t unused[2];
  uint32_t capability;
  uint64_t name;
  uint64_t flags;
  uint64_t reserved;
  uint64_t decompressed_size;
};

constexpr uint16_t kPtxKind = 1;
constexpr uint16_t kCubinKind = 2;
constexpr uint64_t kLz4Flag = 0x2000;
constexpr uint64_t kZstdFlag = 0x8000;

void require_intact(bool intact) {
  require(intact, CUDA_ERROR_INVALID_IMAGE, "the fatbin is damaged");
}

std::string_view take(std::string_view& bytes, size_t count) {
  require_intact(count <= bytes.size());
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <class T>
T take(std::string_view& bytes) {
  T value;
  std::memcpy(&value, take(bytes, sizeof value).data(), sizeof value);
  return value;
}

// LZ4's block format: runs of literals, each but the last followed by a match in the output.
std::string decompress(std::string_view block) {
  const auto length = [&](size_t nibble) {
    for (bool more = nibble == 15; more;) {
      const auto extra = take<uint8_t>(block);
      nibble += extra;
      more = extra == 255;
    }
    return nibble;
  };
  std::string text;
  while (true) {
    const auto token = take<uint8_t>(block);
    text += take(block, length(token >> 4));
    if (block.empty()) return text;
    const auto distance = take<uint16_t>(block);
    require_intact(distance > 0 && distance <= text.size());
    const size_t start = text.size();
    text.resize(start + length(token & 15) + 4);
    for (size_t i = start; i < text.size(); ++i) text[i] = text[i - distance];
  }
}

std::string ptx_of(const EntryHeader& entry, std::string_view payload) {
  require((entry.flags & kZstdFlag) == 0, CUDA_ERROR_NOT_SUPPORTED, "the mock reads no Zstandard");
  if ((entry.flags & kLz4Flag) == 0) return std::string(payload.substr(0, payload.find('\0')));
  const std::string text = decompress(take(payload, entry.compressed_size));
  require_intact(text.size() == entry.decompressed_size);
  return text.substr(0, text.find('\0'));
}

Fatbin take_fatbin(std::string_view& bytes) {
  std::string_view entries = take(bytes, take<Header>(bytes).entries_size);
  Fatbin fatbin;
  while (!entries.empty()) {
    const auto entry = take<EntryHeader>(entries);
    take(entries, entry.header_size - sizeof entry);
    const std::string_view payload = take(entries, entry.padded_size);
    if (entry.kind == kPtxKind) fatbin.ptx.push_back(ptx_of(entry, payload));
    if (entry.kind == kCubinKind)
      fatbin.cubin_capabilities.push_back(static_cast<int>(entry.capability));
  }
  return fatbin;
}

}  // namespace

// Only as far as the first zero, since the image may be a short text.
bool is_fatbin(const char* image) { return std::strcmp(image, kSignature.data()) == 0; }

Fatbin read_fatbin(const char* image) {
  Header header;
  std::memcpy(&header, image, sizeof header);
  std::string_view bytes(image, sizeof header + header.entries_size);
  return take_fatbin(bytes);
}

std::vector<Fatbin> find_fatbins(std::string_view file) {
  std::vector<Fatbin> fatbins;
  for (size_t start; (start = file.find(kSignature)) != std::string_view::npos;) {
    file.remove_prefix(start);
    fatbins.push_back(take_fatbin(file));
  }
  return fatbins;
}

}  // namespace mock_cuda
