#include "engine/roster.hpp"

#include <algorithm>

namespace spillway {

void Roster::remove(RequestId request) {
  const auto matches = [&](const Job& job) { return job.reply.id() == request; };
  waiting_.remove_if(matches);
  const auto job = std::ranges::find_if(running_, matches);
  if (job == running_.end()) return;
  prefixes_.add(std::move(*job->context));
  running_.erase(job);
}

uint64_t Roster::arrange_pass() {
  admit();
  trim_prefixes();
  give_shares();
  while (pages_wanted() > runner_.limits().pages) {
    if (prefixes_.size() > 0) {
      prefixes_.drop_oldest();
      continue;
    }
    // One alone always fits, since the context is no longer than the cache.
    running_.back().context.reset();
    waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  }
  return runner_.limits().pages - pages_wanted();
}

void Roster::admit() {
  const Limits& limits = runner_.limits();
  // Each gets a page to grow into, so that nobody is admitted only to be sent back at once.
  const auto pages_of = [](const Job& job) { return pages_for(job.reply.history().size()) + 1; };
  uint64_t pages = 0;
  uint64_t pending = 0;
  for (const Job& job : running_) {
    pages += pages_of(job);
    pending += job.pending().size();
  }
  for (auto job = waiting_.begin(); job != waiting_.end();) {
    if (running_.size() >= std::min(most_pass_sequences, limits.pass_outputs) ||
        pending >= limits.pass_tokens ||
        (!running_.empty() && pages + pages_of(*job) > limits.pages)) {
      return;
    }
    // The last token is always computed, for its logits.
    const auto tokens = job->reply.history().first(job->reply.history().size() - 1);
    size_t held = prefixes_.longest(tokens);
    const Context* donor = nullptr;
    for (const Job& other : running_) {
      const size_t shared = common_prefix(other.context->main.chain(), tokens);
      if (shared > held) std::tie(held, donor) = std::tuple(shared, &*other.context);
    }
    if (should_wait_for_prefix(tokens, held)) {
      ++job;
      continue;
    }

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
    pages += pages_of(*job);
    pending += job->pending().size();
    running_.splice(running_.end(), waiting_, job++);
  }
}

// Another request is about to compute a page or more of the same text.
bool Roster::should_wait_for_prefix(std::span<const Token> tokens, size_t held) const {
  return std::ranges::any_of(running_, [&](const Job& other) {
    return common_prefix(other.reply.history(), tokens) >= held + SPW_PAGE_SLOTS;
  });
}

// Everyone moves by a token, and prompts share the rest by age.
void Roster::give_shares() {
  uint64_t room = runner_.limits().pass_tokens - running_.size();
  for (Job& job : running_) {
    job.share = 1 + std::min(job.pending().size() - 1, room);
    room -= job.share - 1;
  }
}

uint64_t Roster::pages_wanted() const {
  uint64_t pages = runner_.cache().used_pages();
  for (const Job& job : running_) pages += job.context->main.pages_to_append(job.share);
  return pages;
}

// Idle contexts may fill memory that no weight wants, and beyond that only a little.
void Roster::trim_prefixes() {
  const Footprint& footprint = runner_.footprint();
  const uint64_t budget = runner_.memory().allowance().budgets.device_bytes;
  const uint64_t taken = footprint.tiling().bytes + runner_.limits().workspace_bytes;
  const uint64_t allowed = std::max((budget - std::min(budget, taken)) / 2, budget / 16);
  uint64_t active = 0;
  for (const Job& job : running_) active += job.context->main.pages().size();
  const auto idle_bytes = [&] {
    const uint64_t used = runner_.cache().used_pages();
    return (used - std::min(used, active)) * footprint.kv().page_size();
  };
  while (prefixes_.size() > 0 && idle_bytes() > allowed) prefixes_.drop_oldest();
}

}  // namespace spillway
