"""First in the package, since a replica that wakes later opens a port of its own."""

import re

import psutil


def test_every_port_beyond_loopback_is_announced(cluster):
    pids = {process.pid for process in cluster.processes()}
    exposed = {
        one.laddr.port
        for one in psutil.net_connections("tcp")
        if one.status == psutil.CONN_LISTEN and one.pid in pids
        if not one.laddr.ip.endswith(("127.0.0.1", "::1"))
    }
    announced = re.search(r"beyond loopback.*? ports ([\d, ]+) and", cluster.log)[1]
    assert exposed <= set(map(int, announced.split(", ")))
    assert cluster.port not in exposed
