#include "spillway/formats.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "conformance/kernels_samples.hpp"
#include "support/files.hpp"

namespace spillway::test {
namespace {

constexpr int32_t unknown_to_the_package = SPW_TYPE_Q2_0;

// Enough random blocks to meet every point of the largest codebook, and steps of every kind.
TEST(Formats, EachDecodesAsTheGgufPackageDecodesIt) {
  const std::filesystem::path python = source_root() / ".venv/bin/python";
  REQUIRE_OR_SKIP(std::filesystem::exists(python), "the Python of ./check");
  constexpr uint64_t count = 1 << 19;
  const TemporaryFolder folder;
  conformance::Random random(13);
  spw::Formats::for_each([&]<class Block>(Block) {
    if (Block::type == unknown_to_the_package) return;
    const std::vector<uint8_t> bytes = random.bytes(count / Block::weights * sizeof(Block));
    write_file(folder / Block::name, std::string(bytes.begin(), bytes.end()));
  });
  const std::string command =
      fmt::format("'{}' -W ignore '{}/tests/kernels/gguf_oracle.py' '{}'", python.string(),
                  source_root().string(), folder.path().string());
  ASSERT_EQ(std::system(command.c_str()), 0);

  for (int32_t type = 0; type < 64; ++type) {
    if (!spw::Formats::has(type) || type == unknown_to_the_package) continue;
    const std::string name(spw::format_info(type).name);
    const std::string decoded = read_file(folder / (name + ".decoded"));
    ASSERT_EQ(decoded.size(), count * sizeof(float)) << name;
    std::vector<float> expected(count);
    std::memcpy(expected.data(), decoded.data(), decoded.size());
    std::vector<float> got(count);
    spw::decode_row(type, read_file(folder / name).data(), count, got.data());
    // Some random steps are NaN, which both must show.
    const auto wrong = std::ranges::mismatch(
        got, expected, [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); });
    EXPECT_TRUE(wrong.in1 == got.end()) << name << ": weight " << wrong.in1 - got.begin() << " is "
                                        << *wrong.in1 << ", expected " << *wrong.in2;
  }
}

TEST(Formats, Q2_0DecodesAsGgmlDecodesIt) {
  const std::string stored = read_file(source_root() / "tests/kernels/Q2_0.bin");
  // Four random blocks, and then the floats that ggml's dequantize_row_q2_0 made of them.
  constexpr size_t count = 256;
  constexpr size_t block_bytes = 18;
  std::vector<float> expected(count);
  ASSERT_EQ(stored.size(), 4 * block_bytes + count * sizeof(float));
  std::memcpy(expected.data(), stored.data() + 4 * block_bytes, count * sizeof(float));
  std::vector<float> got(count);
  spw::decode_row(42, stored.data(), count, got.data());
  EXPECT_EQ(got, expected);
}

}  // namespace
}  // namespace spillway::test
