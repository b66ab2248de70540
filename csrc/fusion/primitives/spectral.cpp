// The spectral primitives. Their rules are those of the operators, which csrc/ops/spectral/ explains, for a
// matrix that is square or tall.
#include "fusion/terms.h"

namespace glass::fusion {
namespace {

Value gaps_of(const Value& values) { return as_row(values) - as_column(values); }
Value sums_of(const Value& values) { return as_row(values) + as_column(values); }
Value is_zero_matrix(const Value& M) { return as_matrix(all_zero(1 - all_zero(M, -1), -1)); }
Value first_columns(const Value& M, int64_t count) { return slice(M, -1, 0, count); }
Value later_columns(const Value& M, int64_t first) { return slice(M, -1, first, M.extent(-1) - first); }
Value later_rows(const Value& M, int64_t first) { return slice(M, -2, first, M.extent(-2) - first); }
Value off_diagonal(const Value& M) { return where(identity(M.extent(-1)), 0, M); }

// numerator / denominator, but 0 for a 0 / 0 that `vanishes` marks.
Value quotient(const Value& numerator, const Value& denominator, const Value& vanishes) {
  return numerator / (denominator + vanishes * equal(denominator, 0));
}

Value quotient(const Value& numerator, const Value& denominator) {
  return quotient(numerator, denominator, equal(numerator, 0));
}

// The diagonal, and the pairs of vectors that a loss does not use.
Value idle_pairs(const Value& is_unused) {
  return where(identity(is_unused.extent(-1)), 1, as_row(is_unused) * as_column(is_unused));
}

// The same vectors, but with a derivative of NaN where two values are tied, or with `or_zero` where one is 0.
Value nondifferentiable_at_ties(const Value& values, const Value& vectors, bool or_zero = false) {
  const int64_t n = values.extent(-1);
  const auto root_of = [](const Value& gaps) {
    return sum(pointwise("sqrt", {pointwise("abs", {gaps})}), -1);
  };
  Value roots = or_zero ? root_of(values) : Value();
  if (n > 1) roots = roots + root_of(slice(values, -1, 1, n - 1) - slice(values, -1, 0, n - 1));
  return call("with_derivative", {vectors, vectors + as_matrix(roots) * 0})[0];
}

Values eigh_jvp(const NodeRef& node, const Values& d) {
  const Value values{node}, V = nondifferentiable_at_ties(values, {node, 1});
  const Value P = symmetric_part(times(transposed(V), times(d[0], V)));
  return {diagonal(P), times(V, quotient(off_diagonal(P), gaps_of(values)))};
}

Values eigh_vjp(const NodeRef& node, const Values& g) {
  const Value values{node}, V = nondifferentiable_at_ties(values, {node, 1});
  if (!g[1]) return {times(V * as_row(g[0]), transposed(V))};
  const Value turn = minus_transpose(times(transposed(V), g[1])) * 0.5;
  const Value inner = quotient(turn, gaps_of(values), idle_pairs(all_zero(g[1], -2)));
  return {times(times(V, where(identity(V.extent(-1)), as_row(g[0]), inner)), transposed(V))};
}

// `extra` has the columns of a full U beyond the first n.
struct SingularFactors {
  explicit SingularFactors(const NodeRef& node)
      : S{node, 1}, n(S.extent(-1)), is_tall(node->operands[0].extent(-2) > n) {
    const Value whole = nondifferentiable_at_ties(S, {node}, is_tall);
    U = first_columns(whole, n);
    V = nondifferentiable_at_ties(S, {node, 2}, is_tall);
    if (whole.extent(-1) > n) extra = later_columns(whole, n);
  }

  Value U, S, V, extra;
  int64_t n;
  bool is_tall;
};

Values svd_jvp(const NodeRef& node, const Values& d) {
  const SingularFactors A(node);
  const Value dA_V = times(d[0], A.V), P = times(transposed(A.U), dA_V);
  const Value together = quotient(off_diagonal(P + transposed(P)), gaps_of(A.S) * 2);
  const Value apart = quotient(minus_transpose(P), sums_of(A.S) * 2);
  const Value outside = A.is_tall ? quotient(dA_V - times(A.U, P), as_row(A.S)) : Value();
  Value dU = times(A.U, together + apart) + outside;
  if (A.extra) dU = cat(dU, -times(A.U, times(transposed(outside), A.extra)), -1);
  return {dU, diagonal(P), times(A.V, together - apart)};
}

Values svd_vjp(const NodeRef& node, const Values& g) {
  const SingularFactors A(node);
  if (!g[0] && !g[2]) return {times(A.U * as_row(g[1]), transposed(A.V))};
  const Value of_U = first_columns(g[0], A.n), within = times(transposed(A.U), of_U);
  const Value is_unused_in_U = of_U ? all_zero(of_U, -2) : number(1);
  const Value idle = idle_pairs(is_unused_in_U * (g[2] ? all_zero(g[2], -2) : number(1)));
  const Value J = minus_transpose(within), K = minus_transpose(times(transposed(A.V), g[2]));
  const Value together = quotient(J + K, gaps_of(A.S) * 2, idle);
  const Value inner = together + quotient(J - K, sums_of(A.S) * 2, idle);

  Value outside;
  if (of_U && A.is_tall) {
    Value is_still = as_row(is_unused_in_U);
    outside = of_U - times(A.U, within);
    if (A.extra) {
      const Value of_extra = later_columns(g[0], A.n);
      outside = outside - times(A.extra, times(transposed(of_extra), A.U));
      is_still = is_still * is_zero_matrix(of_extra);
    }
    outside = quotient(outside, as_row(A.S), is_still);
  }
  return {times(times(A.U, where(identity(A.n), as_row(g[1]), inner)) + outside, transposed(A.V))};
}

// The reduced factors, of a matrix that may be wide too.
struct QrFactors {
  explicit QrFactors(const NodeRef& node)
      : m(node->operands[0].extent(-2)),
        n(node->operands[0].extent(-1)),
        k(std::min(m, n)),
        is_completed(Value{node}.extent(-1) > k),
        Q(first_columns({node}, k)),
        R(slice({node, 1}, -2, 0, k)) {}

  int64_t m, n, k;
  bool is_completed;
  Value Q, R;
};

// The extra columns of a complete Q are E[:, n:] + B @ Z, where E is the identity.
struct QrCompletion {
  QrCompletion(const QrFactors& A, const Value& is_unused)
      : B(band(A.m, A.n, 0, 0) - A.Q),
        S(where(is_unused, identity(A.n), slice(B, -2, 0, A.n))),
        Z(solve(S, transposed(later_rows(A.Q, A.n)), /*transpose=*/true)) {}

  Value B, S, Z;
};

Values qr_jvp(const NodeRef& node, const Values& d) {
  const QrFactors A(node);
  const Value ratio =
      transposed(solve_lower(transposed(first_columns(A.R, A.k)), transposed(first_columns(d[0], A.k))));
  const Value F = times(transposed(A.Q), ratio), turn = minus_transpose(lower(F, -1));
  const Value dQ = A.m > A.n ? times(A.Q, turn - F) + ratio : times(A.Q, turn);
  const Value whole = times(transposed(A.Q), d[0]), dR = upper(whole - times(turn, A.R));
  if (!A.is_completed) return {dQ, dR};
  const QrCompletion extra(A, is_zero_matrix(dQ));
  const Value of_S = times(transposed(slice(dQ, -2, 0, A.n)), extra.Z);
  const Value dZ = solve(extra.S, of_S + transposed(later_rows(dQ, A.n)), /*transpose=*/true);
  const Value first = times(extra.B, dZ);
  return {cat(dQ, first - times(dQ, extra.Z), -1), cat(dR, zeros(later_rows(dQ, A.n).shape()), -2)};
}

// T, with 1 for each zero on its diagonal from which on the columns of `g` are zero.
Value solvable_for(const Value& g, const Value& T) {
  const int64_t n = T.extent(-1);
  const Value is_beyond = all_zero(band(n, n, -n, 0) * as_row(1 - all_zero(g, -2)), -1);
  return T + identity(n) * as_row(is_beyond) * equal(T, 0);
}

Values qr_vjp(const NodeRef& node, const Values& g) {
  const QrFactors A(node);
  Value of_Q = first_columns(g[0], A.k);
  if (A.is_completed && of_Q) {
    const Value of_extra = later_columns(g[0], A.n);
    const QrCompletion extra(A, is_zero_matrix(of_extra));
    const Value Y_T = transposed(solve(extra.S, times(transposed(extra.B), of_extra)));
    of_Q = of_Q + cat(times(extra.Z, Y_T), Y_T, -2);
    of_Q = of_Q - times(of_extra, transposed(extra.Z));
  }
  const Value of_R = upper(slice(g[1], -2, 0, A.k)), within = times(transposed(A.Q), of_Q);
  const Value outside = A.m > A.n ? of_Q - times(A.Q, within) : Value();
  const Value of_ratio =
      times(A.Q, lower(minus_transpose(within - times(of_R, transposed(A.R))), -1)) + outside;
  const Value T = solvable_for(of_ratio, first_columns(A.R, A.k));
  const Shape& shape = node->operands[0].shape();
  const Value leading =
      embed(zeros(shape), transposed(solve_upper(T, transposed(of_ratio))), slice_of(shape, -1, 0, A.k));
  return {leading + times(A.Q, of_R)};
}

Value solve_skew(const Value& H, const Value& C) { return call_batched("solve_skew", {H, C})[0]; }

// The part of M that is outside the span of a tall U, times inv(H). `within` is U.mT @ M.
Value outside_span(const Value& U, const Value& H, const Value& M, const Value& within) {
  if (!M || U.extent(-2) == U.extent(-1)) return {};
  // An item with nothing to solve for may be singular.
  const Value is_idle = is_zero_matrix(M) * as_matrix(call("lu", {H}, {{/*pivoting=*/true}})[2]);
  return transposed(solve(where(is_idle, identity(H.extent(-1)), H), transposed(M - times(U, within))));
}

Values polar_jvp(const NodeRef& node, const Values& d) {
  const Value U{node}, H{node, 1}, within = times(transposed(U), d[0]), turn = solve_skew(H, within);
  const Value outside = outside_span(U, H, d[0], within);
  return {times(U, turn) + outside, symmetric_part(within - times(turn, H))};
}

Values polar_vjp(const NodeRef& node, const Values& g) {
  const Value U{node}, H{node, 1}, of_H = symmetric_part(g[1]), within = times(transposed(U), g[0]);
  const Value outside = outside_span(U, H, g[0], within);
  return {times(U, solve_skew(H, within - times(of_H, H)) + of_H) + outside};
}

Values expand_solve_skew(const Node& node) {
  const Values eigen = call("eigh", {node.operands[0]});
  const Value &V = eigen[1], turn = minus_transpose(times(transposed(V), times(node.operands[1], V)));
  return {times(times(V, quotient(turn, sums_of(eigen[0]))), transposed(V))};
}

}  // namespace

std::vector<Primitive> spectral_primitives() {
  constexpr bool kTall = true;
  return {
      Primitive("eigh", Form::Routine, "nn->n,nn").factors().derivatives(eigh_jvp, eigh_vjp),

      // U, the singular values and V
      Primitive("svd", Form::Routine, "mn->mn,n,nn").factors(kTall).derivatives(svd_jvp, svd_vjp),
      Primitive("full_svd", Form::Routine, "mn->mm,n,nn").factors(kTall).derivatives(svd_jvp, svd_vjp),

      Primitive("qr", Form::Routine, "mn->mk,kn").factors().derivatives(qr_jvp, qr_vjp),
      Primitive("full_qr", Form::Routine, "mn->mm,mn").factors(kTall).derivatives(qr_jvp, qr_vjp),

      Primitive("polar", Form::Composite, "mn->mn,nn")
          .factors(kTall)
          .derivatives(polar_jvp, polar_vjp)
          .expands([](const Node& node) -> Values {
            const Values svd = call("svd", node.operands);
            const Value V_T = transposed(svd[2]);
            return {times(svd[0], V_T), symmetric_part(times(svd[2] * as_row(svd[1]), V_T))};
          }),

      // The skew X that solves H @ X + X @ H = C - C.mT, for a symmetric H.
      Primitive("solve_skew", Form::Composite, "nn,nn->nn")
          .factors()
          .derivatives(
              [](const NodeRef& node, const Values& d) -> Values {
                return {solve_skew(node->operands[0], d[1] - times(symmetric_part(d[0]), {node}))};
              },
              [](const NodeRef& node, const Values& g) -> Values {
                const Value of_C = solve_skew(node->operands[0], g[0]);
                return {symmetric_part(times(of_C, {node})), of_C};
              })
          .expands(expand_solve_skew),
  };
}

}  // namespace glass::fusion
