// gemv_segmented. The scaled terms and their scalars follow the vectors in `x`.
#include "../support/check.cuh"

constexpr uint32_t kM = 5;
constexpr uint32_t kN = 3;
constexpr uint32_t kPaddedStride = 7;
constexpr uint32_t kSegments = 9;
constexpr uint32_t kSlot = 6;  // Longer than either vector, so some of `y` belongs to no segment.
constexpr uint32_t kTerms = kSegments * kSlot;
constexpr uint32_t kScalars = 2 * kTerms;

template <class Integer>
struct Offsets {
  GLASS_HOST_DEVICE Offsets(uint32_t stride, bool overlap) {
    for (uint32_t k = 0; k < kSegments; ++k) {
      a[k] = Integer(k * 4 % kSegments * stride * kN);
      x[k] = Integer(k / 2 * kSlot);
      y[k] = Integer(overlap ? k % 4 : k * 2 % kSegments * kSlot);
      s[k] = Integer((kSegments - 1 - k) * kSlot);
    }
  }
  Integer a[kSegments], x[kSegments], y[kSegments], s[kSegments];
};

Case segmented_case(const std::string& name, uint32_t segments, double beta, uint32_t stride, bool fuse,
                    bool transpose, bool atomic) {
  const auto draw = [=](Random& random) {
    const auto entry = [&](uint32_t i, uint32_t) { return i < kM ? random.next() : kPoison; };
    return Problem{tabulate(stride, kN * kSegments, entry).values, random.values(kScalars + kSegments),
                   random.output(kTerms, atomic ? 1 : beta)};
  };
  const auto reference = [=](Problem& p) {
    const Offsets<uint32_t> offsets(stride, atomic);
    for (uint32_t k = 0; k < segments; ++k) {
      const auto entry = [&](uint32_t i, uint32_t j) { return p.A[offsets.a[k] + i + j * stride]; };
      const Dense A = transposed(tabulate(kM, kN, entry), transpose);
      const Dense product =
          A * tabulate(A.columns, 1, [&](uint32_t i, uint32_t) { return p.x[offsets.x[k] + i]; });
      for (uint32_t i = 0; i < A.rows; ++i) {
        double& y = p.y[offsets.y[k] + i];
        y = kAlpha * product(i, 0) + (atomic ? y : beta == 0 ? 0 : beta * y);
        if (fuse) y += p.x[kTerms + offsets.s[k] + i] * p.x[kScalars + k];
      }
    }
  };
  return {name + format(", %u segments, beta %g, stride %u, fuse %d, transpose %d, atomic %d", segments, beta,
                        stride, fuse, transpose, atomic),
          {0, 0, segments, beta},
          draw,
          reference};
}

template <class Team, class T, bool TRANSPOSE, bool ATOMIC>
void check_without_term() {
  const auto make = [](const char* name, double beta) {
    return segmented_case(name, kSegments, beta, kPaddedStride, false, TRANSPOSE, ATOMIC);
  };
  for (const double beta : {kBeta, 0.0}) {
    check<Team, T>(
        make("gemv_segmented", beta), ON_TEAM {
          const Offsets<int> at(kPaddedStride, ATOMIC);
          CALL(gemv_segmented, (T, kM, kN, kPaddedStride, false, TRANSPOSE, ATOMIC), p.k, at.a, at.x, at.y,
               p.A, p.x, p.y, p.alpha, p.beta);
        });
  }
  check<Team, T>(
      make("gemv_segmented without beta, int64_t", 0), ON_TEAM {
        const Offsets<int64_t> at(kPaddedStride, ATOMIC);
        CALL(gemv_segmented, (T, kM, kN, kPaddedStride, false, TRANSPOSE, ATOMIC, int64_t), p.k, at.a, at.x,
             at.y, p.A, p.x, p.y, p.alpha);
      });
}

template <class Team, class T, bool TRANSPOSE>
void check_with_term() {
  const auto make = [](const char* name, double beta) {
    return segmented_case(name, kSegments, beta, kPaddedStride, true, TRANSPOSE, false);
  };
  for (const double beta : {kBeta, 0.0}) {
    check<Team, T>(
        make("gemv_segmented", beta), ON_TEAM {
          const Offsets<int> at(kPaddedStride, false);
          CALL(gemv_segmented, (T, kM, kN, kPaddedStride, true, TRANSPOSE), p.k, at.a, at.x, at.y, p.A, p.x,
               p.y, p.alpha, p.beta, at.s, p.x + kTerms, p.x + kScalars);
        });
  }
  check<Team, T>(
      make("gemv_segmented without beta, uint16_t", 0), ON_TEAM {
        const Offsets<uint16_t> at(kPaddedStride, false);
        CALL(gemv_segmented, (T, kM, kN, kPaddedStride, true, TRANSPOSE), p.k, at.a, at.x, at.y, p.A, p.x,
             p.y, p.alpha, at.s, p.x + kTerms, p.x + kScalars);
      });
}

template <class Team, class T>
void check_flags() {
  check_without_term<Team, T, false, false>();
  check_without_term<Team, T, false, true>();
  check_without_term<Team, T, true, false>();
  check_without_term<Team, T, true, true>();
  check_with_term<Team, T, false>();
  check_with_term<Team, T, true>();
}

template <class Team, class T>
void check_teamwork() {
  for (const uint32_t segments : {0u, 1u, kSegments}) {
    check<Team, T>(
        segmented_case("gemv_segmented, defaults", segments, kBeta, kM, false, false, false), ON_TEAM {
          const Offsets<int> at(kM, false);
          CALL(gemv_segmented, (T, kM, kN), p.k, at.a, at.x, at.y, p.A, p.x, p.y, p.alpha, p.beta);
        });
  }
}

TEST_MAIN
