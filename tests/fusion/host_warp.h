// A warp of 32 host threads, on which a machine without a GPU runs the GPU's schedules. warp.jit.cuh includes
// this inside its namespace, so the standard headers that it needs come from the command line.
#pragma once

struct Rendezvous {
  pthread_barrier_t barrier;
  double values[32];
};

template <uint32_t LANES>
struct HostLanes {
  static constexpr uint32_t kMaxLanes = LANES;

  uint32_t lane;
  Rendezvous* meeting;

  uint32_t rank() const { return lane; }
  constexpr uint32_t size() const { return LANES; }
  void sync() const { pthread_barrier_wait(&meeting->barrier); }

  template <class T>
  T shuffle(T value, uint32_t source) const {
    meeting->values[lane] = value;
    sync();
    const T received = T(meeting->values[source % LANES]);
    sync();
    return received;
  }
};

struct Warp : HostBlock, HostLanes<32> {
  static constexpr int kSize = 32;

  // By the logarithm of the tiles' size.
  Rendezvous (*tiles)[kSize];
  mutable std::vector<std::function<void()>> pending = {};

  template <int kLanes>
  HostLanes<kLanes> tile() const {
    return {lane % kLanes, &tiles[__builtin_ctz(kLanes)][lane / kLanes]};
  }

  // A copy spoils its target at once, and arrives as late as it may. So a missing wait or barrier shows.
  template <int kBytes>
  void start_load(void* local, const void* global) const {
    if (reinterpret_cast<uintptr_t>(local) % kBytes != 0 || reinterpret_cast<uintptr_t>(global) % kBytes != 0)
      abort();
    memset(local, 0xff, kBytes);
    pending.push_back([=] { memcpy(local, global, kBytes); });
  }

  void finish_loads() const {
    for (const auto& copy : pending) copy();
    pending.clear();
    sync();
  }

  template <class Body>
  static void launch(const HostBlock& block, Body body) {
    Rendezvous tiles[6][kSize];
    for (int log = 0; log < 6; ++log) {
      for (Rendezvous& tile : tiles[log]) pthread_barrier_init(&tile.barrier, nullptr, 1 << log);
    }
    std::vector<std::thread> threads;
    for (uint32_t lane = 0; lane < kSize; ++lane)
      threads.emplace_back([&, lane] { body(Warp{block, {lane, &tiles[5][0]}, tiles}); });
    for (std::thread& thread : threads) thread.join();
  }
};
