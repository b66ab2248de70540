// The launch size and the shared memory of the spectral kernels.
#pragma once

#include <algorithm>
#include <array>

#include "core/gpu/occupancy.h"
#include "ops/spectral/problem.h"

namespace glass::gpu {

inline int lanes_per_item(const Step<SpectralProblem>& step) {
  if (step.kernel == SpectralProblem::Kernel::ByThreads) return 1;
  const int64_t columns = std::max(step.A.cols, step.left_columns());
  return static_cast<int>(std::min<int64_t>(next_power_of_two(columns), kWarpSize));
}

struct SpectralLaunch {
  LaunchSize launch;
  SpectralArguments arguments;
};

// Lays out A and the results in shared memory. The first result of A's shape takes its place.
inline void plan_spectral_staging(const SpectralProblem& problem, int lanes, SpectralArguments& arguments) {
  const auto stage = [&](const View& view) {
    // Neighbouring threads take neighbouring items, or the neighbouring lines of one.
    const Padding padding{/*lines=*/lanes > 1 && view.rows > 1 && view.cols > 1, /*items=*/lanes < kWarpSize};
    return plan_widened_staging(view, problem.dtype, problem.batch, padding, Use::Overwritten);
  };
  arguments.A = stage(problem.A);
  const int element_bytes = arguments.A.tile.element_bytes;
  keep_to_packs_or_elements(arguments.A.transfer, element_bytes);

  for (const auto result :
       {SpectralArguments::kLeft, SpectralArguments::kValues, SpectralArguments::kRight}) {
    const View& view = *std::array{&problem.left, &problem.values, &problem.right}[result];
    if (view.data == nullptr) continue;
    Staged& staged = arguments.results[result];
    const bool turns = is_staged_by_rows(view) != is_staged_by_rows(problem.A);
    if (arguments.in_place_of_A == SpectralArguments::kResultCount && view.rows == problem.A.rows &&
        view.cols == problem.A.cols && (!turns || view.rows == view.cols)) {
      arguments.in_place_of_A = result;
      arguments.transposes_in_place = turns;
      staged.transfer = plan_converting_transfer(view, problem.dtype, problem.batch,
                                                 turns ? arguments.A.tile.transposed() : arguments.A.tile);
    } else {
      staged = stage(view);
    }
    keep_to_packs_or_elements(staged.transfer, element_bytes);
  }
}

inline SpectralLaunch plan_spectral(const Step<SpectralProblem>& step, const DeviceLimits& device) {
  const int lanes = lanes_per_item(step);
  SpectralLaunch plan;
  SpectralArguments& arguments = plan.arguments;
  arguments.batch = step.batch;
  plan_spectral_staging(step, lanes, arguments);

  auto& [left, values, right] = arguments.results;
  const std::initializer_list<Tile*> tiles{&arguments.A.tile, &left.tile, &values.tile, &right.tile};
  const int element_bytes = arguments.A.tile.element_bytes;
  const int work_bytes = lanes == 1 ? 0
                                    : element_bytes * spectral_work_elements(step.task, arguments.A.tile.rows,
                                                                             arguments.A.tile.cols,
                                                                             step.has_left(), element_bytes);
  int item_bytes = work_bytes;
  for (const Tile* tile : tiles) item_bytes += tile->bytes_per_item();
  const BlockShape block = shape_block_of_teams(step.batch.count, item_bytes, lanes, device);

  arguments.items_per_block = block.items;
  plan_l2_prefetch(arguments.A.transfer, step.batch, block.items, device);
  plan.launch = {ceil_div<int64_t>(step.batch.count, block.items), block.threads,
                 place(tiles, block.items, block.items * work_bytes)};
  return plan;
}

}  // namespace glass::gpu
