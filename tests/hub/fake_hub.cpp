#include "fake_hub.hpp"

#include <algorithm>
#include <cstdlib>
#include <random>

#include "base/error.hpp"
#include "hub/digest.hpp"

namespace spillway::test {

namespace {

namespace fs = std::filesystem;

constexpr size_t files_in_page = 3;

bool is_weights(const std::string& path) {
  return path.ends_with(".gguf") || path.ends_with(".safetensors");
}

std::string hash_text(const std::string& content, size_t digits) {
  Digest digest({"", content.size(), std::string(digits, '0')});
  digest.add(content);
  return digest.finish();
}

std::string percent_decoded(std::string text) {
  for (size_t at = 0; (at = text.find('%', at)) != std::string::npos; ++at) {
    text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
  }
  return text;
}

}  // namespace

std::string noise(size_t bytes) {
  std::minstd_rand random(bytes);
  std::string text(bytes, '\0');
  for (char& byte : text) byte = static_cast<char>(random() >> 8);
  return text;
}

FakeHub::FakeHub()
    : store_([this](const Request& request) {
        Reply reply = content(request);
        meddle_with_store_(request, reply);
        return reply;
      }),
      hub_([this](const Request& request) {
        Reply reply = answer_as_hub(request);
        meddle_with_hub_(request, reply);
        return reply;
      }) {
  setenv("no_proxy", "*", 1);
  settings_ = {.endpoint = hub_.url(), .cache = home_ / "hub", .first_pause = {}};
}

void FakeHub::add_folder(const fs::path& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    files_[entry.path().filename()] = read_file(entry);
  }
}

fs::path FakeHub::fetch(const std::string& quant, const std::string& revision) {
  return fetch_model("hf:acme/tiny" + (revision.empty() ? "" : "@" + revision) +
                         (quant.empty() ? "" : ":" + quant),
                     settings_, progress_);
}

fs::path FakeHub::in_cache(const std::string& relative) const {
  return settings_.cache / "models--acme--tiny" / relative;
}

std::vector<std::string> FakeHub::cached_files() const {
  std::vector<std::string> paths;
  std::error_code absent;
  for (const auto& entry : fs::recursive_directory_iterator(in_cache(""), absent)) {
    if (!entry.is_directory()) paths.push_back(entry.path().lexically_relative(in_cache("")));
  }
  std::ranges::sort(paths);
  return paths;
}

std::string FakeHub::hash_of(const std::string& path) const {
  return hash_text(files_.at(path), is_weights(path) ? 64 : 40);
}

void FakeHub::synchronize() const {
  hub_.synchronize();
  store_.synchronize();
}

std::string FakeHub::output_of(const std::string& words, int status) const {
  const std::string command = fmt::format(
      "cd '{}' && HF_ENDPOINT={} HF_HOME=. HF_HUB_CACHE=hub HF_HUB_OFFLINE=0 OLLAMA_MODELS=none "
      "'{}' {} >out 2>err",
      home_.path().string(), hub_.url(), built("bin/spillway").string(), words);
  synchronize();
  const int result = std::system(command.c_str());
  EXPECT_TRUE(WIFEXITED(result) && WEXITSTATUS(result) == status) << read_file(home_ / "err");
  synchronize();
  return read_file(home_ / "out");
}

FakeHub::Reply FakeHub::answer_as_hub(const Request& request) const {
  const std::string& target = request.target;
  if (const std::string api = "/api/models/acme/tiny/revision/"; target.starts_with(api)) {
    if (target != api + revision_ && target != api + commit_) {
      return {404, "", {{"X-Error-Code", "RevisionNotFound"}}};
    }
    return {200, fmt::format(R"({{"id":"acme/tiny","sha":"{}"}})", commit_)};
  }
  if (target.starts_with("/api/models/acme/tiny/tree/" + commit_ + "?recursive=true")) {
    const size_t cursor = target.find("cursor=");
    return list_page(cursor == std::string::npos ? 0 : std::stoul(target.substr(cursor + 7)));
  }
  if (const std::string resolve = "/acme/tiny/resolve/" + commit_; target.starts_with(resolve)) {
    const std::string moved = "/file" + target.substr(resolve.size());
    if (is_weights(target)) return {302, "Found.", {{"Location", store_.url() + moved}}};
    return {307, "Temporary Redirect.", {{"Location", moved}}};
  }
  if (target.starts_with("/file/")) return content(request);
  return {401, R"({"error":"Invalid username or password."})"};
}

FakeHub::Reply FakeHub::list_page(size_t first) const {
  Reply reply{200, R"([{"type":"directory","oid":"0","size":0,"path":"folder"})"};
  size_t index = 0;
  for (const auto& [path, content] : files_) {
    if (index++ - first >= files_in_page) continue;
    const uint64_t bytes = claimed_bytes_.contains(path) ? claimed_bytes_.at(path) : content.size();
    const std::string large =
        fmt::format(R"(,"lfs":{{"oid":"{}","size":{},"pointerSize":134}})", hash_of(path), bytes);
    reply.body += fmt::format(R"(,{{"type":"file","path":"{}","size":{},"oid":"{}"{}}})", path,
                              bytes, is_weights(path) ? std::string(40, 'f') : hash_of(path),
                              is_weights(path) ? large : "");
  }
  reply.body += "]";
  if (first + files_in_page < files_.size()) {
    reply.headers["Link"] =
        fmt::format(R"(<{}/api/models/acme/tiny/tree/{}?recursive=true&cursor={}>; rel="next")",
                    hub_.url(), commit_, first + files_in_page);
  }
  return reply;
}

FakeHub::Reply FakeHub::content(const Request& request) const {
  const std::string& whole = files_.at(percent_decoded(request.target.substr(6)));
  const std::string range = request.header("Range");
  if (range.empty()) return {200, whole};
  const size_t first = std::stoul(range.substr(6));
  if (first >= whole.size()) return {416};
  const size_t last =
      range.ends_with('-') ? whole.size() - 1 : std::stoul(range.substr(range.find('-') + 1));
  return {206,
          whole.substr(first, last + 1 - first),
          {{"Content-Range", fmt::format("bytes {}-{}/{}", first, last, whole.size())}}};
}

}  // namespace spillway::test
