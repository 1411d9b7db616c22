// An input is one of Ollama's manifests.
#include "harness.hpp"
#include "hub/ollama.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace spillway::fuzz;
  allow_refusal([&] {
    const std::string blob = spillway::OllamaManifest::parse("manifest", as_text(data, size)).blob;
    require(blob.size() == 71 && blob.find_first_of(std::string_view("/.\0", 3)) == blob.npos);
  });
  return 0;
}
