#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/spectral/tasks.h"

#include "binding/launch.h"
#include "binding/matrices.h"
#include "ops/spectral/select.h"

namespace glass::binding {

void run_task(SpectralTask task, const SpectralOperands& given) {
  const Matrices A = Matrices(given.A, kMatrix).transposed_if(given.transposes_A);
  const Matrices left = Matrices(given.left, kMatrix).transposed_if(given.transposes_left);
  const Matrices values(given.values, kVector);
  const Matrices right = Matrices(given.right, kMatrix).transposed_if(given.transposes_right);
  SpectralProblem p{task, A.dtype(), {}, A.view, left.view, values.view, right.view};
  launch(p, A.device(), BatchAxes({&A, &left, &values, &right}), {&p.A, &p.left, &p.values, &p.right},
         [&] { run_task_with_aten(task, given); });
}

}  // namespace glass::binding
