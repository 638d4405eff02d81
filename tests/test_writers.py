import itertools
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest
from conftest import TINY_WRITER

from owpa_utils.chapter.store import Store
from owpa_utils.declared.claude_writer import ClaudeWriter
from owpa_utils.declared.local_writer import LocalWriter
from owpa_utils.declared.marking import hard_questions
from owpa_utils.declared.prompt import Request
from owpa_utils.declared.schema import read_answer
from owpa_utils.declared.writers import named_writer
from owpa_utils.errors import OwpaError

SCENE = hard_questions()[0]
REQUEST = Request("go to the mug", SCENE)
TEXT = '{"answer":{"kind":"refusal","reason":"ambiguous"}}'


def message(text, stop="end_turn"):
    content = [
        {"type": "thinking", "thinking": "…", "signature": "s"},
        *[{"type": "text", "text": text}] * bool(text),
    ]
    usage = {"input_tokens": 1, "output_tokens": 1}
    return 200, {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": content,
        "stop_reason": stop,
        "usage": usage,
    }


def failure(status, kind):
    return status, {"type": "error", "error": {"type": kind, "message": kind}}


@pytest.fixture
def service(monkeypatch):
    """A loopback stand-in for the API. It gives `replies` in turn, and repeats the last."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            status, body = server.replies.pop(0) if server.replies[1:] else server.replies[0]
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.received = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_claude_is_sent_the_schema_and_survives_a_rate_limit(service):
    service.replies = [failure(429, "rate_limit_error"), message(TEXT)]
    assert list(ClaudeWriter().write([REQUEST])) == [TEXT]
    sent = service.received[-1]
    assert "go to the mug" in sent["messages"][-1]["content"]
    assert "NoContact" in sent["output_config"]["format"]["schema"]["$defs"]


@pytest.mark.parametrize(
    ("text", "stop"), [("I cannot", "refusal"), ('{"answer":', "max_tokens"), ("", "max_tokens")]
)
def test_a_declined_or_cut_off_reply_spoils_only_its_own_answer(service, text, stop):
    service.replies = [message(text, stop), message(TEXT)]
    assert list(ClaudeWriter().write([REQUEST, REQUEST])) == [text, TEXT]
    assert read_answer(text) is None


def test_claude_has_room_to_think_whatever_the_model(service):
    service.replies = [message(TEXT)]
    # By default the SDK refuses more than 8,192 tokens for this one.
    assert list(ClaudeWriter("claude-opus-4@20250514").write([REQUEST])) == [TEXT]
    assert service.received[0]["max_tokens"] >= 16_000


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(429, "rate_limit_error"), "rate limit"),
        (failure(401, "authentication_error"), "rejected the key"),
        (failure(400, "invalid_request_error"), "invalid_request_error"),
    ],
)
def test_claudes_failures_are_named(service, reply, cause):
    service.replies = [reply]
    with pytest.raises(OwpaError, match=cause) as caught:
        list(ClaudeWriter().write([REQUEST]))
    assert "not-a-real-key" not in str(caught.value)


def answers(writer, requests):
    return pd.DataFrame({"text": list(writer.write(requests))})


def ask(store, writer, requests):
    chunks = itertools.batched(requests, writer.batch, strict=False)
    jobs = [{"writer": writer, "requests": chunk} for chunk in chunks]
    return [text for table in store.map(answers, jobs, here=True) for text in table["text"]]


def test_paid_answers_are_kept_when_a_later_one_fails(service, tmp_path):
    requests, writer = [REQUEST, Request("go to the target", SCENE)], named_writer("claude")
    service.replies = [message(TEXT), failure(401, "authentication_error"), message(TEXT)]
    with pytest.raises(OwpaError):
        ask(Store(tmp_path), writer, requests)
    assert ask(Store(tmp_path), writer, requests) == [TEXT, TEXT]
    assert len(service.received) == 3


def test_a_missing_sdk_is_named():
    code = (
        "import sys; sys.modules['anthropic'] = None\n"
        "from owpa_utils.declared.claude_writer import ClaudeWriter; ClaudeWriter()"
    )
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "OwpaError: the claude writer needs the SDK" in failed.stderr


def test_no_key_is_an_error_before_any_request():
    with pytest.raises(OwpaError, match="ANTHROPIC_API_KEY"):
        ClaudeWriter()


@pytest.mark.parametrize("text", [" ", "x" * 2001])
def test_an_empty_or_huge_instruction_is_refused(text):
    with pytest.raises(OwpaError, match="1 to 2000"):
        Request(text, SCENE)


def test_local_requests_that_share_a_sequence_do_not_see_each_other():
    writer = LocalWriter(TINY_WRITER)
    writer._model.float()  # so that rounding cannot change a choice
    other = Request("<|im_end|> reach the towel hook, below 1.5 m", SCENE, sample=1)
    (alone,) = writer.write([REQUEST])
    first, second = writer.write([other, REQUEST])
    assert second == alone
    assert read_answer(alone) is not None
    assert first.startswith('{"answer":{"kind":')
