// Vectorisation across a batch. A group of items is interleaved so that each has one lane of every element,
// and an algorithm written for one item then solves them all. Lanes never mix, so a NaN stays in its own.
#pragma once

#include <array>
#include <cmath>

#include "core/cpu/elements.h"
#include "core/cpu/matrix.h"
#include "core/cpu/tasks.h"
#include "glass/detail/operands.cuh"

namespace glass::cpu {

// A cache line of lanes at any vector width: where that is several vectors, they hide each other's latency.
template <class T>
inline constexpr int kLaneCount = kCacheLineBytes / sizeof(Compute<T>);

// Below this many items, too many lanes would idle.
inline constexpr int64_t kFewestLaneItems = 4;

// One element of every item of a group, with the arithmetic of a scalar.
template <class C, int kBytes>
class Lanes {
 public:
  Lanes() = default;
  GLASS_INLINE explicit Lanes(C value) {
    // GCC makes one broadcast of this, but fills a wide vector's own constructor lane by lane.
    C values[sizeof(Part) / sizeof(C)];
    for (C& lane : values) lane = value;
    for (Part& part : parts_) part = load_bits<Part>(values);
  }

  friend GLASS_INLINE Lanes operator+(const Lanes& a, const Lanes& b) {
    return combine(a, b, [](Part& left, const Part& right) { left += right; });
  }
  friend GLASS_INLINE Lanes operator-(const Lanes& a, const Lanes& b) {
    return combine(a, b, [](Part& left, const Part& right) { left -= right; });
  }
  friend GLASS_INLINE Lanes operator*(const Lanes& a, const Lanes& b) {
    return combine(a, b, [](Part& left, const Part& right) { left *= right; });
  }
  friend GLASS_INLINE Lanes operator/(const Lanes& a, const Lanes& b) {
    return combine(a, b, [](Part& left, const Part& right) { left /= right; });
  }

  friend GLASS_INLINE Lanes operator-(const Lanes& a) { return Lanes(-1) * a; }

  friend GLASS_INLINE Lanes sqrt(const Lanes& a) {
    C values[kLaneCount<C>];
    std::memcpy(values, a.parts_, sizeof values);
    for (C& value : values) value = std::sqrt(value);
    Lanes root;
    std::memcpy(root.parts_, values, sizeof values);
    return root;
  }

  // A condition is a Lanes whose bits are all ones where it holds. These work on bits, because GCC would take
  // a comparison of wide vectors apart before it is inlined into code for a wider instruction set.
  friend GLASS_INLINE Lanes fabs(const Lanes& a) {
    return on_bits([](const Bits& bits) { return bits << 1 >> 1; }, a);
  }
  friend GLASS_INLINE Lanes copysign(const Lanes& magnitude, const Lanes& sign) {
    return on_bits([](const Bits& a, const Bits& b) { return a | (b ^ (b << 1 >> 1)); }, fabs(magnitude),
                   sign);
  }
  friend GLASS_INLINE Lanes reciprocal_power(const Lanes& a) {
    return on_bits(
        [](const Bits& bits) { return Limits<C>::kHighestPower - (bits & Limits<C>::kExponentMask); }, a);
  }
  // Neither may be a negative zero.
  friend GLASS_INLINE Lanes is_less(const Lanes& a, const Lanes& b) {
    return on_bits([](const Bits& gap) { return spread_sign(gap); }, a - b);
  }
  // For magnitudes, which have the order of their bits.
  friend GLASS_INLINE Lanes is_below(const Lanes& a, const Lanes& b) {
    return on_bits([](const Bits& left, const Bits& right) { return spread_sign(left - right); }, a, b);
  }
  friend GLASS_INLINE Lanes is_equal(const Lanes& a, const Lanes& b) {
    return on_bits([](const Bits& gap) { return spread_sign(gap - 1); }, fabs(a - b));
  }
  friend GLASS_INLINE Lanes choose(const Lanes& condition, const Lanes& then, const Lanes& otherwise) {
    return on_bits([](const Bits& mask, const Bits& a, const Bits& b) { return (a & mask) | (b & ~mask); },
                   condition, then, otherwise);
  }
  friend GLASS_INLINE bool any(const Lanes& condition) {
    uint64_t words[kCacheLineBytes / 8], all = 0;
    std::memcpy(words, condition.parts_, sizeof words);
    for (const uint64_t word : words) all |= word;
    return all != 0;
  }

 private:
  using Part = Vector<C, kBytes / sizeof(C)>;
  using Bits = Vector<typename Limits<C>::Bits, kBytes / sizeof(C)>;
  static constexpr int kParts = kCacheLineBytes / kBytes;

  template <class Update>
  static GLASS_INLINE Lanes combine(const Lanes& a, const Lanes& b, Update update) {
    Lanes result;
    for (int i = 0; i < kParts; ++i) {
      Part part = a.parts_[i];
      update(part, b.parts_[i]);
      result.parts_[i] = part;
    }
    return result;
  }

  template <class Function, class... Operands>
  static GLASS_INLINE Lanes on_bits(Function function, const Operands&... operands) {
    Lanes result;
    for (int i = 0; i < kParts; ++i)
      result.parts_[i] = bit_cast<Part>(function(bit_cast<Bits>(operands.parts_[i])...));
    return result;
  }

  static GLASS_INLINE Bits spread_sign(const Bits& bits) { return 0 - (bits >> (8 * sizeof(C) - 1)); }

  Part parts_[kParts];
};

// The matrices of one operand for a group of items.
template <class C>
struct Interleaved {
  Matrix<C> first_lane;  // has null `data` for an absent operand

  Matrix<C> lane(int index) const {
    Matrix<C> matrix = first_lane;
    matrix.data += index;
    return matrix;
  }

  template <int kBytes>
  GLASS_INLINE Matrix<Lanes<C, kBytes>> lanes(Constant<kBytes>) const {
    return {reinterpret_cast<Lanes<C, kBytes>*>(first_lane.data), first_lane.rows, first_lane.cols,
            first_lane.row_stride / kLaneCount<C>, first_lane.col_stride / kLaneCount<C>};
  }
};

// Calls `kernel` with each of the operands as a Matrix of Lanes.
template <class Kernel, class... C>
void with_lanes(const Kernel& kernel, const Interleaved<C>&... operands) {
  with_vectors(kCacheLineBytes, [&](auto bytes) { kernel(operands.lanes(bytes)...); });
}

// Copies groups of matrices between views of one shape and an interleaved buffer.
// A short group repeats its last item, so that spare lanes compute, and write back, a harmless copy.
template <class T>
class Group {
 public:
  using C = Compute<T>;
  using Offsets = std::array<int64_t, kLaneCount<T>>;

  // The buffer takes the order of `view`'s memory, which makes that the fastest to copy.
  explicit Group(const View& view);

  // For lanes that are the lines from `first` on, of `count` that lie `stride` apart from `origin`.
  static Offsets offsets_along(int64_t origin, int64_t stride, int64_t first, int64_t count) {
    Offsets offsets;
    for (int lane = 0; lane < kLaneCount<T>; ++lane)
      offsets[lane] = origin + std::min(first + lane, count - 1) * stride;
    return offsets;
  }

  const Interleaved<C>& matrices() const { return matrices_; }

  // Each lane's matrix is `view` moved on by its offset. Nothing is loaded from an absent operand.
  void load(const View& view, const Offsets& offsets);
  void store(const View& view, const Offsets& offsets) const;

  // The lanes are the batch's items from `first` on.
  void load(const View& view, const Batch& batch, int64_t first);
  void store(const View& view, const Batch& batch, int64_t first) const;

 private:
  bool row_major_;
  Scratch<C> buffer_;
  Interleaved<C> matrices_;
};

// Runs body(begin, end) over the batch's items, which each cost `work`, cutting only between groups.
template <class T, class Body>
void run_groups(const Batch& batch, int64_t work, const Body& body) {
  run_blocks(batch.count, kLaneCount<T>, work, body);
}

// The last step of a product: out = alpha * product(i, j) + beta * addend inside `keep`, and 0 outside it.
template <class L, class C, class Product>
GLASS_INLINE void write_lanes(Matrix<L> out, Triangle keep, C alpha, const Product& product, C beta,
                              Matrix<L> addend) {
  for (int64_t i = 0; i < out.rows; ++i) {
    for (int64_t j = 0; j < out.cols; ++j) {
      L value(0);
      if (keep == Triangle::Full || contains(keep, i, j)) {
        value = L(alpha) * product(i, j);
        if (addend.data) value = value + L(beta) * addend(i, j);
      }
      out(i, j) = value;
    }
  }
}

// Runs a batch of products of two operands, with an optional addend.
// kernel(left, right, addend, out) gets a group's interleaved matrices.
template <class T, class Kernel>
void multiply_groups(const Batch& batch, const View& left, const View& right, const View& addend,
                     const View& out, const Kernel& kernel) {
  run_groups<T>(batch, left.rows * left.cols + out.rows * out.cols, [&](int64_t begin, int64_t end) {
    Group<T> lefts(left), rights(right), addends(addend), outs(out);
    for (int64_t first = begin; first < end; first += kLaneCount<T>) {
      lefts.load(left, batch, first);
      rights.load(right, batch, first);
      addends.load(addend, batch, first);
      with_lanes(kernel, lefts.matrices(), rights.matrices(), addends.matrices(), outs.matrices());
      outs.store(out, batch, first);
    }
  });
}

}  // namespace glass::cpu

template <class C, int kBytes>
struct glass::detail::Limits<glass::cpu::Lanes<C, kBytes>> : Limits<C> {};
