// Counts checks and prints each failure, so that one run shows them all.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

struct Report {
  int checks = 0;
  int failures = 0;

  void expect(bool passed, const std::string& what) {
    ++checks;
    if (passed) return;
    ++failures;
    std::printf("FAILED %s\n", what.c_str());
  }

  int exit_status() const {
    std::printf("%d checks, %d failed\n", checks, failures);
    return checks > 0 && failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
  }
};

inline Report report;

template <class... Numbers>
std::string format(const char* pattern, Numbers... numbers) {
  char text[256];
  std::snprintf(text, sizeof(text), pattern, numbers...);
  return text;
}

#ifdef __CUDACC__
/// A CUDA error poisons the context, so nothing after it could be trusted.
inline void require_success(cudaError_t status, const std::string& what) {
  if (status == cudaSuccess) return;
  report.expect(false, what + ": " + cudaGetErrorString(status));
  std::exit(report.exit_status());
}
#endif
