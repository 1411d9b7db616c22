// An input is the start of a GGUF file. One of even length is followed by weights.
#include "memory_files.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using spillway::fuzz::MemoryFiles;
  MemoryFiles files;
  for (const char* path : {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"}) {
    files.add(path, spillway::fuzz::as_text(data, size),
              size % 2 == 0 ? MemoryFiles::weight_bytes : 0);
  }
  files.load("m-00001-of-00002.gguf");
  return 0;
}
