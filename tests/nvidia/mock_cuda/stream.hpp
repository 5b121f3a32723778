// Streams that run their work as late as the rules allow, so that a missing wait shows.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "settings.hpp"

namespace mock_cuda {

class Stream;

// The work that a stream had been given at some moment.
struct Marker {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

// A card's primary context.
struct Context {
  Card card;
  int device;
  int retains = 0;
  CUresult fault = CUDA_SUCCESS;  // A kernel's fault lasts as long as the process.
  std::shared_ptr<Stream> null_stream{};
  std::vector<std::shared_ptr<Stream>> streams{};  // With the destroyed ones that still have work.

  void finish();
  void report_fault() const {
    if (fault != CUDA_SUCCESS) throw Failure{fault};
  }
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  // A blocking stream and the null stream wait for each other's earlier work.
  static std::shared_ptr<Stream> create(Context& context, bool blocking);
  Stream(Context& owner, bool blocking) : context(owner), blocking_(blocking) {}

  // The action may throw a Fault. `held_bytes` is the memory that it keeps until it has run.
  void submit(std::function<void()> action, size_t held_bytes = 0);
  void wait_for(const Marker& marker);
  Marker mark() { return {shared_from_this(), submitted_}; }
  // The work of other streams that the next submission would wait for unasked.
  std::vector<Marker> implicit_dependencies() const;

  bool finished(uint64_t count) const { return finished_ >= count; }
  void finish(uint64_t count);
  void finish() { finish(submitted_); }
  // Runs only what an earlier poll asked about: callers meet "not ready", and a loop still ends.
  bool poll(uint64_t count);

  // When the last finished work would have ended, had none of it been put off.
  double milliseconds() const { return milliseconds_; }

  Context& context;

 private:
  struct Work {
    std::function<void()> action;
    std::vector<Marker> after;
    size_t held_bytes;
    double submitted_at;
  };

  void push(Work work);
  void run(const Work& work);

  bool blocking_;
  std::list<Work> backlog_;
  size_t held_bytes_ = 0;
  uint64_t submitted_ = 0;
  uint64_t polled_ = 0;
  uint64_t finished_ = 0;
  double milliseconds_ = 0;
};

struct Event {
  Context& context;
  bool timed;
  Marker marker{};  // Without a stream until it is recorded.
  std::shared_ptr<double> milliseconds{};

  void record(Stream& stream);
};

}  // namespace mock_cuda
