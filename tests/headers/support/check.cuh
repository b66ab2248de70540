// Runs a case on a team, at each of the team's launch shapes.
//
// nvcc builds a test program for the device's teams, and a host compiler builds the same source for the
// host's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "batch.h"
#include "case.h"
#include "report.h"

#ifdef __CUDACC__
#include "device_teams.cuh"
#else
#include "host_teams.h"
#endif

#define UNPARENTHESISE(...) __VA_ARGS__

/// Set by --quick, for runs under compute-sanitizer.
inline bool first_launch_only = false;

inline void parse_arguments(int argc, char** argv) {
  first_launch_only = argc > 1 && std::string(argv[1]) == "--quick";
}

/// The first problem's memory after each launch.
template <class T>
using Outcomes = std::vector<std::vector<T>>;

template <class T>
GLASS_HOST_DEVICE Operands<T> operands_at(T* memory, Layout layout, Parameters given) {
  return {given.m,       given.n,           given.k,           T(kAlpha),
          T(given.beta), memory + layout.A, memory + layout.x, memory + layout.y};
}

template <class T>
std::string describe(const Case& test, const std::string& team) {
  return test.name + (sizeof(T) == sizeof(float) ? ", float, " : ", double, ") + team;
}

#ifdef __CUDACC__

inline constexpr size_t kSharedBytes = 48 * 1024;

/// Works in shared memory because that is all that racecheck watches.
template <class Team, class T, class Body>
__global__ void __launch_bounds__(256) run_teams(Body body, T* memory, Layout layout, Parameters parameters,
                                                 uint32_t per_block, uint32_t problems) {
  extern __shared__ double shared[];
  const typename Team::Group group = Team::group();
  const uint32_t problem = blockIdx.x * per_block + Team::index();
  if (Team::index() >= per_block || problem >= problems) return;
  T* const global = memory + problem * layout.length;
  T* const local = reinterpret_cast<T*>(shared) + Team::index() * layout.length;

#pragma unroll 1
  for (uint32_t i = group.thread_rank(); i < layout.length; i += group.size()) local[i] = global[i];
  group.sync();
  body(group, operands_at(local, layout, parameters));
  // No barrier of our own, and in reverse: the routine's last barrier is what makes this read safe.
#pragma unroll 1
  for (uint32_t i = group.thread_rank(); i < layout.length; i += group.size()) {
    global[layout.length - 1 - i] = local[layout.length - 1 - i];
  }
}

/// Everything about a launch that does not depend on the kernel's type, so that it is compiled once.
template <class T>
Outcomes<T> check_kernel(const Case& test, const std::string& team, const std::vector<Launch>& launches,
                         const void* kernel, void* body) {
  constexpr uint32_t kBlocks = 2;
  static T* device = nullptr;
  if (!device) require_success(cudaMalloc(&device, kBlocks * kSharedBytes), "cudaMalloc");

  Layout layout = Batch<T>(test, 1).layout;
  Parameters parameters = test.parameters;
  const size_t problem_bytes = layout.length * sizeof(T);
  Outcomes<T> outcomes;
  for (const auto& [threads, teams] : launches) {
    const std::string what =
        describe<T>(test, team) + format(", block %u x %u x %u", threads.x, threads.y, threads.z);
    uint32_t per_block = std::min(teams, uint32_t(kSharedBytes / problem_bytes));
    // A ragged tail: the last block has a team with nothing to do.
    uint32_t problems = kBlocks * per_block - (per_block > 1);
    Batch<T> batch(test, problems);
    void* arguments[] = {body, &device, &layout, &parameters, &per_block, &problems};
    const size_t bytes = problems * problem_bytes;
    require_success(cudaMemcpy(device, batch.memory.data(), bytes, cudaMemcpyHostToDevice), what);
    require_success(cudaLaunchKernel(kernel, kBlocks, threads, arguments, per_block * problem_bytes), what);
    require_success(cudaMemcpy(batch.memory.data(), device, bytes, cudaMemcpyDeviceToHost), what);
    batch.verify(what);
    outcomes.emplace_back(batch.memory.begin(), batch.memory.begin() + layout.length);
    if (first_launch_only) break;
  }
  return outcomes;
}

template <class Team, class T, class Body>
Outcomes<T> check(const Case& test, Body body) {
  const auto kernel = reinterpret_cast<const void*>(run_teams<Team, T, Body>);
  return check_kernel<T>(test, Team::name(), Team::launches(), kernel, &body);
}

#else

template <class Team, class T>
Outcomes<T> check(const Case& test, void (*body)(typename Team::Group, Operands<T>)) {
  Batch<T> batch(test, 1);
  const Operands<T> operands = operands_at(batch.memory.data(), batch.layout, test.parameters);
  Team::run([=](typename Team::Group group) { body(group, operands); });
  batch.verify(describe<T>(test, Team::name()));
  return {batch.memory};
}

#endif  // __CUDACC__

/// The `main` of a program that defines `check_flags<Team, T>()` and `check_teamwork<Team, T>()`.
#define TEST_MAIN                                                                                  \
  int main(int argc, char** argv) {                                                                \
    parse_arguments(argc, argv);                                                                   \
    for_main_teams([](auto team, auto zero) { check_flags<decltype(team), decltype(zero)>(); });   \
    for_all_teams([](auto team, auto zero) { check_teamwork<decltype(team), decltype(zero)>(); }); \
    return report.exit_status();                                                                   \
  }
