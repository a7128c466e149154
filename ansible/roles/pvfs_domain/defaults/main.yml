---
pvfs_domain_name: pvfs-storage
pvfs_domain_image: "{{ role_path }}/../../../build/domain"
pvfs_domain_gateway: ""
pvfs_domain_network: ""
pvfs_domain_bridge: ""
pvfs_domain_memory_mib: 2048
pvfs_domain_cores: 1
pvfs_domain_cpus: []
pvfs_domain_idle_sleep: "off"
pvfs_domain_allow_restart: false
