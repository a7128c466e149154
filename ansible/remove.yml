---
# ansible-playbook -i INVENTORY ansible/remove.yml
- name: Remove pvfs from the hosts, and keep all data
  hosts: pvfs_hosts
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Remove it
      ansible.builtin.import_role:
        name: pvfs_host
        tasks_from: remove
