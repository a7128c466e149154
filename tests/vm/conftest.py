import pytest

from harness.guest import Guest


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
