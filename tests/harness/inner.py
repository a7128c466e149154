"""pvfsd inside a guest, which plays a host with hardware that this machine lacks."""

import json
import shlex
from typing import Any

from harness.guest import Guest
from harness.targets import RpcError

# Our programs name the loader of the machine that built them.
LOADER = "/lib64/ld-linux-x86-64.so.2"


class InnerPvfsd:
    """The guest's image must have /pvfsd."""

    def __init__(self, host: Guest, flags: str = "") -> None:
        self.host = host
        self.pid = host.sh(f"""
            {LOADER} /pvfsd {flags} >log 2>&1 & pid=$!
            until grep -q 'is ready' log; do kill -0 $pid || {{ cat log; exit 1; }}; sleep 0.2; done
            echo $pid
        """)

    @property
    def log(self) -> str:
        return self.host.sh("cat log")

    def kill(self) -> None:
        self.host.sh(
            f"kill -9 {self.pid}; while ls /proc/{self.pid}/task/*/fd/0; do sleep 0.1; done", 60
        )

    def call(self, method: str, /, **params: Any) -> Any:
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        script = f"""
            printf %s {shlex.quote(request)} >request
            socat -t 0 UNIX:/run/pvfs/rpc.sock,shut-none SYSTEM:'cat request; head -n 1 >answer'
            cat answer
        """
        answer = json.loads(self.host.sh(script))
        if "error" in answer:
            raise RpcError(answer["error"]["message"])
        return answer["result"]
