"""The docs' Flask and Django examples, and a Celery task, under real servers."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import threading

import psutil
import pytest

from tests.support.docs import examples, file_name
from tests.support.hosts import Host
from tests.support.redis_server import RedisServer
from tests.support.requirements import require_module, require_program
from tests.support.waiting import wait_until

CLIENTS = 32
# Both examples in one application. Each uses its pool on import, which may be before a fork.
WSGI = """
import os
from django.conf import settings
from django.core.wsgi import get_wsgi_application

settings.configure(ROOT_URLCONF="photo_urls", ALLOWED_HOSTS=["127.0.0.1"])
import flask_app, photo_urls

flask_app.exiftool.pool.start()
photo_urls.exiftool.pool.start()
frameworks = {"flask": flask_app.app, "django": get_wsgi_application()}

def application(environ, start_response):
    def start(status, headers, *rest):
        return start_response(status, [*headers, ("Server-Pid", str(os.getpid()))], *rest)
    return frameworks[environ["QUERY_STRING"]](environ, start)
"""
CELERY = """
import os
from celery import Celery
from batchpool.tools.exiftool import ExifTool

app = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, worker_pool_restarts=True)
exiftool = ExifTool(max_workers=1)
exiftool.pool.start()

@app.task(name="comment")
def comment(photo):
    return exiftool.read(bytes.fromhex(photo))["File:Comment"], os.getpid()
"""


def photo(comment):
    text = comment.encode()
    return b"\xff\xd8\xff\xfe" + (len(text) + 2).to_bytes(2, "big") + text + b"\xff\xd9"


def request(port, method, target, upload=None):
    body = upload and (
        b'--cut\r\nContent-Disposition: form-data; name="photo"; filename="a.jpg"\r\n\r\n'
        b"%b\r\n--cut--\r\n" % upload
    )
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request(method, target, body, {"Content-Type": "multipart/form-data; boundary=cut"})
        response = client.getresponse()
        return response, response.read()


class Clients:
    """Threads that keep asking. `ask(text)` returns what came back and the pid that answered."""

    def __init__(self, ask):
        self._ask = ask
        self._stop = threading.Event()
        self._threads = concurrent.futures.ThreadPoolExecutor(CLIENTS)
        self._answers = set()
        self._running = [self._threads.submit(self._keep_asking, n) for n in range(CLIENTS)]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._threads.shutdown()
        for client in self._running:
            client.result()

    def await_answers(self, not_from=()):
        """Wait until every client has an answer and two other processes have given one.

        Both, because gunicorn loses a signal that it sends to a process that is still booting.
        """

        def pids():
            for client in self._running:
                assert not client.done(), client.exception()
            fresh = [answer for answer in set(self._answers) if answer[1] not in not_from]
            clients, pids = ({answer[part] for answer in fresh} for part in (0, 1))
            return len(clients) == CLIENTS and len(pids) >= 2 and pids

        self._answers.clear()
        return wait_until(pids, timeout=90)

    def _keep_asking(self, client):
        count = 0
        while not self._stop.is_set():
            text = f"client {client} photo {(count := count + 1)}"
            # A server process that is killed or reloaded drops the connections that it had.
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                answer, pid = self._ask(text)
                assert answer == text
                self._answers.add((client, pid))


def put_through_a_kill_and_a_reload(server, ask, reload):
    with Clients(ask) as clients:
        victim = clients.await_answers().pop()
        its_workers = psutil.Process(victim).children(recursive=True)
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: not set(its_workers) & set(server.family()), timeout=2)
        clients.await_answers(not_from=[victim])
        old = [child.pid for child in psutil.Process(server.pid).children()]
        reload()
        clients.await_answers(not_from=old)


@pytest.fixture
def site(tmp_path):
    require_program("exiftool", "libimage-exiftool-perl")
    require_module("flask", "flask")
    require_module("django", "django")
    for example in examples("deployment"):
        (tmp_path / file_name(example)).write_text(example)
    (tmp_path / "wsgi.py").write_text(WSGI)
    return tmp_path


@contextlib.contextmanager
def serving(site, argv):
    with socket.create_server(("127.0.0.1", 0), backlog=200) as listener:
        number = listener.fileno()
        argv = [argument.format(socket=f"fd://{number}") for argument in argv]
        with Host(argv, cwd=site, pass_fds=[number]) as server:
            yield server, listener.getsockname()[1]


def exercise(site, argv, ending):
    def ask(text):
        framework = ("flask", "django")[int(text.split()[1]) % 2]
        response, body = request(port, "POST", f"/metadata?{framework}", photo(text))
        assert response.status == 200, body
        return json.loads(body)["File:Comment"], int(response.headers["Server-Pid"])

    with serving(site, argv) as (server, port):
        put_through_a_kill_and_a_reload(server, ask, lambda: os.kill(server.pid, signal.SIGHUP))
        (os.killpg if ending == signal.SIGKILL else os.kill)(server.pid, ending)
        server.assert_nothing_is_left()


def gunicorn(*options):
    require_module("gunicorn", "gunicorn")
    bind = ["--bind", "{socket}", "--no-control-socket"]
    return [sys.executable, "-m", "gunicorn", "wsgi", *bind, *options]


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ("-k sync", signal.SIGTERM),
        ("-k sync --preload", signal.SIGKILL),
        ("-k gthread --threads 8", signal.SIGKILL),
        ("-k gthread --threads 8 --preload", signal.SIGINT),
        ("-k gevent", signal.SIGQUIT),
        ("-k gevent --preload", signal.SIGTERM),
    ],
)
def test_gunicorn(site, options, ending):
    if "gevent" in options:
        require_module("gevent", "gevent")
    exercise(site, gunicorn("--workers", "2", *options.split()), ending)


@pytest.mark.parametrize(
    ("options", "ending"), [("--threads 8", signal.SIGINT), ("--enable-threads", signal.SIGKILL)]
)
def test_uwsgi(site, options, ending):
    uwsgi = require_program(os.path.join(sysconfig.get_path("scripts"), "uwsgi"), "uwsgi (PyPI)")
    common = "--master --processes 2 --module wsgi --need-app --disable-logging"
    argv = [uwsgi, "--http-socket", "{socket}", "--virtualenv", sys.prefix]
    exercise(site, [*argv, *common.split(), *options.split()], ending)


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_the_examples_answer_a_bad_file_overload_and_a_health_check(site, framework):
    for name in ("flask_app.py", "photo_urls.py"):
        source = (site / name).read_text().replace("max_queued=50", "max_queued=0")
        (site / name).write_text(source.replace("max_workers=2", "max_workers=1"))

    def upload(data):
        return request(port, "POST", f"/metadata?{framework}", data)[0].status

    def health():
        return json.loads(request(port, "GET", f"/health?{framework}")[1])

    with serving(site, gunicorn("--threads", "4")) as (server, port):
        assert upload(b"\0 not a photo") == 422
        tools = [process for process in server.family() if process.name() == "exiftool"]
        for tool in tools:
            tool.suspend()
        with concurrent.futures.ThreadPoolExecutor() as threads:
            held_up = threads.submit(upload, photo("a"))
            wait_until(lambda: health()["running"])
            assert (upload(photo("b")), health()["tasks"]["rejected"]) == (503, 1)
            for tool in tools:
                tool.resume()
        assert held_up.result() == 200


def test_celery_prefork(site):
    require_module("celery", "celery")
    require_module("redis", "redis")
    from redis import Redis

    (site / "tasks.py").write_text(CELERY)
    argv = [sys.executable, "-m", "celery", "-A", "tasks", "worker", "--concurrency", "2"]
    argv += ["--without-mingle", "--without-gossip"]
    with RedisServer() as redis, Host(argv, {"REDIS_URL": redis.url}, cwd=site) as server:
        # The client lives in a process of its own: Celery keeps connections in module globals.
        caller = f"""
import sys
from celery import Celery
app = Celery(broker={redis.url!r})
for line in sys.stdin:
    if line == "reload\\n":
        app.control.pool_restart()
    else:
        app.send_task("comment", [line.split()[1]], task_id=line.split()[0])
"""
        with (
            Host([sys.executable, "-c", caller], stdin=subprocess.PIPE, bufsize=1) as client,
            Redis.from_url(redis.url) as results,
        ):
            lock = threading.Lock()

            def send(line):
                with lock:
                    print(line, file=client.process.stdin)

            def ask(text):
                key = text.replace(" ", "-")
                send(f"{key} {photo(text).hex()}")
                stored = wait_until(lambda: results.get(f"celery-task-meta-{key}"), timeout=90)
                return json.loads(stored)["result"]

            put_through_a_kill_and_a_reload(server, ask, lambda: send("reload"))
        server.process.terminate()
        server.assert_nothing_is_left()
