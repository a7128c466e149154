---
- name: Update the boot loader
  ansible.builtin.command: update-grub
  changed_when: true
