// Compiled kernels on disk. The cache only saves time: whatever goes wrong with it, the caller compiles.
#pragma once

#include <optional>
#include <string>

namespace glass::jit {

// The SHA-1 of `text`, in hexadecimal.
std::string digest(const std::string& text);

// `key` is a digest. Empty if there is no such entry, or if it is damaged.
std::optional<std::string> read_cached(const std::string& key);

// Any number of processes may write one key at once.
void write_cached(const std::string& key, const std::string& value);

}  // namespace glass::jit
