---
pvfs_guest_package: >-
  {{ query('ansible.builtin.fileglob', role_path ~ '/../../../build/deb/pvfs-guest-dkms_*.deb') | first | default('') }}
pvfs_guest_strict: false
pvfs_guest_allow_reboot: false
