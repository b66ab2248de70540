// What glass_torch/_reroute.py calls. These are plain C functions and not operators, because a tracer or the
// profiler would record an operator.
#include <string>

#include "reroute/install.h"
#include "reroute/log.h"
#include "reroute/policy.h"
#include "reroute/scope.h"

namespace glass::reroute {
namespace {

// Null if the shape is rerouted. The text lasts until this thread asks again.
const char* find_shortfall(const Shape& shape, int dtype, bool on_cuda, bool at_any_batch) {
  const int64_t least = least_items(shape, static_cast<DType>(dtype), on_cuda);
  if (shape.items >= least || (at_any_batch && least != kNever)) return nullptr;
  thread_local std::string text;
  text = describe_shortfall(shape, least);
  return text.c_str();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void glass_reroute_enter() {
  install();
  enter_block();
}

void glass_reroute_leave() { leave_block(); }

int glass_reroute_open_blocks() { return count_open_blocks(); }

void glass_reroute_everywhere(bool on) {
  if (on) install();
  set_on_everywhere(on);
}

void glass_reroute_log(LogSink sink, int least_level) { set_log(sink, least_level); }

void glass_reroute_ignore_table(bool ignored) { ignore_table(ignored); }

const char* glass_reroute_product_shortfall(int64_t items, int64_t m, int64_t k, int64_t n, int dtype,
                                            bool on_cuda, bool at_any_batch) {
  return find_shortfall(product_shape(items, m, k, n), dtype, on_cuda, at_any_batch);
}

const char* glass_reroute_solve_shortfall(int64_t items, int64_t order, int64_t columns, int dtype,
                                          bool on_cuda, bool at_any_batch) {
  return find_shortfall(solve_shape(items, order, columns), dtype, on_cuda, at_any_batch);
}

const char* glass_reroute_factorisation_shortfall(int64_t items, int64_t order, int dtype, bool on_cuda,
                                                  bool at_any_batch) {
  return find_shortfall(factorisation_shape(items, order), dtype, on_cuda, at_any_batch);
}

const char* glass_reroute_lu_shortfall(int64_t items, int64_t order, int dtype, bool on_cuda,
                                       bool at_any_batch) {
  return find_shortfall(lu_shape(items, order), dtype, on_cuda, at_any_batch);
}

const char* glass_reroute_jacobi_shortfall(int64_t items, int64_t m, int64_t n, int dtype, bool on_cuda,
                                           bool at_any_batch) {
  return find_shortfall(jacobi_shape(items, m, n), dtype, on_cuda, at_any_batch);
}

const char* glass_reroute_qr_shortfall(int64_t items, int64_t m, int64_t n, int dtype, bool on_cuda,
                                       bool at_any_batch) {
  return find_shortfall(qr_shape(items, m, n), dtype, on_cuda, at_any_batch);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace glass::reroute
