// lu_factor, chained with the routines that take its factors.
#include "../support/check.cuh"

/// Diagonally dominant with its rows moved down by one, so that each step has to exchange two.
Problem draw_system(uint32_t n, uint32_t columns, Random& random) {
  const Dense A = tabulate(
      n, n, [&](uint32_t i, uint32_t j) { return random.next() / n + ((j + 1) % n == i ? 1.5 : 0); });
  return {A.values, random.values(n * columns), {0}};
}

/// Overwrites A with its factors, and returns its determinant.
double eliminate(Dense& A) {
  double det = 1;
  for (uint32_t k = 0; k < A.rows; ++k) {
    uint32_t pivot = k;
    for (uint32_t i = k; i < A.rows; ++i) pivot = std::abs(A(i, k)) > std::abs(A(pivot, k)) ? i : pivot;
    for (uint32_t j = 0; j < A.rows; ++j) std::swap(A(k, j), A(pivot, j));
    det *= pivot == k ? A(k, k) : -A(k, k);
    for (uint32_t i = k + 1; i < A.rows && A(k, k) != 0; ++i) {
      A(i, k) /= A(k, k);
      for (uint32_t j = k + 1; j < A.rows; ++j) A(i, j) -= A(i, k) * A(k, j);
    }
  }
  return det;
}

enum class Use { Solve, SolveTransposed, Invert, Singular };

/// `y` gets the determinant plus info, and has room for the pivots after that.
Case lu_case(const std::string& name, uint32_t n, uint32_t columns, Use use) {
  const auto draw = [=](Random& random) {
    Problem p = draw_system(n, columns, random);
    if (use == Use::Singular) std::fill_n(p.A.begin() + n, n, 0);
    p.y.resize(1 + n);
    return p;
  };
  const auto reference = [=](Problem& p) {
    Dense A = tabulate(n, n, [&](uint32_t i, uint32_t j) { return p.A[i + j * n]; });
    const Dense B = tabulate(n, columns, [&](uint32_t i, uint32_t j) {
      return use == Use::Invert ? double(i == j) : p.x[i + j * n];
    });
    // The reference solver does not pivot, so it is given the rows in their dominant order.
    const auto moved_up = [&](const Dense& M) {
      return tabulate(n, M.columns, [&](uint32_t i, uint32_t j) { return M((i + 1) % n, j); });
    };
    if (use == Use::SolveTransposed) {
      const Dense X = solve(transposed(moved_up(A), true), B);
      p.x = tabulate(n, columns, [&](uint32_t i, uint32_t j) { return X((i + n - 1) % n, j); }).values;
    } else if (use != Use::Singular) {
      p.x = solve(moved_up(A), moved_up(B)).values;
    }
    p.y.assign(1 + n, kAnything);
    p.y[0] = eliminate(A) + (use == Use::Singular ? 2 : 0);
    p.A = A.values;
  };
  return {name + format(" of order %u", n), {0, n}, draw, reference};
}

template <class Team, class T, uint32_t N, Use USE>
void check_chain(const std::string& name) {
  constexpr uint32_t K = USE == Use::Invert ? N : 2;
  check<Team, T>(
      lu_case(name, N, K, USE), ON_TEAM {
        int* pivots = reinterpret_cast<int*>(p.y + 1);
        const int info = CALL(lu_factor, (T, N), p.A, pivots);
        const T det = CALL(lu_det, (T, N), p.A, pivots);
        if (group.thread_rank() == 0) p.y[0] = det + T(info);
        if (USE == Use::Invert) CALL(lu_inverse, (T, N), p.A, pivots, p.x);
        if (USE == Use::Solve) CALL(lu_solve, (T, N, K), p.A, pivots, p.x);
        if (USE == Use::SolveTransposed) CALL(lu_solve, (T, N, K, true), p.A, pivots, p.x);
        if (USE == Use::Singular) group.sync();
      });
}

template <class Team, class T>
void check_flags() {
  check_chain<Team, T, 1, Use::Solve>("lu_solve");
  check_chain<Team, T, 3, Use::SolveTransposed>("transposed lu_solve");
  check_chain<Team, T, 4, Use::Singular>("singular lu_factor");
}

template <class Team, class T>
void check_teamwork() {
  check_chain<Team, T, 4, Use::Invert>("lu_inverse");
  check_chain<Team, T, 13, Use::Solve>("lu_solve");
}

TEST_MAIN
