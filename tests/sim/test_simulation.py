"""The real scheduler before models of drives. Time is simulated, so every result repeats."""

import random

import pytest

from harness.simulation import BULK, HIGH, KIB, LOW, MIB, NORMAL, READER, Load, Op, simulate


def protection(bulk, reader=READER, **options):
    """The reader's p99 against its own alone, and the least that a bulk load keeps."""
    options = {"warm_up_ms": 1000} | options
    (alone,), bulk_alone = simulate(reader, **options), simulate(*bulk, **options)
    beside, *kept = simulate(reader, *bulk, **options)
    return beside.p99_us / alone.p99_us, min(
        a.iops / b.iops for a, b in zip(kept, bulk_alone, strict=True)
    )


def worst_share(loads, **options):
    """How far the VM that is furthest from its share is off it."""
    got, weights = {}, {load.vm: load.weight for load in loads}
    for load, result in zip(loads, simulate(*loads, **options), strict=True):
        got[load.vm] = got.get(load.vm, 0) + result.iops
    fair = sum(got.values()) / sum(weights.values())
    return max(abs(got[vm] / weights[vm] / fair - 1) for vm in got)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("bulk", BULK)
def test_a_high_vm_keeps_its_latency_and_bulk_its_throughput(bulk, seed):
    slowdown, kept = protection(BULK[bulk], seed=seed, lanes=4 ** (seed - 1))
    assert slowdown <= 2
    assert kept >= 0.8


@pytest.mark.parametrize("bulk", BULK)
def test_first_come_first_served_fails(bulk):
    assert protection(BULK[bulk], fair=False)[0] > 2


@pytest.mark.parametrize(
    ("reader", "bulk"),
    [
        (READER.but(depth=8), Load(1)),
        (READER.but(think_us=5000), Load(1)),
        (READER.but(op=Op.WRITE), Load(1, queues=2)),
        (READER.but(priority=NORMAL), Load(1, LOW)),
        (READER, Load(1, op=Op.WRITE, size=MIB, depth=1)),
        (READER, Load(1, size=4 * KIB, depth=128)),
    ],
    ids=["deep", "sparse", "writer", "normal over low", "one large write", "small bulk"],
)
def test_other_shapes_of_load(reader, bulk):
    slowdown, kept = protection([bulk], reader, ms=4000)
    assert slowdown <= 2
    assert kept >= 0.8


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_drives_own_pauses_are_not_taken_for_a_queue(lanes):
    slowdown, kept = protection([Load(1)], model="halting", lanes=lanes)
    assert slowdown <= 1.2
    assert kept >= 0.8


def test_a_latency_target_sets_the_bound():
    results = {target: simulate(READER.but(latency_us=target), Load(1)) for target in (170, 1000)}
    for target, (reader, _) in results.items():
        assert 0.7 * target < reader.p99_us <= target
    assert results[1000][1].iops > results[170][1].iops


def test_a_latency_target_holds_among_equals():
    reader, bulk = simulate(READER.but(priority=NORMAL, latency_us=220), Load(1))
    assert reader.p99_us <= 220
    assert bulk.iops > 0.7 * simulate(Load(1))[0].iops


@pytest.mark.parametrize("size", [4 * KIB, 128 * KIB])
@pytest.mark.parametrize(("vms", "lanes"), [(2, 1), (3, 2), (30, 16), (1000, 16)])
def test_weights_hold_whatever_the_queues(vms, lanes, size):
    rng = random.Random(vms)
    loads = []
    for vm in range(vms):
        # Volumes of one VM on one lane are one queue to the scheduler, as in pvfsd.
        volume = Load(
            vm, weight=rng.choice([50, 100, 300]), size=size, depth=64 if vms < 10 else 16
        )
        loads += [volume.but(queues=rng.choice([1, 1, 4])) for _ in range(rng.choice([1, 1, 4]))]
    options = {"lanes": lanes, "warm_up_ms": 1500, "ms": 1000 if size == 4 * KIB else 10_000}
    assert worst_share(loads, **options) <= 0.05
    assert worst_share(loads, fair=False, **options) > 0.05


@pytest.mark.parametrize("model", ["nvme", "gc", "cloud"])
def test_weights_hold_on_each_drive_and_below_a_high_vm(model):
    loads = [Load(1, weight=300), Load(2, queues=3)]
    assert worst_share(loads, model=model, ms=10_000) <= 0.05
    _, heavy, light = simulate(READER, *loads, model=model, ms=10_000)
    assert heavy.iops / light.iops == pytest.approx(3, rel=0.05)


def test_the_widest_weights():
    assert (
        worst_share([Load(0, weight=10_000), Load(1, weight=1)], ms=60_000, warm_up_ms=20_000)
        <= 0.05
    )


def test_shares_are_of_cost_and_not_of_count():
    small, large, writer = simulate(
        Load(0, size=16 * KIB), Load(1, size=112 * KIB), Load(2, op=Op.WRITE, size=112 * KIB)
    )
    assert small.iops / large.iops == pytest.approx(4, rel=0.05)
    assert large.iops / writer.iops == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("lanes", [1, 16])
def test_caps_hold_over_all_queues(lanes):
    by_count = Load(0, HIGH, max_iops=7000, size=4 * KIB, queues=5, depth=8)
    by_bytes = Load(1, max_mbps=300, op=Op.WRITE, size=MIB, queues=3, depth=4)
    counted, weighed, _ = simulate(by_count, by_bytes, Load(2), lanes=lanes)
    assert counted.iops == pytest.approx(7000, rel=0.02)
    assert weighed.iops * MIB == pytest.approx(300e6, rel=0.02)


@pytest.mark.parametrize("model", ["nvme", "gc", "cloud"])
@pytest.mark.parametrize("size", [4 * KIB, MIB])
def test_a_vm_with_nobody_above_it_gets_the_whole_drive(model, size):
    load = Load(1, LOW, weight=1, size=size, queues=2)
    options = {"model": model, "warm_up_ms": 1500}
    whole = simulate(load, fair=False, **options)[0].iops
    assert simulate(load, **options)[0].iops >= 0.98 * whole
    assert simulate(load, READER.but(stop_ms=200), **options)[0].iops >= 0.98 * whole


def test_sharing_costs_little_of_the_drive():
    loads = [Load(vm, size=4 * KIB) for vm in range(4)]
    shared, unscheduled = (
        sum(r.iops for r in simulate(*loads, fair=fair, ms=1000)) for fair in (True, False)
    )
    assert shared >= 0.95 * unscheduled


def test_a_light_vm_passes_its_equals_queue():
    light, bulk = simulate(READER.but(priority=NORMAL), Load(1))
    assert light.p99_us < bulk.median_us / 5
    assert bulk.iops >= 0.95 * simulate(Load(1))[0].iops


def test_priorities_are_in_order_and_nobody_starves():
    high, normal, low = simulate(Load(0, HIGH), Load(1), Load(2, LOW), lanes=3)
    assert high.iops > 5 * normal.iops > 5 * low.iops > 0
    assert low.p99_us < 500_000


def test_no_queue_of_a_vm_starves():
    first, second, _ = simulate(Load(0), Load(0), Load(1), lanes=3)
    assert first.iops == pytest.approx(second.iops, rel=0.05)


@pytest.mark.parametrize("held_by", [{"max_iops": 10}, {"weight": 1}])
def test_a_vm_that_stops_drains_promptly(held_by):
    stopping = Load(1, LOW, stop_ms=600).but(**held_by)
    result = simulate(stopping, Load(2, LOW, weight=10_000), READER)[0]
    assert 0 < result.drain_ms < 20
    assert result.iops * 2 >= stopping.depth
