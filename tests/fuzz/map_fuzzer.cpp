// An input is an extent map. One of odd length gets its hash appended.
#include "harness.hpp"
#include "spillway/extent_map.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace spillway::fuzz;
  std::string content(as_text(data, size));
  const uint64_t hash = XXH3_64bits(data, size);
  if (size % 2 == 1) content.append(reinterpret_cast<const char*>(&hash), sizeof hash);
  allow_refusal([&] { require(spw::ExtentMap::load(file_holding(content)).encode() == content); });
  return 0;
}
