"""Answers that the sandbox's API server cannot be made to give on demand, from a scripted one."""

import json
import threading
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from shiftbook import clock
from shiftbook.clients.kube import Kube
from shiftbook.clients.mirror import Mirror
from shiftbook.errors import ApiError, Denied, Transient
from shiftbook.model.kube import Pod
from support.waiting import eventually


@pytest.fixture
def scripted():
    answers, requests = [], []

    def answer(request):
        requests.append(request)
        status, body, *headers = answers.pop(0) if answers else (404, {})
        return Response(json.dumps(body) + "\n", status, headers)

    server = make_server("127.0.0.1", 0, Request.application(answer), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    tokens = iter(range(999))
    yield Kube.with_token(f"http://127.0.0.1:{server.port}", None, lambda: f"t{next(tokens)}", 5), answers, requests
    server.shutdown()


def page(*names, more=""):
    items = [{"metadata": {"name": name, "uid": name}} for name in names]
    return 200, {"metadata": {"continue": more, "resourceVersion": "1"}, "items": items}


def test_a_list_that_expires_halfway_starts_again(scripted):
    kube, answers, _ = scripted
    answers += [page("old", more="x"), (410, {}), page("a", more="y"), page("b")]
    assert [pod.name for pod in kube.all(Pod)] == ["a", "b"]
    answers += [page("old", more="x"), (410, {})] * 4
    with pytest.raises(ApiError):
        kube.all(Pod)


def test_a_429_says_how_long_to_wait(scripted):
    kube, answers, _ = scripted
    answers.append((429, {}, ("Retry-After", "3")))
    with pytest.raises(Transient) as refusal:
        kube.all(Pod)
    assert refusal.value.retry_after == 3


def test_a_401_is_tried_once_more_with_a_new_token(scripted):
    kube, answers, requests = scripted
    answers += [(401, {}), page("a")]
    assert len(kube.all(Pod)) == 1
    assert [request.headers["Authorization"] for request in requests] == ["Bearer t0", "Bearer t1"]


@pytest.mark.parametrize(("status", "error"), [(403, Denied), (429, Transient), (503, Transient)])
def test_a_refusal_is_never_read_as_an_empty_list(scripted, status, error):
    kube, answers, _ = scripted
    answers.append((status, {"message": "no"}))
    with pytest.raises(error):
        kube.all(Pod)


def test_a_watch_that_falls_behind_lists_again_and_says_so(scripted):
    kube, answers, _ = scripted
    answers += [page("old"), (200, {"type": "ERROR", "object": {"code": 410}}), page("new")]
    stop = threading.Event()
    mirror = Mirror(kube, "/api/v1/pods", Pod, lambda: None, stop)
    assert "fell behind" in eventually(lambda: mirror.problem)
    eventually(lambda: [pod.name for pod in mirror.items()] == ["new"])
    stop.set()


def test_an_event_that_cannot_be_read_is_a_gap_and_not_the_end(scripted):
    kube, answers, _ = scripted
    answers += [page("old"), (200, {"type": "ADDED", "object": {"metadata": {"name": 5}}}), page("new")]
    mirror = Mirror(kube, "/api/v1/pods", Pod, lambda: None, stop := threading.Event())
    assert "cannot be read" in eventually(lambda: mirror.problem)
    eventually(lambda: [pod.name for pod in mirror.items()] == ["new"])
    stop.set()


def test_only_the_stream_ends_a_gap_since_a_list_may_work_while_every_stream_stalls():
    def stream(*_):
        if not failures:
            failures.append(1)
            raise Transient("No answer.")
        stalled.set()
        flowing.wait()
        yield b'{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "2"}}}'
        stop.wait()

    failures, (stalled, flowing, stop) = [], (threading.Event() for _ in range(3))
    kube = SimpleNamespace(listing_as=lambda *_: ([], "1"), stream=stream)
    mirror = Mirror(kube, "/api/v1/pods", Pod, lambda: None, stop)
    assert stalled.wait(60)
    assert mirror.problem == "No answer."
    flowing.set()
    eventually(lambda: not mirror.problem)
    with patch("shiftbook.clients.mirror.clock", monotonic=lambda: clock.monotonic() + 11):
        assert "stopped coming" in mirror.problem
    stop.set()
