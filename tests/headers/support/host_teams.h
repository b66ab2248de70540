// The teams of a machine without a GPU: the thread scope, and host threads that stand in for a block or a
// tile.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <glass.cuh>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

struct Host {
  struct Group {
    uint32_t thread_rank() const { return 0; }
    void sync() const {}
  };
  static std::string name() { return "host"; }
  template <class Body>
  static void run(Body body) {
    body(Group{});
  }
};

template <uint32_t SIZE, bool SHUFFLES>
struct HostThreads {
  /// A scope, as glass/detail/scope.cuh defines one.
  struct Group {
    static constexpr uint32_t kMaxLanes = SHUFFLES ? SIZE : 0;
    uint32_t rank() const { return thread; }
    uint32_t thread_rank() const { return thread; }
    uint32_t size() const { return SIZE; }
    void sync() const { pthread_barrier_wait(barrier); }
    template <class T>
    T shuffle(T value, uint32_t source_lane) const {
      lanes[thread] = value;
      sync();
      const T received = T(lanes[source_lane]);
      sync();
      return received;
    }

    uint32_t thread;
    pthread_barrier_t* barrier;
    double* lanes;
  };

  static std::string name() { return std::to_string(SIZE) + (SHUFFLES ? " host lanes" : " host threads"); }

  template <class Body>
  static void run(Body body) {
    pthread_barrier_t barrier;
    double lanes[SIZE];
    pthread_barrier_init(&barrier, nullptr, SIZE);
    std::vector<std::thread> threads;
    for (uint32_t i = 0; i < SIZE; ++i) threads.emplace_back(body, Group{i, &barrier, lanes});
    for (std::thread& thread : threads) thread.join();
    pthread_barrier_destroy(&barrier);
  }
};

#define ON_TEAM []([[maybe_unused]] typename Team::Group group, Operands<T> p)

#define CALL(routine, options, ...)                                       \
  [&] {                                                                   \
    if constexpr (std::is_same_v<Team, Host>) {                           \
      return glass::thread::routine<UNPARENTHESISE options>(__VA_ARGS__); \
    } else {                                                              \
      return glass::routine<UNPARENTHESISE options>(__VA_ARGS__, group);  \
    }                                                                     \
  }()

template <class Visit>
void for_main_teams(Visit visit) {
  visit(Host{}, float{});
  visit(Host{}, double{});
}

template <class Visit>
void for_all_teams(Visit visit) {
  for_main_teams(visit);
  visit(HostThreads<7, false>{}, double{});
  visit(HostThreads<19, true>{}, float{});
}
