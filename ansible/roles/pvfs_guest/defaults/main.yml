---
pvfs_guest_package: >-
  {{ query('ansible.builtin.fileglob',
           role_path ~ '/files/pvfs-guest-dkms*.' ~ pvfs_guest_format,
           role_path ~ '/../../../build/' ~ pvfs_guest_format ~ '/pvfs-guest-dkms*.' ~ pvfs_guest_format)
     | first | default('') }}
pvfs_guest_strict: false
pvfs_guest_allow_reboot: false
