import pytest

from harness.guest import FILE_SYSTEM_KERNELS, KERNEL, KERNELS, Guest


def pytest_collection_modifyitems(config, items):
    def is_impossible(item):
        if item.get_closest_marker("file_system") and KERNEL not in FILE_SYSTEM_KERNELS:
            return True
        needs = (KERNELS.index(mark.args[0]) for mark in item.iter_markers("linux"))
        return max(needs, default=0) > KERNELS.index(KERNEL)

    config.hook.pytest_deselected(items=[item for item in items if is_impossible(item)])
    items[:] = [item for item in items if not is_impossible(item)]


@pytest.fixture
def boot(folder, start_daemon):
    """Boots guests. The kernel's log of each must be clean at the end."""
    guests = []

    def start(devices, vcpus=1, driver="pvfs", **options):
        guests.append(Guest(folder / f"g{len(guests)}", devices, vcpus, **options))
        if driver:
            guests[-1].use_driver(driver)
        return guests[-1]

    yield start
    for guest in guests:
        with guest:
            print(guest.console.read_text(errors="replace"))
            assert guest.kernel_trouble() == []
