---
# Each role's meta/argument_specs.yml describes all its variables.
pvfs_hosts:
  hosts:
    kvm1.example.org:
      ansible_user: root # or any user with sudo
      # The first run needs a reboot. Do that yourself, or allow it for one run only, with
      # -e pvfs_host_allow_reboot=true: a reboot stops every VM of the host.
      pvfs_host_pools:
        # lspci -D shows the address. Keep it in quotes.
        # Add mirror: "0000:5f:00.0" for a second copy, and key_credential: pvfs.fast to encrypt it.
        - {name: fast, device: "0000:5e:00.0"}
      pvfs_host_volumes:
        - {name: db-root, vm: db, size: 20G, image: /srv/debian-13.qcow2, image_format: qcow2}
        - {name: db-data, vm: db, size: 500G}
        - {name: ci-work, vm: ci, size: 1T, thin: true}
        - {name: golden, vm: images, image: /srv/debian-13.qcow2, image_format: qcow2, thin: true, snapshots: [base]}
        - {name: ci-root, vm: ci, clone_of: golden@base, size: 40G}
      pvfs_host_shares:
        # The directory must exist. In the guest: mount -t virtiofs dumps /mnt
        - {name: dumps, vm: db, path: /srv/dumps}
      pvfs_host_vms:
        # Defined and started, if libvirt has no such domain. It boots from its first volume.
        - {name: db, priority: high, libvirt: true, memory: 16G, vcpus: 4}
        - {name: ci, priority: low, max_mbps: 800}
      pvfs_host_snapshot_schedules:
        - {name: hourly, vm: db, calendar: hourly, keep: 24}
      pvfs_host_backup_schedules:
        # The folder must exist, on a file system other than the root's.
        - {vm: db, folder: /mnt/backups, calendar: "02:30", keep: 14}

pvfs_monitoring:
  hosts:
    kvm1.example.org:

pvfs_guests:
  hosts:
    db.example.org:
      pvfs_guest_strict: false
