---
# ansible-playbook -i INVENTORY ansible/deploy.yml
- name: Look at every host before any is changed
  hosts: pvfs_hosts
  become: true
  gather_facts: false
  any_errors_fatal: true
  tags: [hosts, preflight]
  tasks:
    - name: Run the preflight
      ansible.builtin.import_role:
        name: pvfs_host
        tasks_from: preflight

- name: Look at the monitoring settings
  hosts: pvfs_monitoring
  gather_facts: false
  any_errors_fatal: true
  tags: [monitoring, preflight]
  tasks:
    - name: Run the preflight
      ansible.builtin.import_role:
        name: pvfs_monitoring
        tasks_from: preflight

- name: Deploy the hosts, one at a time
  hosts: pvfs_hosts
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tags: [hosts]
  roles: [pvfs_host]

- name: Deploy the storage domains, one at a time
  hosts: pvfs_domains
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tags: [domains]
  roles: [pvfs_domain]

- name: Deploy monitoring
  hosts: pvfs_monitoring
  become: true
  gather_facts: false
  tags: [monitoring]
  roles: [pvfs_monitoring]

- name: Deploy the guests' driver
  hosts: pvfs_guests
  become: true
  gather_facts: false
  tags: [guests]
  roles: [pvfs_guest]
