// Sums, products, solves and determinants. Their derivatives are those of the operators.
#include <cmath>

#include "fusion/terms.h"

namespace glass::fusion {
namespace {

bool flag_of(const Node& node) { return node.attributes[0][0] != 0; }

Value fold_reduction(const Node& node) {
  const Value& x = node.operands[0];
  return x.extent(-1) == 1 ? reshape(x, node.results[0].shape) : Value();
}

// An outer product is pointwise, and so need never be stored.
Value fold_matmul(const Node& node) {
  return node.operands[0].extent(-1) == 1 ? node.operands[0] * node.operands[1] : Value();
}

Values solve_lower_jvp(const NodeRef& node, const Values& d) {
  const bool unit = flag_of(*node);
  return {solve_lower(node->operands[0], d[1] - times(lower(d[0], -unit), {node}), unit)};
}

Values solve_lower_vjp(const NodeRef& node, const Values& g) {
  const bool unit = flag_of(*node);
  const Value of_B = solve_upper(transposed(node->operands[0]), g[0], unit);
  return {-lower(times(of_B, transposed({node})), -unit), of_B};
}

// With F = inv(L) @ dA @ inv(L).mT, L moves by L times the lower triangle of F, with half of its diagonal.
Values cholesky_jvp(const NodeRef& node, const Values& d) {
  const Value L{node}, F = solve_lower(L, transposed(solve_lower(L, symmetric_part(d[0]))));
  return {times(L, where(identity(L.extent(-1)), F * 0.5, lower(F)))};
}

Value solve_spd(const Value& A, const Value& B) { return call_batched("solve_spd", {A, B})[0]; }

// A matrix that is only broadcast is factored once.
Values factor_once(std::string_view primitive, const Value& A, const Shape& flags = {}) {
  if (!A.is("view")) return call_batched(primitive, {A}, flags);
  Window window = window_of(*A.node);
  for (int dim = 0; dim + 2 < window.rank(); ++dim) {
    if (window.strides[dim] == 0) window.shape[dim] = 1;
  }
  return call_batched(primitive, {view(A.node->operands[0], window)}, flags);
}

Values expand_solve_spd(const Node& node) {
  const Value L = factor_once("cholesky", node.operands[0])[0];
  return {solve_upper(transposed(L), solve_lower(L, node.operands[1]))};
}

// P @ B, or P.mT @ B, where P @ A = L @ U.
Value exchange_rows(const Value& pivots, const Value& B, bool undo) {
  return call_batched("exchange", {pivots, B}, {undo})[0];
}

// With F = inv(L) @ P @ dA @ inv(U), the tangents are dL = L @ tril(F, -1) and dU = triu(F) @ U.
Values lu_jvp(const NodeRef& node, const Values& d) {
  const Value LU{node}, half = solve_lower(LU, exchange_rows({node, 1}, d[0], false), /*unit=*/true);
  const Value F = transposed(solve_lower(transposed(LU), transposed(half))), below = lower(F, -1);
  return {times(lower(LU, -1), below) + below + times(upper(F), upper(LU))};
}

Values factor_lu(const Value& A) { return factor_once("lu", A, {/*pivoting=*/true}); }

// Solves for B with a `solve` node's matrix, or with its transpose. If it found the inverse, that is a
// product.
Value solve_again(const NodeRef& node, const Value& B, bool transpose) {
  const Value& given = node->operands[1];
  const int64_t n = given.extent(-1);
  const bool is_inverse = given.is("band") && given.node->attributes[0] == Shape{n, n, 0, 0};
  if (is_inverse) return times(transpose ? transposed({node}) : Value{node}, B);
  return solve(node->operands[0], B, transpose != flag_of(*node));
}

Values solve_jvp(const NodeRef& node, const Values& d) {
  return {solve_again(node, d[1] - times(flag_of(*node) ? transposed(d[0]) : d[0], {node}), false)};
}

Values solve_vjp(const NodeRef& node, const Values& g) {
  const Value X{node}, of_B = solve_again(node, g[0], true);
  return {-(flag_of(*node) ? times(X, transposed(of_B)) : times(of_B, transposed(X))), of_B};
}

Values expand_solve(const Node& node) {
  const Values factors = factor_lu(node.operands[0]);
  const Value &LU = factors[0], &pivots = factors[1], &B = node.operands[1];
  const Value X =
      flag_of(node)
          ? exchange_rows(pivots, solve_upper(transposed(LU), solve_lower(transposed(LU), B), true), true)
          : solve_upper(LU, solve_lower(LU, exchange_rows(pivots, B, false), true));
  return {where(as_matrix(factors[2]), NAN, X)};
}

Values from_factors(std::string_view primitive, const Node& node) {
  const Values factors = call_batched("lu", node.operands, {/*pivoting=*/true});
  return call(primitive, {factors[0], factors[1]});
}

// A cofactor is linear in each column but its own, so this holds where A is singular too. Being a second
// derivative, it is its own transpose.
Values cofactors_derivative(const NodeRef& node, const Values& d) {
  const Value is_replaced = as_row(identity(d[0].extent(-1)));
  const Value replaced = where(is_replaced, unsqueeze(d[0], -3), unsqueeze(node->operands[0], -3));
  return {sum(where(is_replaced, 0, call("cofactors", {replaced})[0]), -3)};
}

}  // namespace

std::vector<Primitive> linear_primitives() {
  return {
      Primitive("sum", Form::Routine, "n->")
          .derivatives([](const NodeRef&, const Values& d) { return call("sum", d); },
                       [](const NodeRef& node, const Values& g) -> Values {
                         return {broadcast(as_column(g[0]), node->operands[0].shape())};
                       })
          .folds(fold_reduction),

      // The derivative at a tie depends on all the dimensions that are reduced, so the tracer supplies it.
      Primitive("max", Form::Routine, "n->"),

      Primitive("matmul", Form::Routine, "mk,kn->mn")
          .derivatives(
              [](const NodeRef& node, const Values& d) -> Values {
                const Value first = times(d[0], node->operands[1]);
                return {first + times(node->operands[0], d[1])};
              },
              [](const NodeRef& node, const Values& g) -> Values {
                return {times(g[0], transposed(node->operands[1])),
                        times(transposed(node->operands[0]), g[0])};
              })
          .folds(fold_matmul),

      // [the diagonal is ones]
      Primitive("solve_lower", Form::Routine, "nn,nk->nk", 1)
          .factors()
          .derivatives(solve_lower_jvp, solve_lower_vjp),

      // L and info
      Primitive("cholesky", Form::Routine, "nn->nn,").factors().derivatives(cholesky_jvp).differentiable(1),

      Primitive("solve_spd", Form::Composite, "nn,nk->nk")
          .factors()
          .derivatives([](const NodeRef& node, const Values& d)
                           -> Values { return {solve_spd(node->operands[0], d[1] - times(d[0], {node}))}; },
                       [](const NodeRef& node, const Values& g) -> Values {
                         const Value of_B = solve_spd(node->operands[0], g[0]);
                         return {-times(of_B, transposed({node})), of_B};
                       })
          .expands(expand_solve_spd),

      // [pivoting] LU, pivots from 0, and info
      Primitive("lu", Form::Routine, "nn->nn,n,", 1).factors().derivatives(lu_jvp).differentiable(1),

      // [undo]
      Primitive("exchange", Form::Routine, "n,nk->nk", 1)
          .factors()
          .derivatives([](const NodeRef& node, const Values& d)
                           -> Values { return {exchange_rows(node->operands[0], d[1], flag_of(*node))}; },
                       [](const NodeRef& node, const Values& g) -> Values {
                         return {Value(), exchange_rows(node->operands[0], g[0], !flag_of(*node))};
                       }),

      // [transpose] Either way the same factors serve, so a backward pass finds them once.
      Primitive("solve", Form::Composite, "nn,nk->nk", 1)
          .factors()
          .derivatives(solve_jvp, solve_vjp)
          .expands(expand_solve),

      Primitive("det", Form::Composite, "nn->")
          .factors()
          .derivatives([](const NodeRef& node, const Values& d) -> Values {
            return {inner_product(call("cofactors", node->operands)[0], d[0])};
          })
          .expands([](const Node& node) -> Values { return {from_factors("lu_det", node)[0]}; }),

      // The logarithm and the sign.
      Primitive("slogdet", Form::Composite, "nn->,")
          .factors()
          .derivatives([](const NodeRef& node, const Values& d) -> Values {
            return {inner_product(transposed(solve(node->operands[0], identity(d[0].extent(-1)))), d[0])};
          })
          .differentiable(1)
          .expands([](const Node& node) -> Values {
            const Values all = from_factors("lu_det", node);
            return {all[1], all[2]};
          }),

      Primitive("cofactors", Form::Composite, "nn->nn")
          .factors()
          .derivatives(cofactors_derivative, cofactors_derivative)
          .expands([](const Node& node) { return from_factors("lu_cofactors", node); }),

      Primitive("lu_det", Form::Routine, "nn,n->,,").factors(),
      Primitive("lu_cofactors", Form::Routine, "nn,n->nn").factors(),
  };
}

}  // namespace glass::fusion
