// Seeded runs of all that happens to sequences. Each slot is marked with the token that is in it.
#include "stories/dice.hpp"
#include "stories/stories.hpp"

namespace spillway::test {
namespace {

class MarkedCache {
 public:
  explicit MarkedCache(Engine& engine)
      : shape_(engine.executor().footprint().kv()),
        cache_(engine.runtime().device(), shape_, {GiB}) {}

  KvCache& cache() { return cache_; }

  // Often backs no more than the sequence asks for, so that pools shrink as well as grow.
  void append(Sequence& sequence, size_t chain_tokens, size_t branch_tokens, Dice& dice) {
    const size_t start = sequence.slots();
    const size_t checkpoint = dice.below(2) * (start + 1 + dice.below(chain_tokens));
    PageCounts needed = cache_.used();
    needed += sequence.pages_to_append(chain_tokens + branch_tokens, checkpoint);
    for (const StateKind kind : kinds) cache_.pool(kind).resize(needed[kind] + dice.below(2) * 3);

    std::vector<Token> chain(chain_tokens);
    for (Token& token : chain) token = ++last_token_;
    std::vector<Branch> branches(branch_tokens);
    for (size_t i = 0; i < branches.size(); ++i) {
      branches[i] = {++last_token_, static_cast<int32_t>(dice.below(i + 1)) - 1};
    }
    sequence.append(chain, branches, checkpoint);
    for (size_t slot = start; slot < sequence.slots(); ++slot) {
      for (const StateKind kind : kinds) {
        mark(sequence, kind, slot) = last_token_ + 1 - static_cast<Token>(sequence.slots() - slot);
      }
    }
    sequence.end_pass();
  }

  // Every slot that the next token would see.
  void expect_marks(const Sequence& sequence) {
    const auto chain = sequence.chain();
    for (size_t slot = 0; slot < chain.size(); ++slot) {
      ASSERT_EQ(mark(sequence, StateKind::full, slot), chain[slot]) << slot;
      if (slot + shape_.window <= chain.size()) continue;
      ASSERT_EQ(mark(sequence, StateKind::windowed, slot), chain[slot]) << slot;
    }
  }

 private:
  static constexpr std::array kinds{StateKind::full, StateKind::windowed};

  Token& mark(const Sequence& sequence, StateKind kind, size_t slot) {
    const PageShape& page = shape_.pages[kind];
    const uint64_t slot_bytes = page.runs.back().slot_bytes;
    const spw_operand last_step =
        cache_.pool(kind).operand(page.bytes() - page.slots * slot_bytes, shape_.type, 0);
    const int32_t place = sequence.pages(kind)[slot / SPW_PAGE_SLOTS].place();
    return *reinterpret_cast<Token*>(static_cast<std::byte*>(last_step.data) +
                                     place * page.bytes() + slot % SPW_PAGE_SLOTS * slot_bytes);
  }

  const KvShape& shape_;
  KvCache cache_;
  Token last_token_ = 0;
};

std::vector<int32_t> random_path(std::span<const Branch> branches, Dice& dice) {
  std::vector<int32_t> path;
  for (auto at = static_cast<int32_t>(dice.below(branches.size() + 1)) - 1; at >= 0;
       at = branches[at].parent) {
    path.insert(path.begin(), at);
  }
  return path;
}

TEST(KvPages, EverySequenceKeepsItsOwnSlotsAndNoPageLeaks) {
  Engine engine(converted_pipeline("gemma3"));
  constexpr uint32_t trials = 10;
  for (uint32_t seed = first_seed(trials); seed < first_seed(trials) + trials; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    MarkedCache marked(engine);
    std::vector<Sequence> sequences(4, Sequence(marked.cache()));
    for (int step = 0; step < 200 && !HasFailure(); ++step) {
      Sequence& sequence = sequences[dice.below(sequences.size())];
      const size_t length = dice.below(sequence.chain().size() + 1);
      switch (dice.below(4)) {
        case 0:
          sequence.truncate(length);
          break;
        case 1:
          sequences[dice.below(sequences.size())] = sequence.fork(length);
          break;
        default:
          marked.append(sequence, 1 + dice.below(130), dice.below(2) * dice.below(80), dice);
          sequence.keep(random_path(sequence.branches(), dice));
      }
      for (const Sequence& each : sequences) marked.expect_marks(each);
    }
    sequences.clear();
    EXPECT_TRUE(marked.cache().used() == PageCounts{});
  }
}

}  // namespace
}  // namespace spillway::test
