"""A real Prometheus on a loaded pvfsd. tests/nvme has the panels that need hardware."""

import os
import subprocess

from harness.fuse import ROOT, Fuse
from harness.process import BUILD, wait_until
from harness.prometheus import Prometheus
from harness.ringload import Load, ringload
from harness.share import Share

VM = 'd"b\\'
NEED_HARDWARE = {
    "Exits per I/O",
    "Exits by KVM's kinds",
    "Exits by reason",
    "Wear",
    "Temperature",
    "Media errors",
}
NEED_JOBS = {
    "Jobs' progress",
    "Jobs' throughput",
    "Age of the last backup",
    "Time until a backup is overdue",
}


def test_counts_delays_and_every_panel(daemon, folder, connect):
    daemon.add_pool(daemon.add_memory_bdev("memory", 64))
    pooled = daemon.add_volume("pooled", 16, vm="other")
    # SPDK delays one request in a hundred by the second figure: longer than a busy machine would.
    delays = {
        "avg_read_latency": 0,
        "p99_read_latency": 50000,
        "avg_write_latency": 0,
        "p99_write_latency": 0,
    }
    daemon.call(
        "bdev_delay_create", name="slow", base_bdev_name=daemon.add_memory_bdev("m", 16), **delays
    )
    delayed = daemon.export("delayed", "slow", vm=VM)

    with Prometheus(folder, daemon.metrics_address) as prometheus:
        reader, writer = ringload(3, Load(delayed, depth=16), Load(pooled, "write", 2))

        def value(expression):
            ((_, number),) = prometheus.query(expression)
            return number

        wait_until(
            lambda: value("sum(pvfs_requests_total)") >= reader["requests"] + writer["requests"],
            "a scrape",
        )
        assert value('pvfs_requests_total{volume="delayed", op="read"}') == reader["requests"]
        assert value('pvfs_requests_total{volume="pooled", op="write"}') == writer["requests"]
        assert (
            value('pvfs_request_bytes_total{volume="pooled", op="write"}')
            == 4096 * writer["requests"]
        )

        def slow_share(histogram, volume):
            buckets = prometheus.query(
                f'sum by (le) (pvfs_{histogram}_seconds_bucket{{volume="{volume}"}})'
            )
            counts = {float(labels["le"]): count for labels, count in buckets}
            return 1 - counts[0.032768] / counts[float("inf")]

        assert 0.007 < slow_share("request_duration", "delayed") < 0.02
        assert slow_share("device_duration", "delayed") == slow_share("request_duration", "delayed")
        assert slow_share("scheduler_wait", "delayed") == 0
        assert slow_share("request_duration", "pooled") < 0.002

        assert value('pvfs_reactor_seconds_total{mode="busy"}') > 0
        assert prometheus.empty_panels(VM, with_shares=False) - NEED_JOBS == NEED_HARDWARE

        shares_row = prometheus.empty_panels(VM) - NEED_HARDWARE - NEED_JOBS
        assert len(shares_row) == 5
        with Share(folder, folder, "--vm=web") as share:
            fuse = Fuse(connect(share.socket, start=False))

            def shown():
                fuse.getattr(ROOT)
                return not prometheus.empty_panels("web") & shares_row

            wait_until(shown, "data in the row of shares")
            assert value('pvfs_vm_info{vm="web"}') == 1


def test_the_panels_and_alerts_of_jobs_and_backups(daemon, folder):
    daemon.add_pool(daemon.add_memory_bdev("memory", 64))
    (folder / "image").write_bytes(os.urandom(8 << 20))
    daemon.ctl("volume", "import", "disk", folder / "image", "--format=raw", "--thin", "--vm", VM)

    with Prometheus(folder, daemon.metrics_address) as prometheus:

        def alerts():
            found = prometheus.query('ALERTS{alertname=~"PvfsBackupOverdue|PvfsJobFailed"}')
            return {(labels["alertname"], labels.get("vm")) for labels, _ in found}

        assert prometheus.empty_panels(VM) >= NEED_JOBS
        daemon.ctl("vm", "set", VM, "--backup-max-age=1s")
        wait_until(lambda: alerts() == {("PvfsBackupOverdue", VM)}, "an overdue backup")
        daemon.ctl("vm", "set", VM, "--backup-max-age=1h")
        daemon.ctl("backup", "create", VM, folder / "backups", "--no-freeze")
        wait_until(lambda: not alerts(), "the alert to clear")

        # This one waits for its reader, and fails when that goes.
        words = ["--run-dir", daemon.run_dir, "backup", "create", VM, "-", "--no-freeze"]
        with subprocess.Popen([BUILD / "bin/pvfsctl", *words], stdout=subprocess.PIPE) as backup:
            assert backup.stdout.read(1 << 20)
            row = NEED_JOBS | {"Failed jobs"}
            wait_until(lambda: not prometheus.empty_panels(VM) & row, "data in the row of jobs", 60)
            assert not alerts()
        wait_until(lambda: alerts() == {("PvfsJobFailed", None)}, "a failed job")
