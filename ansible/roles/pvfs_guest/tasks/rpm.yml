---
- name: Install the headers of this kernel, and of those that follow it
  ansible.builtin.dnf:
    name:
      - kernel-devel-{{ ansible_facts.kernel }}
      - kernel-devel

- name: Install the package, which builds the driver
  ansible.builtin.dnf:
    name: "{{ pvfs_guest_copy_path }}"
    disable_gpg_check: true
  register: pvfs_guest_rpm
