// PyTorch's functorch headers include this library, which its wheels do not ship. They use it only to
// serialise an interpreter, which we never do, so declarations are enough.
#pragma once

#include <string>

namespace nlohmann {

struct json {
  json();
  template <class T>
  json(const T& value);

  static json parse(const std::string& text);
  std::string dump() const;
  template <class T>
  T get() const;
};

}  // namespace nlohmann
