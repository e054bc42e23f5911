"""Starts a node without the processes that serve a dashboard or an autoscaler. `ray.init` cannot leave them out."""

import shlex
import sys
import time
from collections.abc import Callable
from typing import Any

from ray._private import services
from ray._private.node import Node

# The raylet insists on an agent, and ends with it. This one only waits for the raylet to close its pipe.
_IDLE_AGENT = shlex.join([sys.executable, "-S", "-c", "import sys; sys.stdin.read()"])
_RAYLET_OPTIONS = [
    f"--dashboard_agent_command={_IDLE_AGENT}",
    "--dashboard_agent_listen_port=-1",
    "--metrics_agent_port=-1",
    "--metrics_export_port=-1",
]
_MOST_WAIT_SECONDS = 5


def trim_node(meanwhile: Callable[[], object]) -> None:
    """For this process's next `ray.init`, which calls `meanwhile` where it would only wait for the node."""
    start_process, start_raylet = services.start_ray_process, Node.start_raylet

    def start_process_trimmed(command: list[str], kind: str, *args: Any, **kwargs: Any) -> Any:
        return start_process(command + _RAYLET_OPTIONS if kind == "raylet" else command, kind, *args, **kwargs)

    def start_raylet_and_wait(node: Node, *args: Any, **kwargs: Any) -> None:
        start_raylet(node, *args, **kwargs)
        meanwhile()
        # Ray itself looks for the node only once a second.
        deadline = time.monotonic() + _MOST_WAIT_SECONDS
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.02)

    for owner, name, replacement in (
        (services, "start_ray_process", start_process_trimmed),
        (Node, "start_raylet", start_raylet_and_wait),
        *((Node, name, lambda *_, **__: None) for name in ("start_api_server", "start_monitor", "start_log_monitor")),
    ):
        setattr(owner, name, replacement)
