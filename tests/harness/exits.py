"""
Each VM exit of a guest with one vCPU, attributed to its cause, from its host's trace.

The guest's tick and the host's timer cause exits whatever the guest does. All other exits are
charged to the guest's work, also those of its other timers. The reasons are those of AMD's SVM.
"""

import collections
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from harness.guest import Shell

# The product's claim: exits for each request.
MOST_EXITS = 0.02

TICK_SECONDS = 1 / 250
TIMER_VECTOR = 0xEC
TIMER_MSRS = {0x6E0, 0x838}  # the TSC deadline, and the APIC timer's count
END_OF_INTERRUPT_MSR = 0x80B

TICK, HOST_TIMER = FLOOR = ("guest's tick", "host's timer")

_INSTANCE = "/sys/kernel/tracing/instances/exits"
_EVENT = re.compile(r"-(\d+) +\[\d+\] \S+ +([\d.]+): (\w+): (.*)")


@contextlib.contextmanager
def steady_fio(guest: Shell, options: str) -> Iterator[None]:
    """The guest does nothing else meanwhile. fio's parent, which wakes every 10 ms, is stopped."""
    pid = guest.sh(f"""
        rm -f going
        fio {options} --time_based --runtime=600 --exec_prerun='touch going' >job.log 2>&1 &
        until [ -e going ]; do kill -0 $!; sleep 0.5; done; sleep 1
        kill -STOP $!; echo $!
    """)
    try:
        yield
    finally:
        guest.sh(f"kill {pid}; kill -CONT {pid}; while kill -0 {pid} 2>&-; do sleep 0.5; done")


def traced(host: Shell, command: str) -> tuple[str, collections.Counter[str]]:
    """Runs a command in /run of the host. Returns its output, and the exits meanwhile by cause."""
    output = host.sh(f"""
        [ -d /sys/kernel/tracing/instances ] || mount -t tracefs none /sys/kernel/tracing
        mkdir {_INSTANCE}; cd {_INSTANCE}
        echo 0 >tracing_on; echo 16384 >buffer_size_kb; echo mono >trace_clock
        echo kvm_exit kvm_msr kvm_inj_virq local_timer_entry >set_event
        echo 1 >tracing_on; (cd /run; {command}); echo 0 >tracing_on
        if grep '^overrun: [1-9]' per_cpu/*/stats; then exit 1; fi
    """)
    return output, exits_by_cause(host.sh(f"cat {_INSTANCE}/trace; rmdir {_INSTANCE}"))


@dataclass
class Exit:
    """With what the host did before it entered the guest again."""

    time: float
    reason: str
    msr: int | None = None
    host_timer_fired: bool = False
    injected: int | None = None


def _exits(trace: str) -> list[Exit]:
    exits: list[Exit] = []
    vcpu = None
    for thread, time, event, text in _EVENT.findall(trace):
        if event == "kvm_exit":
            if vcpu not in (None, thread):
                raise ValueError("more than one vCPU ran")
            vcpu = thread
            exits.append(Exit(float(time), text.partition("reason ")[2].split()[0]))
        elif thread != vcpu:
            continue
        elif event == "kvm_msr":
            exits[-1].msr = int(text.split()[1], 16)
        elif event == "kvm_inj_virq":
            exits[-1].injected = int(text.split()[1], 16)
        else:
            exits[-1].host_timer_fired = True
    return exits


def _causes(exits: list[Exit]) -> Iterator[str]:
    # A tick may be late, and the next one then seems early. Ticks that were missed earn nothing.
    next_tick = 0.0
    # What the last tick may still do: end its interrupt, and set the timer for the next one.
    may_end = may_set_timer = False

    for exit_ in exits:
        is_tick = exit_.injected == TIMER_VECTOR and exit_.time >= next_tick - TICK_SECONDS
        if exit_.msr in TIMER_MSRS:
            yield TICK if may_set_timer else "other timers"
            may_set_timer = False
        elif exit_.msr == END_OF_INTERRUPT_MSR:
            yield TICK if may_end else "interrupts"
            may_end = False
        elif exit_.reason not in ("interrupt", "vintr"):
            yield exit_.reason
        elif exit_.injected == TIMER_VECTOR:
            yield TICK if is_tick else "other timers"
        elif exit_.host_timer_fired and exit_.injected is None:
            yield HOST_TIMER
        else:
            yield "interrupts"

        if exit_.injected is not None:
            may_end = is_tick
        if is_tick:
            may_set_timer = True
            next_tick = max(next_tick, exit_.time) + TICK_SECONDS


def exits_by_cause(trace: str) -> collections.Counter[str]:
    return collections.Counter(_causes(_exits(trace)))


def charged(causes: collections.Counter[str]) -> int:
    return sum(count for cause, count in causes.items() if cause not in FLOOR)
