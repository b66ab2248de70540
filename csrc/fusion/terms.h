// The terms that passes and derivative rules are written in. They broadcast as PyTorch does, count negative
// dimensions from the end, and fold what is trivial. Where one is linear in a value, that may be zero.
#pragma once

#include "fusion/primitive.h"

namespace glass::fusion {

// The node's results, or what its primitive folds it to.
Values folded(const NodeRef& node);
Values call(std::string_view primitive, Values operands, Attributes attributes = {});

// An `input` node.
Value variable(const ValueType& type);
Value number(double value);
Value zeros(const Shape& shape);
Value or_zeros(const Value& value, const Value& like);
// The number that all elements equal, if that is known.
std::optional<double> uniform_number(const Value& value);

// 1 where lowest <= row - column <= highest, and else 0.
Value band(int64_t rows, int64_t columns, int64_t lowest, int64_t highest);
inline Value identity(int64_t order) { return band(order, order, 0, 0); }

// The window of a `view` or an `embed`.
Window window_of(const Node& node);
Value view(const Value& x, const Window& window);
// `base`, with `part` in the place of that window.
Value embed(const Value& base, const Value& part, const Window& window);
// The transpose of `view`, for a source of this shape.
Value unview(const Value& x, const Window& window, const Shape& source);

Value reshape(const Value& x, const Shape& shape);
Value broadcast(const Value& x, const Shape& shape);
Value unsqueeze(const Value& x, int dim);
Value transposed(const Value& x);
Value flipped(const Value& x, int dim);
Window slice_of(const Shape& shape, int dim, int64_t first, int64_t count);
Value slice(const Value& x, int dim, int64_t first, int64_t count);
Value cat(const Value& first, const Value& second, int dim);
Value diagonal(const Value& x);
inline Value as_row(const Value& vectors) { return unsqueeze(vectors, -2); }
inline Value as_column(const Value& vectors) { return unsqueeze(vectors, -1); }
inline Value as_matrix(const Value& numbers) { return as_row(as_column(numbers)); }

// An operand of a pointwise term: a value or a number.
struct Term : Value {
  Term(const Value& value) : Value(value) {}
  Term(double value) : Value(number(value)) {}
};

Value pointwise(std::string_view primitive, const std::vector<Term>& operands);
Value operator+(const Term& a, const Term& b);
Value operator-(const Term& a, const Term& b);
Value operator*(const Term& a, const Term& b);
Value operator/(const Term& a, const Term& b);
Value operator-(const Value& a);
Value where(const Value& condition, const Term& then, const Term& otherwise);
inline Value equal(const Term& a, const Term& b) { return pointwise("eq", {a, b}); }
inline Value less(const Term& a, const Term& b) { return pointwise("lt", {a, b}); }

Value reduce(std::string_view primitive, const Value& x, int dim);
inline Value sum(const Value& x, int dim) { return reduce("sum", x, dim); }
inline Value all_zero(const Value& x, int dim) { return equal(reduce("max", 1 - equal(x, 0), dim), 0); }
inline Value inner_product(const Value& A, const Value& B) { return sum(sum(A * B, -1), -1); }

// A primitive with a signature, whose operands' batch dimensions broadcast.
Values call_batched(std::string_view primitive, Values operands, const Shape& flags = {});
Value times(const Value& A, const Value& B);
// As tril(A, last) and triu(A).
Value lower(const Value& A, int64_t last = 0);
Value upper(const Value& A);
Value solve_lower(const Value& L, const Value& B, bool unit = false);
Value solve_upper(const Value& U, const Value& B, bool unit = false);
Value solve(const Value& A, const Value& B, bool transpose = false);
inline Value minus_transpose(const Value& M) { return M - transposed(M); }
inline Value symmetric_part(const Value& M) { return (M + transposed(M)) * 0.5; }

// At step t this reads element t + first of a sequence, or with `backwards` first - t. Beyond its ends that
// gives zeros.
struct Shift {
  bool backwards = false;
  Length first = {};

  static Shift of(const Node& step) {
    return {step.attributes[0][0] != 0, checked_length(step.attributes[1])};
  }
  bool is_none() const { return !backwards && first == Length{}; }
  Shift inverse() const { return backwards ? *this : Shift{false, {-1, -first.offset}}; }
};

// The symbol in a node's number of steps, or -1.
int64_t symbol_of(const Node& node);

Value carry(const Value& initial);
Value step(const Value& sequence, const Shift& shift = {});
// The sequence of what `at_step` is at each step. It depends on no carry.
Value sequence_of(const Value& at_step, const Length& length);

}  // namespace glass::fusion
