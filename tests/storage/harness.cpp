#include "harness.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <future>

namespace spillway::test {

void run_refusing(const std::vector<RefusedCall>& calls, const std::function<void()>& body) {
  std::vector<sock_filter> filter;
  for (const RefusedCall& call : calls) {
    const uint32_t bits = call.third_argument_has;
    filter.insert(
        filter.end(),
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(call.number), 0, 4),
         BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
         BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | call.code)});
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  std::async(std::launch::async, [&] {
    if (!calls.empty() && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
                           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)) {
      fail("cannot install a seccomp filter.");
    }
    body();
  }).get();
}

std::string log_of(const std::function<void()>& body) {
  testing::internal::CaptureStderr();
  const std::string outcome = outcome_of(body);
  std::string log = testing::internal::GetCapturedStderr();
  EXPECT_EQ(outcome, "") << log;
  return log;
}

std::string outcome_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Failure& failure) {
    return (is_refusal(failure) ? "bad input: " : "failed: ") + std::string(failure.what());
  }
  return "";
}

std::string random_bytes(uint64_t count, uint64_t seed) {
  std::vector<uint64_t> words(count / 8 + 1);
  for (uint64_t& word : words) word = seed = seed * 6364136223846793005 + 1442695040888963407;
  return {reinterpret_cast<const char*>(words.data()), count};
}

std::string read_range(DriveQueue& storage, uint32_t shard, uint64_t offset, uint64_t count) {
  std::string bytes(count, '\0');
  storage.read(shard, offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string StorageTest::read_through(const std::string& plugin,
                                      const PluginOptions& options) const {
  DriveQueue storage(create(plugin, options));
  return read_range(storage, storage.open(path).shard, 0, content.size());
}

}  // namespace spillway::test
