---
# Ansible checks the role's arguments before any fact is known.
pvfs_guest_format: "{{ 'deb' if ansible_facts.pkg_mgr | default('apt') == 'apt' else 'rpm' }}"
pvfs_guest_copy_path: /var/cache/pvfs/pvfs-guest-dkms.{{ pvfs_guest_format }}
pvfs_guest_is_new: "{{ pvfs_guest_deb | default({}) is changed or pvfs_guest_rpm | default({}) is changed }}"
