// The statements of a kernel's body, and for how many of them each buffer is in use.
#pragma once

#include "fusion/expressions.h"

namespace glass::fusion {

class Listing {
 public:
  // `expressions` tells it which buffers a statement names.
  explicit Listing(Expressions& expressions) : expressions_(expressions) {}

  // The number of statements so far.
  int clock() const { return clock_; }

  void line(const std::string& text) { lines_.push_back({depth_, text}); }
  // Ends a statement, up to which the buffers that its text names are in use.
  void statement(const std::string& text);
  // A statement of several lines, with one for each argument.
  void call(const std::string& start, const std::vector<std::string>& arguments);

  // `text` opens a lambda that a loop calls. Returns the clock for `close_loop`.
  int open_loop(const std::string& text);
  // Ends that lambda and opens another, in which `buffers` are declared again.
  void next_lambda(const std::string& text, const std::vector<Buffer*>& buffers);
  // What a loop reads from before it is in use until it ends.
  void close_loop(int start);

  Buffer& declare(const char* kind, const TileLayout& layout, bool is_in_registers = false, int slots = 1);
  // Its name, for the coming statement.
  const std::string& use(Buffer& buffer);

  // Gives the tiles their offsets, which `text` needs.
  MemoryUse allocate() { return fusion::allocate(buffers_); }
  std::string text() const;

 private:
  struct Line {
    int depth;
    std::string text;
    const Buffer* declared = nullptr;  // in place of text, because its offset is not yet known
  };

  Expressions& expressions_;
  std::deque<Buffer> buffers_;
  std::vector<Line> lines_;
  int depth_ = 1, clock_ = 0;
};

}  // namespace glass::fusion
