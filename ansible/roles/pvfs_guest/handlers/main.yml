---
- name: Change the mode of the running driver
  ansible.builtin.command:
    cmd: tee /sys/module/pvfs/parameters/strict
    stdin: "{{ pvfs_guest_strict | bool | int | string }}"
    removes: /sys/module/pvfs/parameters/strict
  listen: Change the mode

- name: Change the mode in the initramfs
  ansible.builtin.shell: >-
    if command -v update-initramfs; then update-initramfs -u -k all; else dracut --force --regenerate-all; fi
  changed_when: true
  listen: Change the mode
  when: not pvfs_guest_is_new
