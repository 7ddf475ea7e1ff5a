import inspect
import json
import shlex

import pytest

# The later files change the site, and the last removes it.
ORDER = [
    *("users", "launcher", "hanging_home", "personal", "nodes", "clients", "preflight", "runs"),
    *("releases", "changes", "lost_users", "uninstall"),
]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: ORDER.index(item.path.stem.removeprefix("test_")))


@pytest.fixture(scope="session")
def compute(host_named):
    return host_named("compute")


@pytest.fixture(scope="session")
def login_node(host_named):
    return host_named("controller")


class User:
    """Someone who has logged in to a host, with no token and no settings of their own."""

    def __init__(self, name, host):
        self.name, self.host = name, host
        runtime = "/opt/kluster/venv/bin/python"
        self.python = runtime if host.file(runtime).exists else "python3"

    def run(self, *argv):
        return self.host.run("runuser --login %s --command %s", self.name, shlex.join(argv))

    def output(self, *argv):
        done = self.run(*argv)
        assert done.rc == 0, done.stdout + done.stderr
        return done.stdout

    def shell(self, line):
        """The output of a line typed at the prompt."""
        return self.output("bash", "--login", "-ec", line).strip()

    def kluster(self, *args):
        return json.loads(self.output("kluster", *args, "--json"))

    def call(self, function, *args):
        """Runs a function that imports all it needs, and returns its result."""
        call = f"import json; print(json.dumps({function.__name__}(*{args!r})))"
        program = f"{inspect.getsource(function)}\n{call}"
        return json.loads(self.output(self.python, "-c", program))

    def worker(self, cluster=None):
        """The uid and the host under which a task runs."""
        return tuple(self.call(_worker, cluster))


def _worker(name):
    import os
    import socket

    from kluster_runtime import Cluster

    with Cluster.from_name(name) if name else Cluster() as cluster:
        task = cluster.get_client().submit(lambda: (os.getuid(), socket.gethostname()), pure=False)
        return task.result(timeout=90)


@pytest.fixture(scope="session")
def user(gateway):
    return lambda name, host=gateway: User(name, host)


@pytest.fixture(scope="session")
def alice(user):
    return user("alice")


@pytest.fixture(scope="session")
def bob(user):
    return user("bob")


@pytest.fixture(scope="session")
def clusters(alice, bob):
    """The id of a running cluster of each user. They stay until Kluster is removed."""
    ids = {}
    for owner in (alice, bob):
        ids[owner.name] = owner.kluster("create")["id"]
        owner.kluster("scale", ids[owner.name], "1")
        owner.worker(ids[owner.name])
    return ids
