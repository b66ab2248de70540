#include "jit/host_compiler.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "core/cpu/simd.h"
#include "jit/cache.h"
#include "jit/headers.h"

namespace glass::jit {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "glass-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw fs::filesystem_error("mkdtemp", name, {errno, std::generic_category()});
    path = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path;
};

void write_file(const fs::path& path, const std::string& contents) {
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(path, std::ios::binary) << contents << std::flush))
    throw CompileError("could not write " + path.string());
}

std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string command_line() {
  const char *compiler = std::getenv("CXX"), *flags = std::getenv("CXXFLAGS");
  std::string line = compiler != nullptr && *compiler != '\0' ? compiler : "c++";
  line += " -std=c++17 -O3 -fno-math-errno -fno-strict-aliasing -fPIC -shared -w";
#ifdef __x86_64__
  if (cpu::kWidestBytes > cpu::kNarrowBytes) line += " -mavx2 -mfma";
#endif
  return line + ' ' + (flags != nullptr ? flags : "");
}

// No shell sees the words.
void run(std::vector<std::string> words, const fs::path& log) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT,
                                   S_IRUSR | S_IWUSR);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw CompileError("could not run the C++ compiler " + words[0] + ": " + std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) throw CompileError(words[0] + " failed:\n" + read_file(log));
}

void compile_into(const fs::path& library, const std::string& line, const std::string& code) {
  const fs::path folder = library.parent_path();
  for (int i = 0; i < kHeaderCount; ++i) write_file(folder / kHeaderNames[i], kHeaderTexts[i]);
  write_file(folder / "kernel.cpp", code);
  std::istringstream text(line);
  std::vector<std::string> words(std::istream_iterator<std::string>(text), {});
  words.insert(words.end(), {"-I", folder, folder / "kernel.cpp", "-o", library});
  run(std::move(words), folder / "log");
}

}  // namespace

void* load_on_host(const Source& source) try {
  const std::string line = command_line(), key = digest(line + '\n' + kHeadersDigest + '\n' + source.code);
  const TemporaryFolder folder;
  // The loader knows a library by its path, which a later folder may have again.
  const fs::path library = folder.path / (key + ".so");
  const auto load = [&] { return dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL); };
  void* handle = nullptr;
  if (const std::optional<std::string> entry = read_cached(key)) {
    write_file(library, *entry);
    handle = load();
  }
  // An entry from a machine with other system libraries may not load.
  if (handle == nullptr) {
    compile_into(library, line, source.code);
    if (fs::exists(library)) write_cached(key, read_file(library));
    handle = load();
  }
  void* const function = handle != nullptr ? dlsym(handle, source.name.c_str()) : nullptr;
  if (function == nullptr) throw CompileError(dlerror());
  return function;
} catch (const fs::filesystem_error& error) {
  throw CompileError(error.what());
}

}  // namespace glass::jit
