"""A head with no CPUs, and worker nodes, on loopback. `replace` on standard input kills those and starts new ones.

python two_nodes.py PORT NODES CPUS
"""

import sys

from ray.cluster_utils import Cluster

head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": int(sys.argv[1]), "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=head, shutdown_at_exit=False)
while True:
    # Ray only counts GPUs, so a job that asks for one and does not use it runs.
    shape = {"num_cpus": int(sys.argv[3]), "num_gpus": 1, "node_ip_address": "127.0.0.1"}
    nodes = [cluster.add_node(**shape) for _ in range(int(sys.argv[2]))]
    print("ready", cluster.address, flush=True)
    if sys.stdin.readline().strip() != "replace":
        break
    for node in nodes:
        cluster.remove_node(node, allow_graceful=False)
