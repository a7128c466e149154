import pytest

from harness.guest import FILE_SYSTEM_KERNELS, KERNEL, Guest


def pytest_collection_modifyitems(config, items):
    if KERNEL not in FILE_SYSTEM_KERNELS:
        impossible = [item for item in items if item.get_closest_marker("file_system")]
        config.hook.pytest_deselected(items=impossible)
        items[:] = [item for item in items if item not in impossible]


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
