// Carries requests from the connections' threads to the one that drives the generator, and
// outputs back.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/generator.hpp"
#include "server/waiting.hpp"

namespace spillway {

struct ChoiceOutput {
  size_t choice = 0;
  Output output;
};

struct GeneratorFigures {
  GeneratorTotals totals;
  uint64_t passes = 0;
  size_t running = 0;
  size_t waiting = 0;
};

class Dispatcher {
  struct Mailbox;

 public:
  // One query's place in the queue. What is unfinished when it is destroyed stops before the next
  // pass.
  class Job {
   public:
    // Throws ApiError if the queue is full.
    explicit Job(Dispatcher& dispatcher);
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job();

    void start(std::vector<Request> choices);
    // Raised while there are outputs to take.
    const Wakeup& wakeup() const;
    std::vector<ChoiceOutput> take();

   private:
    Dispatcher& dispatcher_;
    std::shared_ptr<Mailbox> mailbox_;
  };

  Dispatcher(Generator& generator, size_t most_jobs)
      : generator_(generator), most_jobs_(most_jobs) {}

  // Drives the generator until `stop`. Calls `after_failure` when a pass has failed a request.
  void run(const std::function<void()>& after_failure);
  void stop();

  GeneratorFigures figures() const;

 private:
  struct Destination {
    std::shared_ptr<Mailbox> mailbox;
    size_t choice = 0;
  };

  std::vector<Output> step();
  // These two need the mutex held.
  void update_requests();
  void deliver(std::vector<Output> outputs);

  Generator& generator_;
  size_t most_jobs_;
  std::map<RequestId, Destination> destinations_;

  // Guards what follows, and the mailboxes.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Mailbox>> arrivals_;
  size_t jobs_ = 0;
  bool stopping_ = false;
  GeneratorFigures figures_;
};

}  // namespace spillway
