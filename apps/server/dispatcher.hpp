// Carries requests from the connections' threads to the one that drives the generator, and
// outputs back.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "engine/generator.hpp"
#include "server/waiting.hpp"

namespace spillway {

struct ChoiceOutput {
  size_t choice = 0;
  Output output;
  uint64_t made_ns = 0;
  std::optional<PromptProgress> progress;  // in place of an output
};

struct GeneratorFigures {
  GeneratorTotals totals;
  uint64_t passes = 0;
  size_t running = 0;
  size_t waiting = 0;
  size_t paused = 0;
};

class Dispatcher {
  struct Mailbox;

 public:
  // One query's place in the queue. Its choices pause while their outputs are not taken, and what
  // is unfinished when it is destroyed stops.
  class Ticket {
   public:
    // Throws ApiError if the queue is full, unless the client has no place in it.
    Ticket(Dispatcher& dispatcher, uint64_t client);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // With `progress`, the first choice also reports each hundredth of its prompt.
    void start(std::vector<Request> choices, bool progress);
    // Raised while there are outputs to take.
    const Wakeup& wakeup() const;
    std::vector<ChoiceOutput> take();

   private:
    Dispatcher& dispatcher_;
    std::shared_ptr<Mailbox> mailbox_;
  };

  // Sees each step's outputs first, and takes out those of requests that it has submitted itself.
  using Inspect = std::function<void(std::vector<Output>&)>;

  explicit Dispatcher(size_t most_tickets) : most_tickets_(most_tickets) {}

  // Drives the generator until `stop`.
  void run(Generator& generator, const Inspect& inspect);
  void stop();
  // To be called from RuntimeOptions::checkpoint.
  void report_progress(const Generator& generator);

  GeneratorFigures figures() const;

 private:
  struct Destination {
    std::shared_ptr<Mailbox> mailbox;
    size_t choice = 0;
    std::optional<uint64_t> next_percent;  // of its prompt, if it reports progress
  };

  std::vector<Output> step(Generator& generator);
  // These two need the mutex held.
  void update_requests(Generator& generator);
  void deliver(std::vector<Output> outputs);

  size_t most_tickets_;
  std::map<RequestId, Destination> destinations_;

  // Guards what follows, and the mailboxes.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Mailbox>> arrivals_;
  std::multiset<uint64_t> ticket_holders_;
  uint64_t tickets_issued_ = 0;
  bool stopping_ = false;
  GeneratorFigures figures_;
};

}  // namespace spillway
