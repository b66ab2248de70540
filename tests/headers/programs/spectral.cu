// The spectral routines. Each matrix is built from the factors that it must give back.
#include <tuple>
#include <utility>

#include "../support/check.cuh"

/// The first n columns of an orthogonal matrix near the identity, so that their signs follow our rule.
Dense draw_orthonormal(uint32_t m, uint32_t n, Random& random) {
  Dense Q = tabulate(m, n, [](uint32_t i, uint32_t j) { return double(i == j); });
  for (uint32_t p = 0; p < m; ++p) {
    for (uint32_t q = 0; q < p; ++q) {
      const double angle = 0.5 * random.next() / m, c = std::cos(angle), s = std::sin(angle);
      for (uint32_t j = 0; j < n; ++j)
        std::tie(Q(p, j), Q(q, j)) = std::pair(c * Q(p, j) - s * Q(q, j), s * Q(p, j) + c * Q(q, j));
    }
  }
  return Q;
}

/// left @ diag(values) @ right.T
Dense compose(const Dense& left, const Values& values, const Dense& right) {
  return tabulate(left.rows, left.columns, [&](uint32_t i, uint32_t j) { return left(i, j) * values[j]; }) *
         transposed(right);
}

enum class Use { Eigh, Eigenvalues, Svd, SingularValues, Polar, Qr };

/// What a routine is given, and what it must leave. `x` has the values, and `y` one or two n x n matrices.
std::pair<Problem, Problem> build(uint32_t m, uint32_t n, Use use, Random& random) {
  const Dense U = draw_orthonormal(m, n, random), V = draw_orthonormal(n, n, random);
  const Values unread(n * n, kPoison), anything(m * n, kAnything);
  const bool is_symmetric = use == Use::Eigh || use == Use::Eigenvalues;
  Values values(n);
  for (uint32_t k = 0; k < n; ++k) values[k] = is_symmetric ? 4.0 * k / n - 1.5 : 2 - 1.5 * k / n;
  Dense A = compose(U, values, is_symmetric ? U : V);
  const Values room(n, kPoison);

  if (is_symmetric) {
    A = tabulate(n, n, [&](uint32_t i, uint32_t j) { return i < j ? kPoison : A(i, j); });
    return {{A.values, room}, {use == Use::Eigh ? U.values : anything, values}};
  }
  if (use == Use::SingularValues) return {{A.values, room}, {anything, values}};
  if (use == Use::Svd) return {{A.values, room, unread}, {U.values, values, V.values}};
  if (use == Use::Polar) {
    Values factors = V.values;
    for (const double element : compose(V, values, V).values) factors.push_back(element);
    return {{A.values, room, Values(2 * n * n, kPoison)}, {(U * transposed(V)).values, values, factors}};
  }
  // A reflection turns a positive diagonal into a negative one. A square matrix's last column needs none.
  const auto sign = [&](uint32_t k) { return k + 1 < m ? -1.0 : 1.0; };
  const Dense R = tabulate(n, n, [&](uint32_t i, uint32_t j) { return i > j ? 0 : V(i, j); });
  return {{(U * R).values, {}, unread},
          {tabulate(m, n, [&](uint32_t i, uint32_t j) { return sign(j) * U(i, j); }).values,
           {},
           tabulate(n, n, [&](uint32_t i, uint32_t j) { return sign(i) * R(i, j); }).values}};
}

template <class Team, class T, uint32_t M, uint32_t N, Use USE>
void check_routine(const std::string& name) {
  // Each problem's reference is asked for straight after it is drawn.
  Problem answer;
  const auto draw = [&](Random& random) {
    Problem given;
    std::tie(given, answer) = build(M, N, USE, random);
    return given;
  };
  const auto reference = [&](Problem& p) { p = answer; };
  check<Team, T>(
      {name + format(" of %u x %u", M, N), {M, N}, draw, reference}, ON_TEAM {
        if constexpr (USE == Use::Eigh || USE == Use::Eigenvalues) {
          CALL(jacobi_eigh, (T, N, USE == Use::Eigh), p.A, p.x);
        } else if constexpr (USE == Use::Qr) {
          CALL(householder_qr, (T, M, N), p.A, p.y);
        } else {
          CALL(jacobi_svd, (T, M, N, USE != Use::SingularValues), p.A, p.x, p.y);
          if (USE == Use::Polar) CALL(polar_from_svd, (T, M, N), p.A, p.x, p.y, p.y + N * N);
        }
      });
}

template <class Team, class T>
void check_flags() {
  check_routine<Team, T, 3, 3, Use::Eigenvalues>("jacobi_eigh without vectors");
  check_routine<Team, T, 3, 2, Use::SingularValues>("jacobi_svd without vectors");
  check_routine<Team, T, 2, 1, Use::Svd>("jacobi_svd");
  check_routine<Team, T, 3, 3, Use::Qr>("householder_qr");
}

template <class Team, class T>
void check_teamwork() {
  check_routine<Team, T, 5, 5, Use::Eigh>("jacobi_eigh");
  check_routine<Team, T, 6, 4, Use::Polar>("polar_from_svd");
  check_routine<Team, T, 21, 3, Use::Qr>("householder_qr");
}

TEST_MAIN
