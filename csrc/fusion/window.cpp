#include "fusion/window.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

namespace glass::fusion {

int64_t product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t row_length(const Shape& shape) {
  const auto last = std::find_if(shape.rbegin(), shape.rend(), [](int64_t extent) { return extent > 1; });
  return last == shape.rend() ? 1 : *last;
}

Shape without(Shape shape, int dim) {
  shape.erase(shape.begin() + dim);
  return shape;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Window Window::dense(const Shape& shape) {
  Window window{shape, Shape(shape.size(), 1)};
  for (int dim = window.rank() - 1; dim > 0; --dim)
    window.strides[dim - 1] = window.strides[dim] * shape[dim];
  return window;
}

int64_t Window::lowest() const {
  int64_t position = offset;
  for (int dim = 0; dim < rank(); ++dim) position += (shape[dim] - 1) * std::min<int64_t>(strides[dim], 0);
  return position;
}

int64_t Window::highest() const {
  int64_t position = offset;
  for (int dim = 0; dim < rank(); ++dim) position += (shape[dim] - 1) * std::max<int64_t>(strides[dim], 0);
  return position;
}

bool Window::is_dense() const {
  const Window flat = collapsed();
  return offset == 0 && (flat.rank() == 0 || flat.strides == Shape{1});
}

bool Window::broadcasts() const {
  const Shape steps = collapsed().strides;
  return std::count(steps.begin(), steps.end(), 0) > 0;
}

bool Window::is_nested() const {
  std::vector<std::pair<int64_t, int64_t>> dims;
  for (int dim = 0; dim < rank(); ++dim) {
    if (shape[dim] > 1 && strides[dim] != 0) dims.emplace_back(std::abs(strides[dim]), shape[dim]);
  }
  std::sort(dims.begin(), dims.end());
  int64_t span = 0;
  for (const auto& [stride, extent] : dims) {
    if (stride <= span) return false;
    span += (extent - 1) * stride;
  }
  return true;
}

Window Window::collapsed() const {
  Window flat{{}, {}, offset};
  for (int dim = 0; dim < rank(); ++dim) {
    if (shape[dim] == 1) continue;
    if (flat.rank() > 0 && flat.strides.back() == shape[dim] * strides[dim]) {
      flat.shape.back() *= shape[dim];
      flat.strides.back() = strides[dim];
    } else {
      flat.shape.push_back(shape[dim]);
      flat.strides.push_back(strides[dim]);
    }
  }
  return flat;
}

std::vector<int64_t> Window::positions() const {
  std::vector<int64_t> all{offset};
  for (int dim = 0; dim < rank(); ++dim) {
    std::vector<int64_t> longer;
    for (const int64_t start : all) {
      for (int64_t i = 0; i < shape[dim]; ++i) longer.push_back(start + i * strides[dim]);
    }
    all = std::move(longer);
  }
  return all;
}

bool Window::operator==(const Window& other) const {
  if (shape != other.shape || offset != other.offset) return false;
  for (int dim = 0; dim < rank(); ++dim) {
    if (shape[dim] > 1 && strides[dim] != other.strides[dim]) return false;
  }
  return true;
}

std::optional<std::vector<Window>> coordinates(const Window& window, const Shape& source) {
  std::vector<Window> all;
  Window rest = window;
  for (const int64_t unit : Window::dense(source).strides) {
    Window& digits = all.emplace_back(Window{window.shape, Shape(window.rank()), rest.offset / unit});
    rest.offset %= unit;
    for (int dim = 0; dim < window.rank(); ++dim) {
      if (window.shape[dim] > 1) digits.strides[dim] = rest.strides[dim] / unit;
      rest.strides[dim] %= unit;
    }
    // An index that left its range would carry into the next dimension.
    if (digits.lowest() < 0 || digits.highest() >= source[all.size() - 1]) return {};
  }
  return all;
}

std::optional<Window> compose(const Window& first, const Window& second) {
  const Window flat = first.collapsed();
  const auto indices = coordinates(second, flat.shape);
  if (!indices) return {};
  Window both{second.shape, Shape(second.rank()), flat.offset};
  for (int of_first = 0; of_first < flat.rank(); ++of_first) {
    const Window& index = (*indices)[of_first];
    both.offset += index.offset * flat.strides[of_first];
    for (int dim = 0; dim < both.rank(); ++dim)
      both.strides[dim] += index.strides[dim] * flat.strides[of_first];
  }
  return both;
}

}  // namespace glass::fusion
