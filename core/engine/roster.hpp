// Which requests run and which wait, and how many tokens each puts into the next pass.
#pragma once

#include <list>
#include <map>

#include "engine/engine.hpp"
#include "engine/prefix_cache.hpp"
#include "engine/reply.hpp"

namespace spillway {

struct Job {
  Reply reply;
  std::optional<Context> context;  // while it runs
  uint64_t share = 0;              // its tokens in the next pass
  size_t shared_prefix = 0;        // how much of its prompt others are likely to begin with

  std::span<const Token> pending() const {
    return reply.history().subspan(context->main.chain().size());
  }
  // The length within the next pass that is most worth coming back to, or 0.
  size_t checkpoint() const;
};

class Roster {
 public:
  explicit Roster(Engine& engine) : engine_(engine), runner_(engine.runner()) {}

  void add(Reply reply);
  void remove(RequestId request);
  // After a failure. A page may have been half moved, so nothing that was computed is reused.
  void end_running(const std::string& error);
  std::list<Job>& running() { return running_; }
  std::list<Job>& waiting() { return waiting_; }

  // Admits whom there is room for and gives out the shares. When the cache is full the youngest
  // go back to wait, and are computed again later. Returns how many pages of tokens would still
  // fit.
  uint64_t arrange_pass();
  uint64_t cached_tokens() const { return cached_tokens_; }

 private:
  void admit();
  bool should_wait_for_prefix(std::span<const Token> tokens, size_t held);
  void give_shares();
  uint64_t bytes_wanted() const;
  void trim_prefixes();

  Engine& engine_;
  Runner& runner_;
  std::list<Job> running_;  // the oldest first
  std::list<Job> waiting_;
  std::map<RequestId, std::list<Job>::iterator> jobs_;  // in either list
  PrefixCache prefixes_;
  uint64_t cached_tokens_ = 0;
};

}  // namespace spillway
