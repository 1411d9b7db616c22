#include "engine/roster.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace spillway {

namespace {

// A chat's next prompt repeats this one but for the last few tokens, which open the reply.
constexpr size_t reply_opening_tokens = 8;

}  // namespace

size_t Job::checkpoint() const {
  if (reply.generated() > 0) return 0;
  const size_t start = context->main.chain().size();
  const size_t end = less(reply.history().size(), reply_opening_tokens);
  for (const size_t length : {std::min(shared_prefix, end), end}) {
    if (length > start && length <= start + share) return length;
  }
  return 0;
}

void Roster::add(Reply reply) {
  const RequestId request = reply.id();
  jobs_[request] = waiting_.insert(waiting_.end(), Job{std::move(reply)});
}

void Roster::remove(RequestId request) {
  const auto found = jobs_.extract(request);
  if (found.empty()) return;
  const auto job = found.mapped();
  if (job->context) prefixes_.add(std::move(*job->context));
  (job->context ? running_ : waiting_).erase(job);
}

void Roster::end_running(const std::string& error) {
  prefixes_ = {};
  for (Job& job : running_) {
    job.context->main.truncate(0);
    job.reply.end(Ending::Reason::error, error);
  }
}

uint64_t Roster::arrange_pass() {
  admit();
  trim_prefixes();
  give_shares();
  while (bytes_wanted() > runner_.limits().cache_bytes) {
    if (prefixes_.size() > 0) {
      prefixes_.drop_oldest();
      continue;
    }
    // One alone always fits, since the context is no longer than the cache.
    running_.back().context.reset();
    waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  }
  return (runner_.limits().cache_bytes - bytes_wanted()) /
         std::max<uint64_t>(runner_.footprint().kv().pass_page_bytes(), 1);
}

void Roster::admit() {
  const Limits& limits = runner_.limits();
  // Each gets a page to grow into, so that nobody is admitted only to be sent back at once.
  const auto bytes_of = [&, &kv = runner_.footprint().kv()](const Job& job) {
    return kv.bytes(kv.sequence_pages(job.reply.history().size() + SPW_PAGE_SLOTS, 1));
  };
  uint64_t bytes = 0;
  uint64_t pending = 0;
  for (const Job& job : running_) {
    bytes += bytes_of(job);
    pending += job.pending().size();
  }
  for (auto job = waiting_.begin(); job != waiting_.end();) {
    if (running_.size() >= std::min(most_pass_sequences, limits.pass_outputs) ||
        pending >= limits.pass_tokens ||
        (!running_.empty() && bytes + bytes_of(*job) > limits.cache_bytes)) {
      return;
    }
    // The last token is always computed, for its logits.
    const auto tokens = job->reply.history().first(job->reply.history().size() - 1);
    size_t held = prefixes_.longest(tokens);
    const Context* donor = nullptr;
    for (const Job& other : running_) {
      const size_t shared = other.context->reusable(tokens);
      if (shared > held) std::tie(held, donor) = std::tuple(shared, &*other.context);
    }
    if (should_wait_for_prefix(tokens, held)) {
      ++job;
      continue;
    }

    const size_t seen = prefixes_.longest_text(tokens);
    job->shared_prefix = seen >= held + SPW_PAGE_SLOTS ? seen : 0;
    if (held > 0) {
      job->context = donor != nullptr ? donor->fork(held) : prefixes_.take(tokens);
    } else {
      job->context = Context{Sequence(runner_.cache())};
      if (Runner* draft = engine_.draft_runner()) job->context->draft.emplace(draft->cache());
    }
    if (job->reply.generated() == 0) {
      job->reply.note_cached(held);
      cached_tokens_ += held;
    }
    bytes += bytes_of(*job);
    pending += job->pending().size();
    running_.splice(running_.end(), waiting_, job++);
  }
}

// Another request is about to compute a page or more of the same text.
bool Roster::should_wait_for_prefix(std::span<const Token> tokens, size_t held) {
  for (Job& other : running_) {
    const size_t shared = common_prefix(other.reply.history(), tokens);
    if (shared < held + SPW_PAGE_SLOTS || shared <= other.context->main.chain().size()) continue;
    if (other.shared_prefix <= other.context->main.chain().size() || shared < other.shared_prefix) {
      other.shared_prefix = shared;
    }
    return true;
  }
  return false;
}

// Everyone moves by a token, and prompts share the rest by age.
void Roster::give_shares() {
  uint64_t room = runner_.limits().pass_tokens - running_.size();
  for (Job& job : running_) {
    job.share = 1 + std::min(job.pending().size() - 1, room);
    room -= job.share - 1;
  }
}

uint64_t Roster::bytes_wanted() const {
  PageCounts pages = runner_.cache().used();
  for (const Job& job : running_)
    pages += job.context->main.pages_to_append(job.share, job.checkpoint());
  return runner_.footprint().kv().bytes(pages);
}

// Idle contexts may fill memory that no weight wants, and beyond that only a little.
void Roster::trim_prefixes() {
  const Footprint& footprint = runner_.footprint();
  const uint64_t budget = runner_.memory().allowance().budgets.device_bytes;
  const uint64_t taken = footprint.tiling().bytes + runner_.limits().workspace_bytes;
  const uint64_t allowed = std::max(less(budget, taken) / 2, budget / 16);
  uint64_t active = 0;
  for (const Job& job : running_) active += job.context->main.bytes();
  const auto idle_bytes = [&] {
    return less(footprint.kv().bytes(runner_.cache().used()), active);
  };
  while (prefixes_.size() > 0 && idle_bytes() > allowed) prefixes_.drop_oldest();
}

}  // namespace spillway
