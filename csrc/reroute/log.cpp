#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "reroute/log.h"

#include <atomic>
#include <climits>
#include <sstream>

namespace glass::reroute {
namespace {

std::atomic<LogSink> log_sink = nullptr;
std::atomic<int> least_logged_level = INT_MAX;

void describe(std::ostream& text, const at::Tensor& tensor) {
  if (!tensor.defined()) {
    text << "None";
  } else if (tensor.is_nested()) {
    text << "nested tensor";
  } else {
    text << tensor.device().type() << ' ' << c10::getDtypeNames(tensor.scalar_type()).first
         << tensor.sym_sizes();
  }
}

}  // namespace

void set_log(LogSink sink, int least_level) {
  log_sink = sink;
  least_logged_level = least_level;
}

bool logs(Level level) { return static_cast<int>(level) >= least_logged_level; }

void log_call(Level level, const char* function, c10::ArrayRef<const at::Tensor*> operands,
              std::string_view outcome) {
  std::ostringstream text;
  text << function << '(';
  const char* separator = "";
  for (const at::Tensor* operand : operands) describe(text << std::exchange(separator, ", "), *operand);
  text << "): " << outcome;
  bool finished = false;
  log_sink.load()(static_cast<int>(level), text.str().c_str(), &finished);
  TORCH_CHECK(finished, "the logger glass_torch.rewrites was interrupted by the exception printed above");
}

}  // namespace glass::reroute
