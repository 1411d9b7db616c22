#include "chat/line_editor.hpp"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>

#include "base/error.hpp"
#include "base/units.hpp"
#include "chat/history_file.hpp"
#include "text/require_utf8.hpp"

namespace spillway {
namespace {

constexpr int history_entries = 1000;
constexpr uint64_t most_line_bytes = 8 * MiB;

// xterm's bracketed paste: while it is on, the terminal marks both ends of pasted text.
constexpr const char* paste_marks_on = "\x1b[?2004h";
constexpr const char* paste_marks_off = "\x1b[?2004l";
constexpr const char* paste_start = "\x1b[200~";
constexpr std::wstring_view paste_end = L"\x1b[201~";

// libedit has the terminal swap CR and LF, so CRLF arrives as LF CR.
std::wstring with_plain_line_breaks(std::wstring_view text) {
  std::wstring plain;
  for (size_t at = 0; at < text.size(); ++at) {
    plain += text[at] == L'\r' ? L'\n' : text[at];
    if (text.substr(at).starts_with(L"\n\r")) ++at;
  }
  return plain;
}

std::optional<TypedMessage> read_piped_line() {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string line;
  int next = 0;
  while ((next = std::getchar()) != EOF && next != '\n') {
    if (next == 0) refuse("standard input is not UTF-8 text.");
    if (line.size() == most_line_bytes) {
      refuse("a line of standard input is longer than the limit of {}.",
             binary_size(most_line_bytes));
    }
    line += static_cast<char>(next);
  }
  if (next == EOF && line.empty()) return std::nullopt;
  require_utf8(line, "a line of standard input");
  if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
  if (line.ends_with('\r')) line.pop_back();
  return TypedMessage{line};
}

}  // namespace

class LineEditor::Terminal {
 public:
  explicit Terminal(std::filesystem::path history_file) : history_file_(std::move(history_file)) {
    // The model reads UTF-8, and libedit drops what the locale cannot decode.
    std::setlocale(LC_CTYPE, "C.UTF-8");
    editor_.reset(el_init("spillway", stdin, stderr, stderr));
    if (!editor_ || !history_) fail("cannot set up the terminal for editing.");
    history(history_.get(), &event_, H_SETSIZE, history_entries);
    history(history_.get(), &event_, H_SETUNIQUE, 1);
    load_history(history_.get(), history_file_);

    EditLine* editor = editor_.get();
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_SIGNAL, 1);
    el_set(editor, EL_HIST, history, history_.get());
    el_set(
        editor, EL_PROMPT, +[](EditLine*) { return "> "; });
    el_wset(editor, EL_ADDFN, L"take-paste", L"Insert pasted text", take_paste);
    el_wset(editor, EL_ADDFN, L"break-line", L"Insert a line break", break_line);
    el_set(editor, EL_BIND, paste_start, "take-paste", nullptr);
    el_set(editor, EL_BIND, "\\e\\n", "break-line", nullptr);
    el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
    el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
    el_source(editor, nullptr);
  }

  std::optional<TypedMessage> read() {
    pasted_ = false;
    int count = 0;
    std::fputs(paste_marks_on, stderr);
    const char* line = el_gets(editor_.get(), &count);
    const bool interrupted = count < 0 && errno == EINTR;
    std::fputs(paste_marks_off, stderr);
    if (line == nullptr) {
      std::fputc('\n', stderr);
      return interrupted ? std::optional(TypedMessage()) : std::nullopt;
    }
    std::string text = line;
    text.erase(text.find_last_not_of('\n') + 1);
    if (!text.empty()) remember(text);
    return TypedMessage{text, pasted_};
  }

 private:
  static unsigned char take_paste(EditLine* editor, wint_t /*key*/) {
    std::wstring text;
    for (wchar_t next = 0; !text.ends_with(paste_end); text += next) {
      if (el_wgetc(editor, &next) != 1) return CC_ERROR;
    }
    text.resize(text.size() - paste_end.size());
    el_winsertstr(editor, with_plain_line_breaks(text).c_str());
    void* terminal = nullptr;
    el_get(editor, EL_CLIENTDATA, &terminal);
    static_cast<Terminal*>(terminal)->pasted_ = true;
    return CC_REFRESH;
  }

  static unsigned char break_line(EditLine* editor, wint_t /*key*/) {
    el_winsertstr(editor, L"\n");
    return CC_REFRESH;
  }

  void remember(const std::string& text) {
    history(history_.get(), &event_, H_ENTER, text.c_str());
    if (!history_file_.empty() && !save_history(history_.get(), history_file_))
      history_file_.clear();
  }

  std::filesystem::path history_file_;
  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
  HistEvent event_{};
  bool pasted_ = false;
};

LineEditor::LineEditor(const std::filesystem::path& history_file)
    : terminal_(isatty(STDIN_FILENO) != 0 ? std::make_unique<Terminal>(history_file) : nullptr) {}

LineEditor::~LineEditor() = default;

std::optional<TypedMessage> LineEditor::read() {
  return terminal_ ? terminal_->read() : read_piped_line();
}

}  // namespace spillway
