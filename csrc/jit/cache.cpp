// An entry is a file that holds a digest of its key and value, and then the value.
#include "jit/cache.h"

#include <c10/util/hash.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

namespace glass::jit {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMostBytes = 256 << 20;
constexpr std::string_view kPrefix = "glass-";

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path configured_folder() {
  if (const fs::path own = from_environment("GLASS_CACHE_DIR"); !own.empty()) return own / "kernels";
  if (const fs::path caches = from_environment("XDG_CACHE_HOME"); caches.is_absolute())
    return caches / "glass_torch/kernels";
  const fs::path home = from_environment("HOME");
  return home.empty() ? home : home / ".cache/glass_torch/kernels";
}

// Entries are run as code, so a folder that anyone else can write to is not used.
bool is_private(const fs::path& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void make_private_folders(const fs::path& folder) {
  if (folder.has_relative_path() && access(folder.c_str(), F_OK) != 0) {
    make_private_folders(folder.parent_path());
    mkdir(folder.c_str(), S_IRWXU);
  }
}

// Deletes the entries that were used longest ago.
void keep_within_limit(const fs::path& folder) {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    std::error_code is_gone;
    Entry entry{file->last_write_time(is_gone), file->file_size(is_gone), file->path()};
    if (!is_gone && entry.path.filename().native().rfind(kPrefix, 0) == 0)
      entries.push_back(std::move(entry));
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) { return a.used > b.used; });
  uintmax_t bytes = 0;
  for (const Entry& entry : entries) {
    bytes += entry.bytes;
    if (bytes > kMostBytes) fs::remove(entry.path, error);
  }
}

fs::path path_of(const fs::path& folder, const std::string& key) {
  return folder / (std::string(kPrefix) + key);
}

}  // namespace

std::string digest(const std::string& text) { return c10::sha1(text).str(); }

std::optional<std::string> read_cached(const std::string& key) {
  const fs::path folder = configured_folder(), path = path_of(folder, key);
  if (!is_private(folder)) return {};
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string entry = contents.str();
  if (entry.size() < key.size()) return {};
  std::string value = entry.substr(key.size());
  if (entry.compare(0, key.size(), digest(key + value)) != 0) return {};
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return value;
}

void write_cached(const std::string& key, const std::string& value) {
  const fs::path folder = configured_folder(), path = path_of(folder, key);
  make_private_folders(folder);
  if (!is_private(folder)) return;
  // Renaming is atomic, so a reader sees a whole entry or none.
  std::string draft = path.native() + ".XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) return;
  const std::string entry = digest(key + value) + value;
  const bool is_written = write(file, entry.data(), entry.size()) == static_cast<ssize_t>(entry.size());
  if (close(file) != 0 || !is_written || rename(draft.c_str(), path.c_str()) != 0) unlink(draft.c_str());
  keep_within_limit(folder);
}

}  // namespace glass::jit
