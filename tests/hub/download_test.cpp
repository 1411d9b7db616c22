#include <sys/wait.h>

#include <csignal>
#include <latch>
#include <optional>

#include "fake_hub.hpp"
#include "model/describe.hpp"
#include "model/synth.hpp"
#include "support/file_source.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

using std::filesystem::path;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

class Download : public FakeHub {
 protected:
  Download() { files_["tiny-Q4_K_M.gguf"] = weights_; }

  std::string refusal() {
    return refusal_of([&] { fetch(); });
  }
  std::string failure() {
    return failure_of([&] { fetch(); });
  }
  std::string partial() const { return "blobs/" + hash_of("tiny-Q4_K_M.gguf") + ".incomplete"; }
  void expect_whole() { EXPECT_TRUE(read_file(fetch()) == weights_); }
  void expect_no_model() {
    HubSettings offline = settings_;
    offline.offline = true;
    EXPECT_THAT(refusal_of([&] { fetch_model("hf:acme/tiny", offline, progress_); }),
                has_all({"HF_HUB_OFFLINE", "no whole copy"}));
  }
  std::vector<std::string> ranges_asked() const {
    std::vector<std::string> ranges;
    for (const Request& request : store_.requests()) ranges.push_back(request.header("Range"));
    return ranges;
  }
  // The child exits with 0 if it gets the whole file.
  pid_t fetch_in_child() {
    synchronize();
    const pid_t child = fork();
    if (child != 0) return child;
    try {
      _exit(read_file(fetch()) == weights_ ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status_of(pid_t child) const {
    int status = -1;
    waitpid(child, &status, 0);
    synchronize();
    return status;
  }

  const std::string weights_ = noise(300'000);
};

TEST_F(Download, FilesAreNamedByTheHashesThatGitAndSha256sumGive) {
  files_ = {{"config.json", "hello\n"}, {"model.safetensors", "abc"}, {"tokenizer.json", ""}};
  const std::string snapshot = "snapshots/" + commit_;
  EXPECT_EQ(fetch(), in_cache(snapshot));
  const std::string abc = "blobs/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
  EXPECT_THAT(cached_files(),
              ElementsAre(abc, "blobs/ce013625030ba8dba906f756967f9e9ca394464a",
                          "blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", "refs/main",
                          snapshot + "/config.json", snapshot + "/model.safetensors",
                          snapshot + "/tokenizer.json"));
  EXPECT_EQ(read_symlink(in_cache(snapshot) / "model.safetensors"), "../../" + abc);
  EXPECT_EQ(read_file(in_cache("refs/main")), commit_);
}

TEST_F(Download, AFolderArrivesWithEveryShardAndNothingElseAndLoads) {
  add_folder(source_root() / "tests/oracle/fixtures/mistral");
  files_["consolidated.safetensors"] = "the same weights again";
  const path folder = fetch();
  FileSource source;
  const ModelFiles files = read_model_files(source, folder);
  EXPECT_GT(files.shards.size(), 1);
  EXPECT_TRUE(files.metadata.contains("tokenizer.chat_template"));
  EXPECT_EQ(describe_model(files, source).name, "tiny");
  EXPECT_THAT(store_.requests(), SizeIs(files.shards.size()));

  settings_.offline = true;
  EXPECT_EQ(fetch(), folder);
  remove(path(files.shards.back().path));
  EXPECT_THAT(refusal_of([&] { fetch("Q8_0"); }), has_all({"no whole copy"}));
  expect_no_model();
}

TEST_F(Download, EveryShardOfASplitFileArrivesWhateverItsName) {
  files_ = {{"Q8_0/a b#%é-00001-of-00002.gguf", "one"}, {"Q8_0/a b#%é-00002-of-00002.gguf", "two"}};
  const path first = fetch("q8_0");
  EXPECT_EQ(read_file(first), "one");
  EXPECT_EQ(read_file(first.parent_path() / "a b#%é-00002-of-00002.gguf"), "two");
}

TEST_F(Download, ProgressRisesToTheTotalAndEndsOnce) {
  std::vector<uint64_t> done;
  progress_ = [&](std::string_view, uint64_t now, uint64_t total) {
    if (total == weights_.size()) done.push_back(now);
  };
  fetch();
  EXPECT_TRUE(std::ranges::is_sorted(done));
  EXPECT_GT(done.size(), 2);
  EXPECT_EQ(std::ranges::count(done, weights_.size()), 1);
}

TEST_F(Download, ANewCommitWithTheSameFileDownloadsNothing) {
  fetch();
  commit_ = std::string(40, 'b');
  EXPECT_EQ(fetch().parent_path().filename(), commit_);
  EXPECT_THAT(store_.requests(), SizeIs(1));
}

TEST_F(Download, ACachedModelThatChangedUpstreamRunsUntilMainIsNamed) {
  const path model = fetch();
  commit_ = std::string(40, 'b');
  const std::vector<std::map<std::string, std::string>> changes = {
      {{"README.md", "Withdrawn."}},
      {{"renamed-Q4_K_M.gguf", "better"}},
      {{"tiny-Q4_K_M.gguf", "better"}}};
  for (const auto& files : changes) {
    files_ = files;
    EXPECT_EQ(fetch(), model);
  }
  testing::internal::CaptureStderr();
  EXPECT_EQ(fetch("Q4_K_M"), model);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), has_all({"hf:acme/tiny@main:Q4_K_M"}));
  EXPECT_THAT(store_.requests(), SizeIs(1));
  EXPECT_EQ(read_file(fetch("Q4_K_M", "main")), "better");
  EXPECT_EQ(read_file(fetch()), "better");
}

TEST_F(Download, AnotherCachedQuantDoesNotPassForTheUsualOne) {
  files_["tiny-Q8_0.gguf"] = "finer";
  fetch("Q8_0");
  commit_ = std::string(40, 'b');
  expect_whole();
}

TEST_F(Download, ARevisionIsKeptApartFromMain) {
  files_["tiny-Q4_K_M.gguf"] = "pinned";
  const std::string pinned = commit_;
  fetch("", pinned);
  commit_ = std::string(40, 'b');
  revision_ = "refs%2Fpr%2F1";
  files_["tiny-Q4_K_M.gguf"] = "proposed";
  fetch("", "refs/pr/1");
  EXPECT_EQ(read_file(in_cache("refs/refs/pr/1")), commit_);
  expect_no_model();

  commit_ = std::string(40, 'c');
  revision_ = "main";
  files_["tiny-Q4_K_M.gguf"] = weights_;
  expect_whole();
  EXPECT_THAT(refusal_of([&] { fetch("", "v2"); }), has_all({"no branch, tag or commit v2"}));
  settings_.offline = true;
  EXPECT_EQ(read_file(fetch("", pinned)), "pinned");
  EXPECT_EQ(read_file(fetch("", "refs/pr/1")), "proposed");
  expect_whole();
}

TEST_F(Download, AFileTooLargeForOneRequestComesInBoundedRanges) {
  settings_.range_bytes = 128'000;
  meddle_with_store_ = [](const Request& request, Reply& reply) {
    if (reply.body.size() > 128'000) reply = {400, "<h1>400</h1>"};
    if (request.header("Range").starts_with("bytes=128000-")) reply.hang_up_after = 1000;
  };
  expect_whole();
  EXPECT_THAT(ranges_asked(), ElementsAre("bytes=0-127999", "bytes=128000-255999",
                                          "bytes=129000-256999", "bytes=257000-299999"));
}

TEST_F(Download, AServerThatIgnoresRangesSendsALargeFileOnce) {
  settings_.range_bytes = 128'000;
  meddle_with_store_ = [this](const Request&, Reply& reply) { reply = {200, weights_}; };
  expect_whole();
  EXPECT_THAT(store_.requests(), SizeIs(1));
}

TEST_F(Download, AnExpiredTokenIsLeftOutForAPublicModelAndNamedForAnother) {
  settings_.token = "hf_expired";
  const std::string message = R"(User Access Token "laptop" is expired)";
  std::optional<Reply> without_token;
  meddle_with_hub_ = [&](const Request& request, Reply& reply) {
    if (!request.header("Authorization").empty()) {
      reply = {401, "", {{"X-Error-Message", message}}};
    } else if (without_token && request.target.starts_with("/acme")) {
      reply = *without_token;
    }
  };
  for (const Reply& closed : {Reply{401}, Reply{401, "", {{"X-Error-Code", "GatedRepo"}}}}) {
    without_token = closed;
    EXPECT_THAT(refusal(), has_all({"rejects your token", "laptop", "is expired", "HF_TOKEN"}));
  }
  without_token.reset();
  testing::internal::CaptureStderr();
  expect_whole();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), has_all({"laptop", "is expired"}));
}

TEST_F(Download, ADroppedConnectionIsResumedWhereItBroke) {
  meddle_with_store_ = [](const Request&, Reply& reply) { reply.hang_up_after = 40'000; };
  expect_whole();
  EXPECT_THAT(ranges_asked(), SizeIs(8));
  EXPECT_EQ(ranges_asked().back(), "bytes=280000-");
}

TEST_F(Download, AServerThatStaysDownLeavesAPartThatTheNextRunContinues) {
  meddle_with_store_ = [](const Request& request, Reply& reply) {
    reply.hang_up_after = 1000;
    if (!request.header("Range").empty()) reply = {503, "busy"};
  };
  EXPECT_THAT(failure(), has_all({"acme/tiny", "503", "again"}));
  EXPECT_THAT(cached_files(), ElementsAre(partial()));
  expect_no_model();
  meddle_with_store_ = [](const Request&, Reply&) {};
  expect_whole();
  EXPECT_EQ(ranges_asked().back(), "bytes=1000-");
}

TEST_F(Download, AServerThatIgnoresRangesStillGivesTheFile) {
  meddle_with_store_ = [this](const Request& request, Reply& reply) {
    reply = {200, weights_};
    if (request.header("Range").empty()) reply.hang_up_after = 1000;
  };
  expect_whole();
}

TEST_F(Download, BytesWithTheWrongHashOrLengthNeverBecomeTheModel) {
  meddle_with_store_ = [](const Request&, Reply& reply) { reply.body[12'345] ^= 1; };
  EXPECT_THAT(failure(), has_all({"tiny-Q4_K_M.gguf", "damaged", hash_of("tiny-Q4_K_M.gguf")}));
  EXPECT_THAT(cached_files(), IsEmpty());
  meddle_with_store_ = [](const Request&, Reply& reply) { reply.body += "more"; };
  EXPECT_THAT(failure(), has_all({"more of tiny-Q4_K_M.gguf", "300000"}));
  expect_no_model();
}

TEST_F(Download, ADamagedPartOrACutBlobIsReplaced) {
  create_directories(in_cache("blobs"));
  write_file(in_cache(partial()), "not its start");
  expect_whole();
  EXPECT_THAT(ranges_asked(), ElementsAre("bytes=13-", ""));
  resize_file(canonical(fetch()), 1000);
  expect_whole();
}

TEST_F(Download, AnInterruptionKeepsWhatHasArrived) {
  meddle_with_store_ = [](const Request&, Reply& reply) { reply.hang_up_after = 200'000; };
  progress_ = [](std::string_view, uint64_t done, uint64_t) {
    if (done >= 200'000) fail("interrupted");
  };
  EXPECT_EQ(failure(), "interrupted");
  EXPECT_EQ(file_size(in_cache(partial())), 200'000);
}

TEST_F(Download, AProcessThatIsKilledBlocksNobodyAndLeavesNoModel) {
  progress_ = [](std::string_view, uint64_t done, uint64_t) {
    if (done > 0) raise(SIGKILL);
  };
  EXPECT_EQ(status_of(fetch_in_child()), SIGKILL);
  progress_ = [](auto, auto, auto) {};
  EXPECT_THAT(cached_files(), ElementsAre(partial()));
  EXPECT_TRUE(is_directory(in_cache("snapshots")));
  expect_no_model();
  expect_whole();
}

// huggingface_hub takes any file under refs for a branch, and an empty one for damage.
TEST_F(Download, AProcessThatIsKilledWhileItNamesTheCommitLeavesTheOldName) {
  fetch();
  const std::string old_commit = std::exchange(commit_, std::string(40, 'b'));
  progress_ = [](auto, auto, auto) { die_on_writing_past(0); };
  EXPECT_EQ(status_of(fetch_in_child()), SIGXFSZ);
  EXPECT_THAT(cached_files(), testing::Contains(testing::StartsWith("refs/")).Times(1));
  EXPECT_EQ(read_file(in_cache("refs/main")), old_commit);
  progress_ = [](auto, auto, auto) {};
  expect_whole();
  EXPECT_EQ(read_file(in_cache("refs/main")), commit_);
}

TEST_F(Download, WhereLocksDoNothingTheSlowerOfTwoProcessesSucceedsToo) {
  progress_ = [this](std::string_view, uint64_t done, uint64_t) {
    if (done == 0 || !remove(in_cache(partial()))) return;
    write_file(in_cache("blobs/" + hash_of("tiny-Q4_K_M.gguf")), weights_);
  };
  expect_whole();
}

TEST_F(Download, ARateLimitIsWaitedOutUnlessThatTakesTooLong) {
  using Clock = std::chrono::steady_clock;
  for (const auto& header : {std::pair("RateLimit", R"("api";r=0;t=0)"), {"Retry-After", "1"}}) {
    settings_.cache = home_ / header.first;
    const auto reset = Clock::now() + std::chrono::seconds(1);
    meddle_with_hub_ = [=](const Request&, Reply& reply) {
      if (Clock::now() < reset) reply = {429, "", {{header.first, header.second}}};
    };
    expect_whole();
  }
  settings_.cache = home_ / "empty";
  meddle_with_hub_ = [](auto&, Reply& reply) { reply = {429, "", {{"Retry-After", "601"}}}; };
  EXPECT_THAT(failure(), has_all({"429", "again"}));
}

TEST_F(Download, TwoProcessesAtOnceDownloadItOnce) {
  meddle_with_store_ = [this](const Request&, Reply&) {
    // The first stays in mid-download until the second has its list too.
    for (int i = 0; i < 1000 && hub_.requests("/tree/").size() < 2; ++i) usleep(10'000);
    usleep(300'000);
  };
  const pid_t first = fetch_in_child();
  const pid_t second = fetch_in_child();
  EXPECT_EQ(status_of(first), 0);
  EXPECT_EQ(status_of(second), 0);
  EXPECT_THAT(store_.requests(), SizeIs(1));
  EXPECT_THAT(cached_files(), SizeIs(3));
}

TEST_F(Download, AModelLargerThanTheFreeSpaceIsRefusedBeforeItsFirstByte) {
  claimed_bytes_["tiny-Q4_K_M.gguf"] = 900'000'000'000'000;
  EXPECT_THAT(refusal(), has_all({"needs 900", settings_.cache, "HF_HOME"}));
  EXPECT_THAT(store_.requests(), IsEmpty());
}

TEST_F(Download, ADiskThatFillsUpMidwayIsReportedAndTheNextRunContinues) {
  const std::string message = [&] {
    const FileSizeLimit full(100'000);
    return failure();
  }();
  EXPECT_THAT(message, has_all({"cannot write", partial(), "Make room"}));
  expect_no_model();
  expect_whole();
  EXPECT_THAT(ranges_asked(), ElementsAre("", "bytes=100000-"));
}

TEST_F(Download, AGatedModelSaysHowToGetAccess) {
  meddle_with_hub_ = [](const Request& request, Reply& reply) {
    const std::string token = request.header("Authorization");
    if (request.target.starts_with("/acme") && token != "Bearer hf_allowed") {
      reply = {token.empty() ? 401 : 403, "restricted", {{"X-Error-Code", "GatedRepo"}}};
    }
  };
  const std::string page = hub_.url() + "/acme/tiny";
  EXPECT_THAT(refusal(), has_all({"gated", page, "set HF_TOKEN", "/settings/tokens"}));
  settings_.token = "hf_other";
  EXPECT_THAT(refusal(), has_all({"gated", page, "account of your HF_TOKEN"}));
  settings_.token = "hf_allowed";
  expect_whole();
}

TEST_F(Download, OnlyTheHubGetsTheToken) {
  settings_.token = "hf_secret";
  meddle_with_hub_ = [this](const Request& request, Reply& reply) {
    if (request.target.find("/tree/") == std::string::npos) return;
    reply.headers["Link"] = fmt::format("<{}/file/page>; rel=\"next\"", store_.url());
  };
  files_["page"] = "[]";
  expect_whole();
  EXPECT_THAT(hub_.requests("Authorization: Bearer hf_secret\r"), SizeIs(hub_.requests().size()));
  EXPECT_THAT(store_.requests(), SizeIs(2));
  EXPECT_THAT(store_.requests("hf_secret"), IsEmpty());
}

TEST_F(Download, WhatIsWrongWithTheHubsAnswerIsNamed) {
  const std::string entry = R"([{"type":"file","size":1,"path":)";
  const std::vector<std::pair<Reply, std::string>> cases = {
      {{401}, "has no model acme/tiny"},
      {{404, "", {{"X-Error-Code", "RepoNotFound"}}}, "has no model acme/tiny"},
      {{401, "", {{"X-Error-Message", "Invalid username or password."}}},
       "401: Invalid username or password."},
      {{403, "", {{"X-Error-Message", "Access is disabled."}}}, "403: Access is disabled."},
      {{200, entry + R"("a.gguf","lfs":{"oid":"********"}}])"}, "gated"},
      {{200, entry + R"("../a.gguf"}])"}, "a path inside the repository"},
      {{200, entry + R"("/a.gguf"}])"}, "a path inside the repository"},
      {{200, entry + R"("a.gguf","oid":"../b"}])"}, "40 hexadecimal digits"},
      {{200, "[]"}, "neither a GGUF file nor model.safetensors"},
  };
  for (const auto& each : cases) {
    meddle_with_hub_ = [&](const Request& request, Reply& reply) {
      if (request.target.find("/tree/") != std::string::npos) reply = each.first;
    };
    EXPECT_THAT(refusal(), has_all({each.second}));
  }
  meddle_with_hub_ = [](const Request&, Reply& reply) { reply = {302, "", {{"Location", "/a"}}}; };
  EXPECT_THAT(failure(), has_all({"redirects more than 10 times"}));
  meddle_with_hub_ = [this](const Request&, Reply& reply) {
    reply = {302, "", {{"Location", "file://" + (home_ / "file").string()}}};
  };
  EXPECT_THAT(failure(), has_all({"no HTTP address"}));
  EXPECT_THAT(cached_files(), IsEmpty());
}

TEST_F(Download, ACachedModelServesOfflineAndWhenTheHubFails) {
  const path model = fetch();
  commit_ = std::string(40, 'b');
  files_["tiny-Q8_0.gguf"] = "finer";
  const path finer = fetch("Q8_0");
  for (const Reply& broken :
       {Reply{500}, Reply{401}, Reply{200, "<html>Log in to the wifi"}, Reply{200, "{}", {}, 0}}) {
    meddle_with_hub_ = [&](const Request&, Reply& reply) { reply = broken; };
    EXPECT_EQ(fetch("Q4_K_M"), model);
  }
  const size_t asked = hub_.requests().size();
  settings_.offline = true;
  EXPECT_EQ(fetch("Q4_K_M"), model);
  EXPECT_EQ(fetch("Q8_0"), finer);
  EXPECT_THAT(hub_.requests(), SizeIs(asked));
}

TEST_F(Download, ASilentHubIsGivenUpOnForTheCachedModel) {
  const path model = fetch();
  const auto released = std::make_shared<std::latch>(1);
  meddle_with_hub_ = [released](const Request&, Reply&) { released->wait(); };
  settings_.list_timeout = std::chrono::seconds(1);
  EXPECT_EQ(fetch(), model);
  released->count_down();
}

TEST_F(Download, ALargeModelThatCannotRunIsRefusedFromItsHeader) {
  settings_.preview_bytes = 0;
  synthesize({.shape = "tiny-qwen3", .mix = "F32"}, home_ / "model");
  const std::string model = read_file(home_ / "model");
  std::string other = model;
  other.replace(other.find("qwen3", other.find("general.architecture")), 5, "mamba");
  files_ = {{"tiny.gguf", other}};
  EXPECT_THAT(refusal(), has_all({"hf:acme/tiny/tiny.gguf", "mamba"}));
  EXPECT_THAT(ranges_asked(), ElementsAre("bytes=0-1048575"));
  files_ = {{"tiny.gguf", model}};
  EXPECT_EQ(file_size(fetch()), model.size());

  add_folder(source_root() / "tests/oracle/fixtures/mistral");
  const std::string config = std::exchange(files_["config.json"], R"({"model_type":"mamba"})");
  EXPECT_THAT(refusal(), has_all({"config.json", "mamba"}));
  files_["config.json"] = config;
  EXPECT_EQ(read_file(fetch() / "config.json"), config);
}

}  // namespace
}  // namespace spillway::test
