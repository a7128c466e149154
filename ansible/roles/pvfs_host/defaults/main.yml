---
pvfs_host_package: >-
  {{ query('ansible.builtin.fileglob', role_path ~ '/files/pvfs_*.deb', role_path ~ '/../../../build/deb/pvfs_*.deb')
     | first | default('') }}
pvfs_host_allow_reboot: false
pvfs_host_cores: ""
pvfs_host_hugepages: 1G
pvfs_host_idle_sleep: "off"
pvfs_host_metrics: 127.0.0.1:9440
pvfs_host_exit_reasons: false
pvfs_host_install_libvirt: true
pvfs_host_pools: []
pvfs_host_volumes: []
pvfs_host_shares: []
pvfs_host_vms: []
pvfs_host_snapshot_schedules: []
pvfs_host_backup_schedules: []
