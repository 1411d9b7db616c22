#include "engine/forced_sequence.hpp"

#include "pass/executor.hpp"

namespace spillway {

ForcedSequence::ForcedSequence(Engine& engine)
    : executor_(engine.executor()), sequence_(std::make_unique<Sequence>(executor_.cache())) {}
ForcedSequence::~ForcedSequence() = default;

void ForcedSequence::feed(std::span<const Token> chain, std::span<const Token> tree) {
  if (tree.size() > most_branches) refuse("a tree has at most {} nodes.", most_branches);
  std::vector<Branch> branches(tree.size());
  for (int32_t i = 0; i < std::ssize(tree); ++i) branches[i] = {tree[i], std::max(i - 16, -1)};
  executor_.run({{{sequence_.get(), chain, 1, branches}}});
  sequence_->keep({});
}

}  // namespace spillway
