#include "runtime/known_product.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "runtime/usm.hpp"

namespace pyneedle {
namespace {

constexpr int kSide = 16;
constexpr int kTile = kSide * kSide;
constexpr int kGroups = 2;

/// A group multiplies one tile of `left` by `right`.
struct Matrices {
  float left[kGroups * kTile];
  float right[kTile];
  float product[kGroups * kTile];
};

struct Operands {
  Matrices* matrices;
  float scale;
};

void queue_product(sycl::handler& handler, const Operands& operands, std::size_t members) {
  const sycl::local_accessor<float> left(kTile, handler);
  const sycl::local_accessor<float> right(kTile, handler);
  handler.parallel_for(sycl::nd_range<1>(kGroups * members, members),
                       [operands, left, right](sycl::nd_item<1> item) {
                         Matrices& matrices = *operands.matrices;
                         const std::size_t tile = item.get_group(0) * kTile;
                         const std::size_t step = item.get_local_range(0);
                         for (std::size_t at = item.get_local_id(0); at < kTile; at += step) {
                           left[at] = matrices.left[tile + at];
                           right[at] = matrices.right[at];
                         }
                         sycl::group_barrier(item.get_group());
                         for (std::size_t at = item.get_local_id(0); at < kTile; at += step) {
                           float sum = 0;
                           for (std::size_t k = 0; k < kSide; ++k) {
                             sum +=
                                 left[(at / kSide * kSide) + k] * right[(k * kSide) + (at % kSide)];
                           }
                           matrices.product[tile + at] = operands.scale * sum;
                         }
                       });
}

}  // namespace

std::optional<std::string> error_in_known_product(sycl::queue& queue) {
  // Small whole numbers, so that every sum is exact, and positive, so that none is the initial 0.
  constexpr float kScale = 3;
  Matrices host{};
  for (int i = 0; i < kGroups * kTile; ++i) host.left[i] = static_cast<float>(1 + (i % 7));
  for (int i = 0; i < kTile; ++i) host.right[i] = static_cast<float>(1 + (i % 5));

  const UsmPointer<Matrices> device(sycl::malloc_device<Matrices>(1, queue), {queue.get_context()});
  if (!device) return "it has no memory left";
  const auto members = std::min<std::size_t>(
      kTile, queue.get_device().get_info<sycl::info::device::max_work_group_size>());
  queue.memcpy(device.get(), &host, sizeof host);
  queue.submit(
      [&](sycl::handler& handler) { queue_product(handler, {device.get(), kScale}, members); });
  queue.memcpy(host.product, device->product, sizeof host.product);
  queue.wait();

  for (int i = 0; i < kGroups * kTile; ++i) {
    float expected = 0;
    for (int k = 0; k < kSide; ++k) {
      expected +=
          kScale * host.left[(i / kSide * kSide) + k] * host.right[(k * kSide) + (i % kSide)];
    }
    if (host.product[i] != expected) {
      return concat("element ", i, " of a small known product is ", host.product[i], ", not ",
                    expected);
    }
  }
  return std::nullopt;
}

}  // namespace pyneedle
