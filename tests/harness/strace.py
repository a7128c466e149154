"""A running program's system calls: seen, delayed or made to fail."""

from pathlib import Path

from harness.process import Process


class Strace(Process):
    def __init__(self, target: Process, *expressions: str, pid: int | None = None) -> None:
        self.output = target.log_path.with_name("strace.out")
        pid = pid or target.child.pid
        command = ["strace", "-f", "-y", "-o", str(self.output), "-p", str(pid)]
        command += [word for expression in expressions for word in ("-e", expression)]
        super().__init__(command, target.log_path.with_name("strace.log"))
        threads = [task / "status" for task in Path(f"/proc/{pid}/task").iterdir()]
        tracer = f"TracerPid:\t{self.child.pid}\n"
        self.wait_for(lambda: all(tracer in path.read_text() for path in threads), "strace")

    def calls(self, name: str = "") -> list[str]:
        return [line for line in self.output.read_text().splitlines() if f"{name}(" in line]
