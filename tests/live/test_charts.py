"""The console's charts, as a real gateway keeps them."""

import tarfile
import time

from distributed import Event

from kluster_runtime.protocol import USER_SCOPE

from ..console_session import ConsoleSession
from ..harness import Site, eventually

GAP = [None, None, None]


def test_charts_outlast_a_kill_and_a_stop_and_go_with_their_record(tmp_path):
    with Site(tmp_path, retention={"records": "3s"}) as site:
        api = site.api(scope=[USER_SCOPE])
        with site.cluster(minimum=1, maximum=1, nanny=False) as cluster:
            session, file = ConsoleSession(api.console_link()), site.state / "charts" / cluster.id

            def points():
                shown = session.call("GET", f"clusters/{cluster.id}?span=900")[1]
                return shown["cluster"]["groups"]["default"]["history"]

            def at(moment):
                return [it[1:] for it in points() if it[0] <= moment][-1]

            with cluster.get_client() as client:
                go = Event()
                futures = client.map(lambda _, go=go: go.wait(), range(7))
                eventually(lambda: file.exists() and "[1, 1, 7]" in file.read_text())
                busy_at, written = time.time(), file.stat().st_mtime_ns
                absences = file.with_name("absences.json")
                eventually(lambda: absences.stat().st_mtime > busy_at)
                away = []
                for end in (site.kill, lambda: site.gateway("stop", "--keep-proxy")):
                    end()
                    away.append(time.time())
                    site.start()
                    eventually(lambda: points()[-1][1:] == [1, 1, 7])
                assert [at(it) for it in (busy_at, *away)] == [[1, 1, 7], GAP, GAP]
                assert file.stat().st_mtime_ns == written
                go.set()
                client.gather(futures)

            site.gateway("backup", tmp_path / "backup.tar.gz")
            with tarfile.open(tmp_path / "backup.tar.gz") as backup:
                assert [it for it in backup.getnames() if "charts" in it] == []
            assert file.stat().st_mode & 0o077 == 0
        eventually(lambda: not (api.clusters(ended=True) or file.exists()))
