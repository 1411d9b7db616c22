// Files that come in pieces, over several connections.
#include <sys/wait.h>

#include <atomic>
#include <csignal>

#include "base/error.hpp"
#include "fake_hub.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

class Pieces : public FakeHub {
 protected:
  static constexpr uint64_t piece = 10'000;
  static constexpr uint64_t pieces = 31;

  Pieces() {
    files_["tiny.gguf"] = weights_;
    settings_.piece_bytes = piece;
    settings_.connections = 4;
  }

  static uint64_t first_byte_of(const Request& request) {
    return std::stoul(request.header("Range").substr(6));
  }
  std::filesystem::path begun() const {
    return in_cache("blobs/" + hash_of("tiny.gguf") + ".incomplete");
  }
  void expect_whole() { EXPECT_TRUE(read_file(fetch()) == weights_); }

  const std::string weights_ = noise(pieces * piece - 123);
};

TEST_F(Pieces, FourAreAwaitedAtOnceAndEachIsAskedForOnce) {
  // Three replies wait for a fourth request, and then come in reverse.
  meddle_with_store_ = [count = 0](const Request&, Reply& reply) mutable {
    reply.late = ++count >= 2 && count <= 4;
  };
  std::vector<uint64_t> done;
  progress_ = [&](std::string_view, uint64_t now, uint64_t) { done.push_back(now); };
  expect_whole();
  EXPECT_EQ(store_.requests().size(), pieces);
  EXPECT_EQ(hub_.requests("/resolve/").size(), 1);
  EXPECT_TRUE(std::ranges::is_sorted(done));
  EXPECT_EQ(std::ranges::count(done, weights_.size()), 1);
}

TEST_F(Pieces, TheStoreNeverGetsTheToken) {
  settings_.token = "hf_secret";
  expect_whole();
  EXPECT_THAT(store_.requests("hf_secret"), testing::IsEmpty());
}

TEST_F(Pieces, BrokenConnectionsAndALinkThatExpiresAreMadeGood) {
  std::atomic<int> links = 0;
  meddle_with_hub_ = [&](const Request&, Reply& reply) { links += reply.status == 302 ? 1 : 0; };
  meddle_with_store_ = [&](const Request& request, Reply& reply) {
    if (first_byte_of(request) > 0 && links == 1) reply = {403, "expired"};
    if (first_byte_of(request) % (3 * piece) == 2 * piece) reply.hang_up_after = 777;
  };
  expect_whole();
  EXPECT_EQ(store_.requests("bytes=20777-29999").size(), 1);
}

TEST_F(Pieces, AServerThatIgnoresRangesIsNotAskedForEach) {
  meddle_with_store_ = [this](const Request&, Reply& reply) { reply = {200, weights_}; };
  expect_whole();
  EXPECT_EQ(store_.requests().size(), 2);
}

TEST_F(Pieces, AServerThatTurnsPiecesAwayGetsOneConnection) {
  meddle_with_store_ = [](const Request& request, Reply& reply) {
    if (first_byte_of(request) >= 5 * piece && !request.header("Range").ends_with('-'))
      reply = {503};
  };
  expect_whole();
  EXPECT_EQ(store_.requests("bytes=50000-\r").size(), 1);
}

TEST_F(Pieces, APieceThatNeverComesLeavesAllBeforeItAndNothingAfter) {
  meddle_with_store_ = [](const Request& request, Reply& reply) {
    if (first_byte_of(request) == 7 * piece) reply = {500};
  };
  EXPECT_THAT(failure_of([&] { fetch(); }), has_all({"500", "again"}));
  EXPECT_TRUE(read_file(begun()) == weights_.substr(0, 7 * piece));
}

TEST_F(Pieces, OneThatIsDamagedNeverBecomesTheModel) {
  meddle_with_store_ = [](const Request& request, Reply& reply) {
    if (first_byte_of(request) == 9 * piece) reply.body[5] ^= 1;
  };
  EXPECT_THAT(failure_of([&] { fetch(); }), has_all({"damaged"}));
  EXPECT_THAT(cached_files(), testing::IsEmpty());
}

TEST_F(Pieces, AnInterruptionEndsEveryConnection) {
  progress_ = [](std::string_view, uint64_t done, uint64_t) {
    if (done > 2 * piece) fail("interrupted");
  };
  EXPECT_EQ(failure_of([&] { fetch(); }), "interrupted");
  EXPECT_TRUE(weights_.starts_with(read_file(begun())));
}

TEST_F(Pieces, AProgramThatIsKilledLeavesTheFilesStartAndTheNextGoesOnFromThere) {
  files_["tiny.gguf"] = std::string(64 * MiB - 1000, 'w') + noise(1000);
  // The shell becomes the program, which dies when it asks for the last of its four pieces.
  meddle_with_store_ = [this, killed = false](const Request& request, Reply&) mutable {
    if (first_byte_of(request) != 48 * MiB || std::exchange(killed, true)) return;
    kill(std::stoi(read_file(home_ / "pid")), SIGKILL);
  };
  const std::string command = fmt::format(
      "cd '{}' && echo $$ >pid && HF_ENDPOINT={} HF_HOME=. HF_HUB_CACHE=hub HF_HUB_OFFLINE=0 "
      "exec '{}' models pull acme/tiny",
      home_.path().string(), hub_.url(), built("bin/spillway").string());
  synchronize();
  ASSERT_EQ(std::system(command.c_str()), SIGKILL);
  const std::string kept = read_file(begun());
  EXPECT_GE(kept.size(), 16 * MiB);
  EXPECT_TRUE(files_["tiny.gguf"].starts_with(kept));

  output_of("models pull acme/tiny");
  EXPECT_EQ(store_.requests().back().header("Range"), fmt::format("bytes={}-", kept.size()));
  EXPECT_TRUE(read_file(in_cache("snapshots/" + commit_ + "/tiny.gguf")) == files_["tiny.gguf"]);
}

}  // namespace
}  // namespace spillway::test
