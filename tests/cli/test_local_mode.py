"""The private Ray that `rayrec submit` starts."""

import ipaddress
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from rayrec.engine.local import QUIET
from tests.lab import alive, finish
from tests.ruler import STALL
from tests.servers import wait_until

# A namespace with an outward address and route that lead nowhere, so that a failing test sends nothing.
OFFLINE = (
    "ip link set lo up && ip link add out type veth peer name sink && ip addr add 192.0.2.1/24 dev out"
    ' && ip link set out up && ip link set sink up && ip route add default via 192.0.2.2 && exec "$@"'
)


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_it_listens_on_loopback_only_and_leaves_nothing_behind(lab, command, number):
    lab.put_run(2, last_reading=STALL)
    command.close_gate()
    submission = command.start("submit", lab.job(), RAY_ADDRESS="127.0.0.1:1")
    [worker] = wait_until(command.stalled)
    folder = Path(worker.environ()["RAY_TMPDIR"])
    family = psutil.Process(submission.pid).children(recursive=True)
    listening = [c.laddr.ip for process in alive(family) for c in process.net_connections() if c.status == "LISTEN"]
    assert len(listening) > 3
    assert all(map(is_loopback, listening))

    submission.send_signal(number)
    status, text = finish(submission)
    if number == signal.SIGKILL:
        wait_until(lambda: not alive(family) and not folder.exists(), seconds=20)
    else:
        assert (status, text.strip()) == (130, "")
    assert not alive(family)
    assert not folder.exists()


@pytest.mark.slow
def test_it_contacts_nobody_and_prints_no_log(lab, command, monkeypatch):
    namespace = ["unshare", "--map-root-user", "--net", "sh", "-c", OFFLINE, "offline"]
    if not (shutil.which("strace") and shutil.which("ip")) or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("needs strace, ip and network namespaces")
    for name in [*QUIET, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "GLOO_SOCKET_IFNAME", "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name, raising=False)
    job = lab.job(lab.training(methods=["line"], training={"workers": 2}), lab.reconstruction())
    trace, home = lab.folder / "trace", lab.folder / "home"
    home.mkdir()
    strace = ["strace", "-f", "--seccomp-bpf", "-o", str(trace), "-e", "trace=connect,bind,sendto,sendmmsg"]
    status, text = command.run("submit", job, prefix=[*namespace, *strace], HOME=str(home))
    assert (status, len(text.splitlines())) == (0, 7), text

    calls = re.findall(r'(\w+)\(.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert len(calls) > 50
    assert {(call, address) for call, address in calls if not is_loopback(address)} == set()
