"""Runs in the lab's host: window.py SECONDS SOURCE prints what VM db did in that time, as JSON.

SOURCE counts the requests: pvfs, share, qemu or spdk.
"""

import json
import socket
import sys
import time
import urllib.request


def peer_requests(source):
    if source == "qemu":
        import libvirt

        reads, _, writes, _, _ = libvirt.open().lookupByName("db").blockStats("vdq")
        return reads + writes
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("/run/peer/rpc")
        connection.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "bdev_get_iostat"}')
        (bdev,) = json.loads(connection.makefile().readline())["result"]["bdevs"]
    return bdev["num_read_ops"] + bdev["num_write_ops"]


def sample(source):
    with urllib.request.urlopen("http://127.0.0.1:9440/metrics") as answer:
        counts = {"seconds": time.monotonic()}
        lines = [line for line in answer.read().decode().splitlines() if 'vm="db"' in line]

    def total(metric, label=""):
        chosen = (
            line for line in lines if line.startswith(f"pvfs_{metric}_total") and label in line
        )
        return sum(int(float(line.split()[-1])) for line in chosen)

    counts["exits"] = total("vm_exits")
    volume = '"share:src"' if source == "share" else '"data"'
    counts |= {name: total(name, volume) for name in ("requests", "kicks", "interrupts")}
    if source in ("qemu", "spdk"):
        counts["requests"] = peer_requests(source)
    return counts


if __name__ == "__main__":
    sample(sys.argv[2])
    first = sample(sys.argv[2])
    time.sleep(float(sys.argv[1]))
    print(json.dumps({key: now - first.get(key, 0) for key, now in sample(sys.argv[2]).items()}))
