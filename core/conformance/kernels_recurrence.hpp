// Recurrent states with logs and snapshots, on the device and in the reference. They are opaque,
// so each that a pass writes is shown right by a later pass that reads it.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "conformance/kernels_rig.hpp"

namespace spillway::conformance {

// A segment. It takes up the `logged` first entries of its source's log, and leaves its last
// `unsettled` entries as the log of its target.
struct DeltaStep {
  int32_t tokens = 0;
  int32_t source = -1;
  int32_t target = 0;
  int32_t logged = 0;
  int32_t unsettled = 0;
  int32_t snapshot = -1;
  int32_t snapshot_after = 0;
};

struct RecurrentPass {
  explicit RecurrentPass(const std::vector<DeltaStep>& steps) {
    for (const DeltaStep& step : steps) {
      segments.push_back({tokens, step.tokens, step.source, step.target, step.logged,
                          step.logged + step.tokens - step.unsettled, step.snapshot,
                          step.snapshot_after});
      tokens += step.tokens;
    }
  }

  std::string describe() const {
    std::string text = "segments";
    for (const spw_delta_segment& segment : segments) {
      text += fmt::format(" ({} logged and {} tokens from state {}, {} settled in {}, {} in {})",
                          segment.logged, segment.token_count, segment.source, segment.settled,
                          segment.target, segment.snapshot_after, segment.snapshot);
    }
    return text;
  }

  int32_t tokens = 0;
  std::vector<spw_delta_segment> segments;
};

// `Settled` is the reference's settled part, and `Entry` the inputs of one token.
template <class Settled, class Entry>
class RecurrentStates {
 public:
  RecurrentStates(Rig& rig, size_t count, uint64_t floats, Layout layout, Settled start)
      : rig_(rig),
        operand_(rig.place(spw::floats(nullptr, count, floats), layout, 16)),
        start_(std::move(start)),
        states_(count) {}

  const spw_operand& operand() const { return operand_; }

  // Fills in the operand `segments` and submits. Only the states that they write may change.
  void submit(const std::string& what, const Rig::Run& run, size_t segments,
              const RecurrentPass& pass) {
    rig_.write(run.operations[0].operands[segments].data, pass.segments);
    const uint64_t stride = operand_.stride;
    std::vector<uint8_t> before = rig_.read(operand_.data, states_.size() * stride);
    rig_.submit(run);
    const std::vector<uint8_t> after = rig_.read(operand_.data, before.size());
    for (const spw_delta_segment& segment : pass.segments) {
      for (const int32_t written : {segment.target, segment.snapshot}) {
        if (written < 0) continue;
        std::copy_n(&after[written * stride], operand_.columns * sizeof(float),
                    &before[written * stride]);
      }
    }
    expect_same_bytes(what + ": the states that it does not write", after, before);
  }

  // Calls `advance(settled, entry, token)` for each entry in turn. The token of a logged one is -1.
  template <class Advance>
  void follow(const RecurrentPass& pass, const std::vector<Entry>& tokens, const Advance& advance) {
    for (const spw_delta_segment& segment : pass.segments) {
      auto [state, entries] = segment.source < 0 ? State{start_} : states_[segment.source];
      if (std::ssize(entries) < segment.logged) fail("a case takes up more than its log holds");
      entries.resize(segment.logged);
      const auto own = std::span(tokens).subspan(segment.first_token, segment.token_count);
      entries.insert(entries.end(), own.begin(), own.end());
      for (int32_t done = 0;; ++done) {
        if (done == segment.settled) {
          states_[segment.target] = {state, {entries.begin() + done, entries.end()}};
        }
        if (segment.snapshot >= 0 && done == segment.snapshot_after) {
          states_[segment.snapshot] = {state};
        }
        if (done == std::ssize(entries)) break;
        advance(state, entries[done],
                done < segment.logged ? -1 : segment.first_token + done - segment.logged);
      }
    }
  }

 private:
  struct State {
    Settled settled;
    std::vector<Entry> log;
  };

  Rig& rig_;
  spw_operand operand_;
  Settled start_;
  std::vector<State> states_;
};

// Appends a token's inputs to the rows of `history`, whose oldest row drops out.
inline void push_row(Matrix& history, const std::vector<float>& row) {
  std::copy(history[1], history[history.rows], history[0]);
  std::ranges::copy(row, history[history.rows - 1]);
}

}  // namespace spillway::conformance
