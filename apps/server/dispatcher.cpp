#include "server/dispatcher.hpp"

#include <algorithm>
#include <atomic>

#include "base/units.hpp"
#include "openai/api_error.hpp"

namespace spillway {

namespace {

// With so many outputs not taken, a query's choices pause.
constexpr size_t most_unread_outputs = 64;

Output failed_output(RequestId request, const std::exception& problem) {
  return {.request = request, .ending = Ending{Ending::Reason::error, problem.what()}};
}

}  // namespace

struct Dispatcher::Mailbox {
  Owner owner;
  std::vector<Request> choices;
  std::vector<ChoiceOutput> outputs;
  Wakeup wakeup;
  bool reports_progress = false;
  bool backlogged = false;
  std::atomic<bool> abandoned = false;  // read during a pass, without the mutex

  void post(ChoiceOutput output) {
    // Those of one pass are no backlog, however many they are.
    backlogged = outputs.size() >= most_unread_outputs && outputs.front().made_ns != output.made_ns;
    outputs.push_back(std::move(output));
    wakeup.raise();
  }
};

Dispatcher::Ticket::Ticket(Dispatcher& dispatcher, uint64_t client)
    : dispatcher_(dispatcher), mailbox_(std::make_shared<Mailbox>()) {
  const std::lock_guard lock(dispatcher.mutex_);
  std::multiset<uint64_t>& holders = dispatcher.ticket_holders_;
  if (holders.size() >= dispatcher.most_tickets_ && holders.contains(client)) {
    throw ApiError(429,
                   fmt::format("the queue is full, at its limit of {}. Try again later.",
                               dispatcher.most_tickets_),
                   "queue_full");
  }
  holders.insert(client);
  mailbox_->owner = {client, dispatcher.tickets_issued_++};
}

void Dispatcher::Ticket::start(std::vector<Request> choices, bool progress) {
  const std::lock_guard lock(dispatcher_.mutex_);
  mailbox_->choices = std::move(choices);
  mailbox_->reports_progress = progress;
  dispatcher_.arrivals_.push_back(mailbox_);
  dispatcher_.changed_.notify_one();
}

Dispatcher::Ticket::~Ticket() {
  const std::lock_guard lock(dispatcher_.mutex_);
  mailbox_->abandoned = true;
  std::erase(dispatcher_.arrivals_, mailbox_);
  dispatcher_.ticket_holders_.erase(dispatcher_.ticket_holders_.find(mailbox_->owner.client));
  dispatcher_.changed_.notify_one();
}

const Wakeup& Dispatcher::Ticket::wakeup() const { return mailbox_->wakeup; }

std::vector<ChoiceOutput> Dispatcher::Ticket::take() {
  const std::lock_guard lock(dispatcher_.mutex_);
  mailbox_->wakeup.lower();
  if (std::exchange(mailbox_->backlogged, false)) dispatcher_.changed_.notify_one();
  return std::exchange(mailbox_->outputs, {});
}

void Dispatcher::run(Generator& generator, const Inspect& inspect) {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    update_requests(generator);
    figures_ = {generator.totals(), figures_.passes, generator.running(), generator.waiting(),
                generator.paused()};
    if (generator.idle()) {
      changed_.wait(lock);
      continue;
    }
    lock.unlock();
    std::vector<Output> outputs = step(generator);
    inspect(outputs);
    lock.lock();
    ++figures_.passes;
    deliver(std::move(outputs));
  }
}

// The clients must hear of a failure that the generator could not pin on one pass.
std::vector<Output> Dispatcher::step(Generator& generator) {
  try {
    return generator.step([this](RequestId request) {
      const auto found = destinations_.find(request);
      return found == destinations_.end() || !found->second.mailbox->abandoned;
    });
  } catch (const std::exception& problem) {
    std::vector<Output> failures;
    for (const auto& entry : destinations_) {
      generator.cancel(entry.first);
      failures.push_back(failed_output(entry.first, problem));
    }
    return failures;
  }
}

void Dispatcher::update_requests(Generator& generator) {
  for (const auto& mailbox : std::exchange(arrivals_, {})) {
    for (size_t choice = 0; choice < mailbox->choices.size(); ++choice) {
      try {
        const RequestId request =
            generator.submit(std::move(mailbox->choices[choice]), mailbox->owner);
        destinations_[request] = {mailbox, choice};
        if (mailbox->reports_progress && choice == 0) destinations_[request].next_percent = 0;
      } catch (const std::exception& problem) {
        mailbox->post({choice, failed_output(0, problem), now_ns()});
      }
    }
  }
  std::erase_if(destinations_, [&](const auto& entry) {
    const Mailbox& mailbox = *entry.second.mailbox;
    if (mailbox.abandoned) {
      generator.cancel(entry.first);
      return true;
    }
    generator.set_paused(entry.first, mailbox.backlogged);
    return false;
  });
}

void Dispatcher::deliver(std::vector<Output> outputs) {
  const uint64_t made_ns = now_ns();
  for (Output& output : outputs) {
    const Destination destination = destinations_.at(output.request);
    if (output.ending) destinations_.erase(output.request);
    destination.mailbox->post({destination.choice, std::move(output), made_ns});
  }
}

void Dispatcher::report_progress(const Generator& generator) {
  for (const PromptProgress& prompt : generator.prompt_progress()) {
    const auto found = destinations_.find(prompt.request);
    if (found == destinations_.end()) continue;
    auto& [mailbox, choice, next_percent] = found->second;
    const uint64_t percent = 100 * prompt.processed / prompt.total;
    if (!next_percent || percent < *next_percent) continue;
    next_percent = percent + 1;
    const std::lock_guard lock(mutex_);
    mailbox->post({choice, {}, now_ns(), prompt});
  }
}

void Dispatcher::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_one();
}

GeneratorFigures Dispatcher::figures() const {
  const std::lock_guard lock(mutex_);
  GeneratorFigures figures = figures_;
  for (const auto& mailbox : arrivals_) figures.waiting += mailbox->choices.size();
  return figures;
}

}  // namespace spillway
