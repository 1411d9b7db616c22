"""spillway.h as a program in another language sees it, with the first release's structs.

It is written out here, and not read from the header, so that a change to the ABI fails the tests.
"""

import ctypes as c
from pathlib import Path
from types import SimpleNamespace

from programs import SPILLWAY

LIBRARY = Path(SPILLWAY).resolve().parents[1] / "lib/libspillway.so.1"
CPU = ["kernels.device.plugin=kernels-cpu", "kernels.device.options.threads=1"]

BAD_INPUT, UNSUPPORTED, FAILED = 1, 2, 4
NO_BOS, SPECIAL = 1, 2
THINKING_ON, THINKING_OFF = 1, 2
STOP, LENGTH = 1, 2
JSON_OBJECT, JSON_SCHEMA, REGEX, GBNF = range(4)

TEXT, TEXTS, TOKENS = c.c_char_p, c.POINTER(c.c_char_p), c.POINTER(c.c_int32)
PROGRESS = c.CFUNCTYPE(c.c_int32, c.c_void_p, TEXT, c.c_uint64, c.c_uint64)


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Message = struct(role=TEXT, content=TEXT)
Options = struct(
    size=c.c_uint32,
    model=TEXT,
    pipeline_file=TEXT,
    overrides=TEXTS,
    override_count=c.c_size_t,
    chat_template=TEXT,
    progress=PROGRESS,
    progress_context=c.c_void_p,
)
Chat = struct(
    size=c.c_uint32, thinking=c.c_int32, messages=c.POINTER(Message), message_count=c.c_size_t
)
ConstraintOptions = struct(size=c.c_uint32, kind=c.c_int32, source=TEXT, chat=c.POINTER(Chat))
Request = struct(
    size=c.c_uint32,
    ignore_eos=c.c_int32,
    prompt=TOKENS,
    prompt_tokens=c.c_size_t,
    max_tokens=c.c_uint64,
    stops=TEXTS,
    stop_count=c.c_size_t,
    temperature=c.c_float,
    top_k=c.c_int32,
    top_p=c.c_float,
    min_p=c.c_float,
    repeat_penalty=c.c_float,
    presence_penalty=c.c_float,
    frequency_penalty=c.c_float,
    seed=c.c_uint64,
)
Output = struct(
    size=c.c_uint32,
    ending=c.c_int32,
    next=c.c_void_p,
    request=c.c_uint64,
    tokens=TOKENS,
    token_count=c.c_size_t,
    text=TEXT,
    text_bytes=c.c_size_t,
    error=TEXT,
    prompt_tokens=c.c_uint64,
    cached_tokens=c.c_uint64,
    generated_tokens=c.c_uint64,
)

library = c.CDLL(str(LIBRARY))
library.spw_version.restype = library.spw_model_name.restype = TEXT
library.spw_context_tokens.restype = c.c_uint64
library.spw_pending.restype = c.c_size_t
library.spw_token_text.restype = c.c_void_p


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def call(name, *arguments):
    error = c.create_string_buffer(512)
    if status := getattr(library, name)(*arguments, error):
        raise Failure(status, error.value.decode())


def array(kind, items):
    return (kind * len(items))(*items)


def encoded(text):
    return None if text is None else str(text).encode()


def request(prompt, stops=(), **fields):
    return Request(
        size=c.sizeof(Request),
        prompt=array(c.c_int32, prompt),
        prompt_tokens=len(prompt),
        stops=array(TEXT, [*map(encoded, stops)]),
        stop_count=len(stops),
        **fields,
    )


class Engine:
    def __init__(self, model, *overrides, pipeline_file=None, chat_template=None, progress=0):
        overrides = [*map(encoded, [*CPU, *overrides])]
        options = Options(
            c.sizeof(Options),
            encoded(model),
            encoded(pipeline_file),
            array(TEXT, overrides),
            len(overrides),
            encoded(chat_template),
            PROGRESS(progress),
        )
        self.handle = c.c_void_p()
        call("spw_open", c.byref(options), c.byref(self.handle))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        library.spw_close(self.handle)

    def _tokens(self, name, *arguments):
        count = c.c_size_t()
        call(name, self.handle, *arguments, None, c.c_size_t(0), c.byref(count))
        tokens = (c.c_int32 * count.value)()
        call(name, self.handle, *arguments, tokens, count, c.byref(count))
        return list(tokens)

    def tokenize(self, text, flags=0):
        return self._tokens("spw_tokenize", encoded(text), c.c_size_t(len(encoded(text))), flags)

    def chat(self, *messages, thinking=0):
        listed = array(Message, [Message(*map(encoded, message)) for message in messages])
        chat = Chat(c.sizeof(Chat), thinking, listed, len(listed))
        return self._tokens("spw_apply_chat_template", c.byref(chat))

    def token_text(self, token):
        size = c.c_size_t()
        return c.string_at(library.spw_token_text(self.handle, token, c.byref(size)), size.value)

    def submit(self, request):
        identity = c.c_uint64()
        call("spw_submit", self.handle, c.byref(request), c.byref(identity))
        return identity.value

    def cancel(self, identity):
        call("spw_cancel", self.handle, c.c_uint64(identity))

    def step(self):
        """The outputs, which are valid until the next step."""
        head = c.c_void_p()
        call("spw_step", self.handle, c.byref(head))
        outputs, address = [], head.value
        while address:
            outputs.append(Output.from_address(address))
            address = outputs[-1].next
        return outputs

    def finish(self):
        """What each pending request goes on to give, by its id."""
        replies = {}
        while library.spw_pending(self.handle):
            for output in self.step():
                reply = replies.setdefault(output.request, SimpleNamespace(text="", tokens=[]))
                reply.text += output.text[: output.text_bytes].decode()
                reply.tokens += output.tokens[: output.token_count]
                reply.last = Output.from_buffer_copy(output)
        return replies

    def answer(self, request):
        identity = self.submit(request)
        return self.finish()[identity]
