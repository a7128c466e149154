---
argument_specs:
  main: &host
    short_description: Makes a Debian 13 host into a pvfs appliance
    options:
      pvfs_host_package:
        type: path
        description: The pvfs package, on the controller. By default the collection's own, or that of `make deb`.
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
        description: The quiet time after which a core sleeps, as in 100ms or 5s; or auto, to poll only while that pays.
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
          mirror:
            type: str
            description: A second device, which makes it a mirror. Changing one of the two replaces that drive.
          size: {type: str, description: Makes a file that is missing.}
          scrub_days: {type: int, description: How often a mirror is scrubbed; 0 is never. It begins with 30.}
          key_file: {type: str, description: Encrypts a new pool with the key in this file of the host.}
          key_credential:
            type: str
            description: Or with the key in this systemd credential, as in pvfs.main. Changing either changes the key.
      pvfs_host_volumes:
        type: list
        elements: dict
        description: Volumes. One that is not listed is left alone.
        options:
          name: {type: str, required: true, description: Its name.}
          vm: {type: str, description: The VM that it belongs to.}
          pool: {type: str, description: Needed if there are several.}
          size: {type: str, description: As in 10G. It may be raised later.}
          thin:
            type: bool
            description: Takes space only as it is written. If left out, only a clone begins thin, and none changes.
          clone_of: {type: str, description: "The snapshot that a new volume is cloned from, as in golden@base."}
          snapshots: {type: list, elements: str, description: "Snapshots that are taken if missing, for clone_of."}
          sector_size:
            type: int
            choices: [512, 4096]
            description: By default what the image needs, or else the drive's.
          image: {type: str, description: A file on the host that a new volume is copied from.}
          image_format: {type: str, description: "raw, qcow2, vmdk or vhdx."}
          source:
            type: str
            description: In place of a pool and a size, rbd:POOL/IMAGE or nvme-tcp://ADDRESS[:PORT]/NQN.
          key_file: {type: str, description: "A file on the host with the source's key, which is read once."}
          ceph_user: {type: str, description: By default admin.}
          ceph_config: {type: str, description: By default /etc/ceph/ceph.conf.}
          host_nqn: {type: str, description: What the host calls itself to an NVMe/TCP target.}
          device: {type: str, description: Sources with the same name here are scheduled together.}
          state:
            type: str
            choices: [present, absent]
            description: With absent, a detached volume is deleted with its data. A source keeps its data.
      pvfs_host_shares:
        type: list
        elements: dict
        description: >-
          Directories that VMs mount. One that is not listed is left alone. What a listed one leaves
          out returns to its default. A change applies at the VM's next start.
        options:
          name: {type: str, required: true, description: "The tag to mount: up to 30 letters, digits, _ or -."}
          vm: {type: str, description: A VM of pvfs_host_vms or of a volume.}
          path: {type: str, description: The absolute path of a directory that the host has.}
          cache:
            type: str
            choices: [never, none, auto, always, metadata]
            description: What the guest keeps; by default auto.
          writeback: {type: bool, description: Lets the guest hold writes until close or fsync.}
          read_only: {type: bool, description: Refuses every change.}
          xattr: {type: bool, description: Serves extended attributes; by default true.}
          acl: {type: bool, description: Serves POSIX ACLs.}
          xattrmap: {type: str, description: Rules that rename extended attributes.}
          translate_uid: {type: list, elements: str, description: "Gives users other numbers, as in map:0:1000:1."}
          translate_gid: {type: list, elements: str, description: The same for groups.}
          cores: {type: str, description: "The server's CPUs, as in 2,4-5."}
          idle_sleep: {type: raw, description: "When it stops polling: auto, off or a time. By default off with cores, and auto without."}
          local_locks: {type: bool, description: Keeps file locks inside the guest.}
          privileged_files:
            type: bool
            description: Lets the guest make setuid programs, file capabilities and device nodes on the host.
          state:
            type: str
            choices: [present, absent]
            description: With absent, a detached share is deleted. Its directory stays.
      pvfs_host_vms:
        type: list
        elements: dict
        description: Policies. What a listed VM leaves out returns to its default.
        options:
          name: {type: str, required: true, description: As in its volumes' and shares' vm.}
          priority: {type: str, description: "high, normal or low."}
          weight: {type: int, description: 1 to 10000; by default 100.}
          max_iops: {type: int, description: 0 is no cap.}
          max_mbps: {type: int, description: Millions of bytes a second; 0 is no cap.}
          latency_target_us: {type: int, description: 0 is automatic.}
          libvirt: {type: bool, description: Attaches its volumes and shares to the domain of its name.}
          memory: {type: str, description: Defines and starts that domain if it is missing.}
          vcpus: {type: int, description: For a new domain; by default 1.}
          network: {type: str, description: "For a new domain, libvirt's network: default, or empty for none."}
      pvfs_host_snapshot_schedules:
        type: list
        elements: dict
        description: Snapshots of a whole VM, on timers. One that is not listed loses its timer, and keeps its snapshots.
        options:
          name: {type: str, required: true, description: Each snapshot is named NAME-TIME.}
          vm: &vm {type: str, required: true, description: A VM with a declared volume.}
          calendar: &calendar {type: str, required: true, description: "When, as in systemd.time(7): hourly, or Sun 03:00."}
          keep: &keep {type: int, required: true, description: How many of the latest stay.}
          skip: &skip {type: list, elements: str, description: Volumes to leave out. Remote ones must be.}
          freeze: &freeze {type: bool, description: Whether the guest's agent freezes its file systems; by default true.}
      pvfs_host_backup_schedules:
        type: list
        elements: dict
        description: Backups of a whole VM, on timers. One that is not listed loses its timer, and keeps its backups.
        options:
          vm: *vm
          folder: {type: str, required: true, description: The absolute path of a folder that the host has.}
          calendar: *calendar
          keep: *keep
          skip: *skip
          freeze: *freeze
          max_age:
            type: raw
            description: >-
              When the last backup is too old, as in 36h, or off. By default 1.5 times the calendar's
              longest gap, and an hour.
          allow_root_disk: {type: bool, description: Accepts a folder on the root file system.}
  preflight: *host
