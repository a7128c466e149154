---
argument_specs:
  main:
    short_description: Installs the pvfs driver in a guest that has Linux 5.10 or later, and apt or dnf
    options:
      pvfs_guest_package:
        type: path
        description: The pvfs-guest-dkms package, on the controller. By default the collection's own, or that of `make deb` or `make rpm`.
      pvfs_guest_strict:
        type: bool
        default: false
        description: Whether the driver never takes a device interrupt, and falls back to a timer.
      pvfs_guest_allow_reboot:
        type: bool
        default: false
        description: Whether the guest may be rebooted, so that the new driver gets its volumes.
