---
argument_specs:
  main: &host
    short_description: Makes a Debian 13 host into a pvfs appliance
    options:
      pvfs_host_package:
        type: path
        description: The pvfs package, on the controller. By default that of `make deb`.
      pvfs_host_allow_reboot:
        type: bool
        default: false
        description: Whether the host may be rebooted, with its VMs, for new kernel arguments.
      pvfs_host_cores:
        type: str
        default: ""
        description: CPUs that poll, as in 2,4-5. By default the last of each NUMA node with a drive.
      pvfs_host_hugepages:
        type: str
        default: 1G
        description: Added on each NUMA node that has one of those CPUs.
      pvfs_host_idle_sleep:
        type: raw
        default: "off"
        description: The quiet time after which a core sleeps, as in 100ms or 5s.
      pvfs_host_metrics:
        type: raw
        default: 127.0.0.1:9440
        description: ADDR:PORT for /metrics, or off.
      pvfs_host_exit_reasons:
        type: bool
        default: false
        description: Whether VM exits are also counted by reason.
      pvfs_host_install_libvirt:
        type: bool
        default: true
        description: Whether libvirt, QEMU and AppArmor are installed.
      pvfs_host_pools:
        type: list
        elements: dict
        description: Pools. A device that holds a pool of the same name is imported.
        options:
          name: {type: str, required: true, description: Its name.}
          device:
            type: str
            required: true
            description: An NVMe drive's PCI address, a link under /dev/disk or /dev/mapper, or a file.
          size: {type: str, description: Makes the file if it is missing.}
      pvfs_host_volumes:
        type: list
        elements: dict
        description: Volumes. One that is not listed is left alone.
        options:
          name: {type: str, required: true, description: Its name.}
          vm: {type: str, description: The VM that it belongs to.}
          pool: {type: str, description: Needed if there are several.}
          size: {type: str, description: As in 10G. It may be raised later.}
          thin: {type: bool, description: Takes space only as it is written.}
          sector_size: {type: int, choices: [512, 4096], description: By default the drive's.}
          image: {type: str, description: A file on the host that a new volume is copied from.}
          image_format: {type: str, description: raw or qcow2.}
          state:
            type: str
            choices: [present, absent]
            description: With absent, a detached volume is deleted with its data.
      pvfs_host_vms:
        type: list
        elements: dict
        description: Policies. What a listed VM leaves out returns to its default.
        options:
          name: {type: str, required: true, description: As in its volumes' vm.}
          priority: {type: str, description: "high, normal or low."}
          weight: {type: int, description: 1 to 10000; by default 100.}
          max_iops: {type: int, description: 0 is no cap.}
          max_mbps: {type: int, description: Millions of bytes a second; 0 is no cap.}
          latency_target_us: {type: int, description: 0 is automatic.}
          libvirt: {type: bool, description: Attaches its volumes to the domain of its name.}
          memory: {type: str, description: Defines and starts that domain if it is missing.}
          vcpus: {type: int, description: For a new domain; by default 1.}
          network: {type: str, description: "For a new domain, libvirt's network: default, or empty for none."}
  preflight: *host
