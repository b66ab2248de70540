#pragma once

#include <initializer_list>

#include "core/cpu/simd.h"
#include "core/view.h"

namespace glass::cpu {

// Asks for an item's operands a few cache lines at a time, so that they arrive during the arithmetic on the
// item before. It takes them to be dense, which is harmless when they are not.
class Prefetcher {
 public:
  Prefetcher() = default;

  template <class T>
  Prefetcher(Tag<T>, const Batch& batch, int64_t item, const View& left, const View& right, const View& out) {
    if (item >= batch.count) return;
    Stream* stream = streams_;
    for (const View* view : {&left, &right, &out}) {
      *stream++ = {view->item<T>(batch, static_cast<uint32_t>(item)),
                   view->rows * view->cols * int64_t{sizeof(T)}};
    }
  }

  // Moves on by this many cache lines of each operand.
  GLASS_INLINE void advance(int64_t lines) {
    for (const Stream& stream : streams_) {
      if (bytes_done_ >= stream.bytes) continue;
      for (int64_t line = 0; line < lines; ++line) {
        prefetch(static_cast<const char*>(stream.data), bytes_done_ + line * kCacheLineBytes);
      }
    }
    bytes_done_ += lines * kCacheLineBytes;
  }

 private:
  struct Stream {
    const void* data = nullptr;
    int64_t bytes = 0;
  };
  Stream streams_[3];
  int64_t bytes_done_ = 0;
};

}  // namespace glass::cpu
