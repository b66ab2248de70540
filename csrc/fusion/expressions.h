// The C++ expression for an element of a value. Only numbers and the generator's own names go into one.
#pragma once

#include "fusion/buffers.h"

namespace glass::fusion {

// A position among a value's elements, in row-major order: a window whose indices are C++ expressions.
struct Index {
  static Index of(const Shape& shape, const std::vector<std::string>& variables) {
    return {Window::dense(shape), variables};
  }

  // The position in the source of `onto`, of which this is an element.
  Index through(const Window& onto) const;
  std::string text() const;

  Window window;
  std::vector<std::string> variables;
};

std::string_view c_type(Stored stored);
std::string text_of(const Length& length);

class Expressions {
 public:
  std::string element(const Value& value, const Index& index);
  // The element of a buffer, as something to read or assign to.
  std::string place(Buffer& buffer, const Index& index);

  Stored computed_in = Stored::Float32;
  // The values that need not be computed: those in buffers, and a routine's result as it is written.
  std::map<Value, Buffer*> buffers;
  std::map<Value, std::string> names;
  // Each place that has been written out since this was last cleared.
  std::vector<std::pair<Buffer*, std::string>> accesses;
  // Definitions of the constant arrays that expressions read.
  std::string tables;

 private:
  std::string computed(const Node& node, const Index& index);
  std::string table(std::string_view type, const std::vector<std::string>& elements);

  std::map<std::string, std::string> table_names_;
};

}  // namespace glass::fusion
