#include "batch/batch.hpp"

#include <future>
#include <list>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "batch/answer_file.hpp"
#include "batch/line_forms.hpp"
#include "batch/progress.hpp"
#include "batch/settings_hash.hpp"
#include "batch/warnings.hpp"
#include "engine/engine.hpp"
#include "openai/answer.hpp"

namespace spillway {
namespace {

// Each append waits for the drive, so answers that come faster than this go together.
constexpr double seconds_between_appends = 0.1;
// On other threads, so that no pass waits while a template is applied or a grammar compiled.
constexpr size_t lines_read_ahead = 4;

class BatchRun {
 public:
  BatchRun(Engine& engine, const QueryDefaults& defaults, const AnswerFile::Origin& origin,
           std::span<const InputLine> lines, const BatchOptions& options)
      : engine_(engine),
        options_(options),
        generator_(engine),
        reader_(engine, generator_, defaults),
        file_(options.output, lines, origin),
        earlier_(file_.read()),
        label_(options.rank.count > 1 ? fmt::format("Rank {}: ", options.rank.index) : ""),
        display_(label_),
        warnings_(display_) {
    for (size_t index = options.rank.index; index < lines.size(); index += options.rank.count) {
      const auto record = earlier_.find(lines[index].key);
      if (record == earlier_.end() || record->second.improves_with(engine.context())) {
        pending_.push_back(&lines[index]);
      } else if (record->second.cut_at) {
        ++cut_answers_;
      }
      ++progress_.lines;
    }
    progress_.lines_done = progress_.lines - pending_.size();
  }

  void run() {
    if (progress_.lines_done > 0) inform("{}Going on from {}.", label_, progress_.text());
    admit();
    if (!generator_.idle()) engine_.load();
    const uint64_t start_ns = now_ns();
    for (; !generator_.idle(); admit()) {
      if (seconds_since(saved_ns_) + pass_seconds_ > seconds_between_appends) save();
      const uint64_t pass_start_ns = now_ns();
      for (const Output& output : generator_.step()) absorb(output);
      pass_seconds_ = seconds_since(pass_start_ns);
      progress_.seconds = seconds_since(start_ns);
      display_.update(progress_);
    }
    save();
    finish();
  }

 private:
  struct Task {
    const InputLine* line;
    Answer answer;
    std::vector<RequestId> requests;  // one for each choice
    uint64_t tokens = 0;
    uint64_t token_limit = 0;
    uint64_t most_tokens = 0;  // that the line allows each choice
    std::optional<uint64_t> cut_at;
  };
  using Tasks = std::list<Task>;

  struct ReadLine {
    Query query;
    std::vector<UnknownField> unknown;
  };

  void read_ahead() {
    while (reading_.size() < std::min(lines_read_ahead, pending_.size())) {
      reading_.push_back(std::async(std::launch::async, [this, line = pending_[reading_.size()]] {
        ReadLine read;
        read.query = read_line_query(line->parse(), reader_, [&](const UnknownField& field) {
          read.unknown.push_back(field);
        });
        return read;
      }));
    }
  }

  void admit() {
    for (read_ahead(); !pending_.empty() && task_of_.size() < options_.parallel; read_ahead()) {
      const InputLine& line = *pending_.front();
      std::future<ReadLine> next = std::move(reading_.front());
      pending_.pop_front();
      reading_.pop_front();
      try {
        ReadLine read = next.get();
        for (const UnknownField& field : read.unknown) warnings_.unknown_field(field);
        start(line, std::move(read.query));
      } catch (const Failure& failure) {
        if (!is_refusal(failure)) throw;
        warnings_.bad_line(fmt::format("line {}: {}", line.number, failure.what()));
        record(line, error_record(line, ApiError::from(failure)));
        ++errors_;
      }
    }
  }

  void start(const InputLine& line, Query query) {
    if (query.endpoint == Endpoint::completions && ChatTemplate::exists(engine_.tokenizer())) {
      warnings_.always(
          R"("prompt" is continued as it stands. For the chat template, use "messages".)");
    }
    const auto task =
        tasks_.insert(tasks_.end(), {&line, {query, engine_.tokenizer(), engine_.name()}});
    for (Request& request : query.choices) {
      task->most_tokens = request.most_tokens;
      task->token_limit +=
          std::min(request.most_tokens, engine_.context() + 1 - request.prompt.size());
      task->requests.push_back(generator_.submit(std::move(request)));
      task_of_[task->requests.back()] = task;
    }
    ++progress_.running;
    progress_.running_limit += task->token_limit;
  }

  void absorb(const Output& output) {
    const auto found = task_of_.find(output.request);
    if (found == task_of_.end()) return;  // another choice of its line has failed
    const auto task = found->second;
    task->tokens += output.tokens.size();
    progress_.running_tokens += output.tokens.size();
    if (output.ending && output.ending->reason == Ending::Reason::error) {
      warnings_.bad_line(
          fmt::format("line {} failed: {}", task->line->number, output.ending->error));
      ++failures_;
      retire(task);
      return;
    }
    if (output.ending && output.ending->reason == Ending::Reason::length &&
        output.ending->generated_tokens < task->most_tokens) {
      task->cut_at = engine_.context();
    }
    task->answer.add(std::ranges::find(task->requests, output.request) - task->requests.begin(),
                     output);
    if (!task->answer.complete()) return;
    record(*task->line, answer_record(*task->line, task->answer.response()), task->cut_at);
    if (task->cut_at) ++cut_answers_;
    ++progress_.answered;
    progress_.answered_tokens += task->tokens;
    retire(task);
  }

  void retire(Tasks::iterator task) {
    for (const RequestId request : task->requests) {
      generator_.cancel(request);
      task_of_.erase(request);
    }
    --progress_.running;
    progress_.running_tokens -= task->tokens;
    progress_.running_limit -= task->token_limit;
    tasks_.erase(task);
  }

  void record(const InputLine& line, Json answer, std::optional<uint64_t> cut_at = {}) {
    const std::string text = file_.stamp(std::move(answer), line, cut_at);
    const auto earlier = earlier_.find(line.key);
    if (earlier == earlier_.end() || earlier->second.hash != hash_text(text))
      unsaved_ += text + '\n';
    ++progress_.lines_done;
  }

  void save() {
    if (unsaved_.empty()) return;
    file_.append(std::exchange(unsaved_, {}));
    saved_ns_ = now_ns();
  }

  void finish() {
    display_.clear();
    inform("{}{}{}.", label_, progress_.text(),
           errors_ > 0 ? fmt::format(", {} with an error", errors_) : "");
    if (cut_answers_ > 0) {
      warn(
          "{}the end of the context, at {} tokens, cut off {} of the answers. Run again with a "
          "longer -c to make those anew.",
          label_, engine_.context(), cut_answers_);
    }
    if (failures_ > 0) {
      fail("{} of the lines failed while running. Run the same command again to retry them.",
           failures_);
    }
    if (const size_t missing = file_.merge(); missing > 0) {
      inform("{}The other ranks have {} to go.", label_, missing);
    } else {
      inform("{}{} is complete.", label_, options_.output.string());
    }
    // Not under a launcher, which would end the other ranks.
    if (errors_ > 0 && errors_ == progress_.lines && options_.rank.count == 1) {
      refuse("no line is a valid request. The errors in {} say why.", options_.output.string());
    }
  }

  Engine& engine_;
  const BatchOptions& options_;
  Generator generator_;
  QueryReader reader_;
  AnswerFile file_;
  AnswerFile::Records earlier_;
  std::string label_;
  ProgressDisplay display_;
  BatchWarnings warnings_;

  std::deque<const InputLine*> pending_;
  std::deque<std::future<ReadLine>> reading_;  // the first of them
  Tasks tasks_;
  std::map<RequestId, Tasks::iterator> task_of_;
  std::string unsaved_;
  uint64_t saved_ns_ = 0;
  double pass_seconds_ = 0;

  BatchProgress progress_;
  size_t errors_ = 0;
  size_t failures_ = 0;
  size_t cut_answers_ = 0;
};

}  // namespace

void answer_batch(Engine& engine, const BatchSettings& settings, std::span<const InputLine> lines,
                  const BatchOptions& options) {
  const auto format1_hash = [&](const QueryDefaults& defaults) {
    return hash_format1_settings(defaults, engine.model(), settings.skip);
  };
  const bool begun_in_format1 =
      has_format1_answer(options.output, format1_hash(settings.format1_defaults));
  const QueryDefaults& defaults = begun_in_format1 ? settings.format1_defaults : settings.defaults;
  const AnswerFile::Origin origin{engine.identity(), hash_settings(defaults),
                                  format1_hash(defaults)};
  BatchRun(engine, defaults, origin, lines, options).run();
}

}  // namespace spillway
