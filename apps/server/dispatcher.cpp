#include "server/dispatcher.hpp"

#include <algorithm>

#include "openai/api_error.hpp"

namespace spillway {

namespace {

Output failed_output(RequestId request, const std::exception& problem) {
  return {.request = request, .ending = Ending{Ending::Reason::error, problem.what()}};
}

bool has_failed(const Output& output) {
  return output.ending && output.ending->reason == Ending::Reason::error;
}

}  // namespace

struct Dispatcher::Mailbox {
  std::vector<Request> choices;
  std::vector<ChoiceOutput> outputs;
  Wakeup wakeup;
  bool abandoned = false;

  void post(size_t choice, Output output) {
    outputs.push_back({choice, std::move(output)});
    wakeup.raise();
  }
};

Dispatcher::Job::Job(Dispatcher& dispatcher)
    : dispatcher_(dispatcher), mailbox_(std::make_shared<Mailbox>()) {
  const std::lock_guard lock(dispatcher.mutex_);
  if (dispatcher.jobs_ == dispatcher.most_jobs_) {
    throw ApiError(429,
                   fmt::format("the queue is full, at its limit of {}. Try again later.",
                               dispatcher.most_jobs_),
                   "queue_full");
  }
  ++dispatcher.jobs_;
}

void Dispatcher::Job::start(std::vector<Request> choices) {
  const std::lock_guard lock(dispatcher_.mutex_);
  mailbox_->choices = std::move(choices);
  dispatcher_.arrivals_.push_back(mailbox_);
  dispatcher_.changed_.notify_one();
}

Dispatcher::Job::~Job() {
  const std::lock_guard lock(dispatcher_.mutex_);
  mailbox_->abandoned = true;
  std::erase(dispatcher_.arrivals_, mailbox_);
  --dispatcher_.jobs_;
}

const Wakeup& Dispatcher::Job::wakeup() const { return mailbox_->wakeup; }

std::vector<ChoiceOutput> Dispatcher::Job::take() {
  const std::lock_guard lock(dispatcher_.mutex_);
  mailbox_->wakeup.lower();
  return std::exchange(mailbox_->outputs, {});
}

void Dispatcher::run(const std::function<void()>& after_failure) {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    update_requests();
    figures_ = {generator_.totals(), figures_.passes, generator_.running(), generator_.waiting()};
    if (generator_.idle()) {
      changed_.wait(lock);
      continue;
    }
    lock.unlock();
    std::vector<Output> outputs = step();
    if (std::ranges::any_of(outputs, has_failed)) after_failure();
    lock.lock();
    ++figures_.passes;
    deliver(std::move(outputs));
  }
}

// The clients must hear of a failure that the generator could not pin on one pass.
std::vector<Output> Dispatcher::step() {
  try {
    return generator_.step();
  } catch (const std::exception& problem) {
    std::vector<Output> failures;
    for (const auto& entry : destinations_) {
      generator_.cancel(entry.first);
      failures.push_back(failed_output(entry.first, problem));
    }
    return failures;
  }
}

void Dispatcher::update_requests() {
  for (const auto& mailbox : std::exchange(arrivals_, {})) {
    for (size_t choice = 0; choice < mailbox->choices.size(); ++choice) {
      try {
        const RequestId request = generator_.submit(std::move(mailbox->choices[choice]));
        destinations_[request] = {mailbox, choice};
      } catch (const std::exception& problem) {
        mailbox->post(choice, failed_output(0, problem));
      }
    }
  }
  std::erase_if(destinations_, [&](const auto& entry) {
    const bool abandoned = entry.second.mailbox->abandoned;
    if (abandoned) generator_.cancel(entry.first);
    return abandoned;
  });
}

void Dispatcher::deliver(std::vector<Output> outputs) {
  for (Output& output : outputs) {
    const Destination destination = destinations_.at(output.request);
    if (output.ending) destinations_.erase(output.request);
    destination.mailbox->post(destination.choice, std::move(output));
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
