// Strided windows onto dense arrays, which is how a program slices, transposes, broadcasts and reshapes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace glass::fusion {

using Shape = std::vector<int64_t>;

int64_t product(const Shape& shape);
// The last extent above 1, or else 1.
int64_t row_length(const Shape& shape);
Shape without(Shape shape, int dim);
Shape joined(Shape first, const Shape& second);

// Element (i, j, ...) of a window is element offset + i * strides[0] + j * strides[1] + ... of its source, in
// row-major order. Strides may be 0 or negative.
struct Window {
  Shape shape, strides;
  int64_t offset = 0;

  static Window dense(const Shape& shape);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t lowest() const;
  int64_t highest() const;
  // Whether it has the first elements of its source, in their order.
  bool is_dense() const;
  bool broadcasts() const;
  // Whether only its strides of 0 repeat an element. Some windows that interleave are also refused.
  bool is_nested() const;
  // The same elements in the same order, in as few dimensions as possible.
  Window collapsed() const;
  // The source's element for each of this window's.
  std::vector<int64_t> positions() const;

  bool operator==(const Window& other) const;
};

// For each dimension of a source of this shape, the index along it of each element of `window`. Empty if
// those are not linear in the window's indices, as when a reshape has joined two dimensions.
std::optional<std::vector<Window>> coordinates(const Window& window, const Shape& source);

// The window onto the source of `first` that has the same elements as `second`, a window onto `first`.
std::optional<Window> compose(const Window& first, const Window& second);

}  // namespace glass::fusion
