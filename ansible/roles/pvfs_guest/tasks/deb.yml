---
- name: List the installed packages
  ansible.builtin.package_facts:
    manager: apt

# A kernel package with no release in its name, such as linux-image-cloud-amd64, brings the upgrades.
- name: Install the headers of this kernel, and of those that follow it
  ansible.builtin.apt:
    name: >-
      {{ ['linux-headers-' ~ ansible_facts.kernel] + ansible_facts.packages | list
         | select('match', 'linux-image-(?![0-9]|unsigned|extra)(?!.*-dbg)')
         | map('replace', 'linux-image-', 'linux-headers-') | list }}
    install_recommends: false
    update_cache: "{{ pvfs_guest_copy is changed }}"

- name: Install the package, which builds the driver
  ansible.builtin.apt:
    deb: "{{ pvfs_guest_copy_path }}"
    install_recommends: false
  register: pvfs_guest_deb
