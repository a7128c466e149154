---
# Again, because other hosts may have taken long since the first time.
- name: Run the preflight
  ansible.builtin.import_tasks: preflight.yml

- name: Reserve cores, and turn on the IOMMU
  ansible.builtin.import_tasks: boot.yml

- name: Install the service
  ansible.builtin.import_tasks: service.yml

- name: Wait until the guests that were running have their disks again
  pvfs_clients:
    wait_for: "{{ pvfs_host_layout.connected }}"
  when: pvfs_host_layout.connected | length > 0 and pvfs_host_reboot is skipped

- name: Make the declared pools, volumes, shares and VMs
  pvfs_storage:
    pools: "{{ pvfs_host_pools }}"
    volumes: "{{ pvfs_host_volumes }}"
    shares: "{{ pvfs_host_shares }}"
    vms: "{{ pvfs_host_vms }}"

- name: Give the declared schedules their timers, and remove those of others
  pvfs_schedules:
    pools: "{{ pvfs_host_pools }}"
    volumes: "{{ pvfs_host_volumes }}"
    snapshots: "{{ pvfs_host_snapshot_schedules }}"
    backups: "{{ pvfs_host_backup_schedules }}"
