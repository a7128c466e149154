---
pvfs_domain_home: /var/lib/libvirt/images/{{ pvfs_domain_name }}
# In /run, so it goes with a reboot of the host, which also restarts the domain.
pvfs_domain_stale: /run/pvfs-domains/{{ pvfs_domain_name }}.stale
pvfs_domain_virsh: [virsh, --connect, "qemu:///system", --quiet]
# The same on each run, so that a definition replaces the last one.
pvfs_domain_uuid: "{{ (inventory_hostname ~ '/' ~ pvfs_domain_name) | to_uuid }}"
pvfs_domain_mac: "52:54:00:{{ pvfs_domain_uuid[:2] }}:{{ pvfs_domain_uuid[2:4] }}:{{ pvfs_domain_uuid[4:6] }}"
