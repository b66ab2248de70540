// The device library and the *.jit.cuh files, which buildtools/sources.py embeds in this library.
#pragma once

namespace glass::jit {

extern const int kHeaderCount;
extern const char* const kHeaderNames[];
extern const char* const kHeaderTexts[];
extern const char* const kHeadersDigest;

}  // namespace glass::jit
