---
argument_specs:
  main:
    short_description: Installs a pvfs storage domain on a host with libvirt, and starts it
    options:
      pvfs_domain_drives:
        type: list
        elements: str
        required: true
        description: >-
          The PCI addresses of 1 to 10 NVMe controllers, in quotes. In the domain they are
          0000:00:10.0, 0000:00:11.0 and so on.
      pvfs_domain_address:
        type: str
        required: true
        description: The domain's IPv4 address with its prefix length, as in 192.168.213.2/24.
      pvfs_domain_gateway:
        type: str
        default: ""
        description: Its default route, if hosts on other networks use it.
      pvfs_domain_network:
        type: str
        default: ""
        description: >-
          A libvirt network for it to join, which no guest should be on. By default it gets an
          isolated one of its own name, which only this host reaches.
      pvfs_domain_bridge:
        type: str
        default: ""
        description: A bridge of the host, in place of that network.
      pvfs_domain_name:
        type: str
        default: pvfs-storage
        description: Its name in libvirt, and that of its folders.
      pvfs_domain_image:
        type: path
        description: The folder with its image, on the controller. By default that of `make domain-image`.
      pvfs_domain_memory_mib:
        type: int
        default: 2048
        description: At least 1024.
      pvfs_domain_cores:
        type: int
        default: 1
        description: How many vCPUs poll. It gets one more.
      pvfs_domain_cpus:
        type: list
        elements: int
        default: []
        description: A CPU of the host for each vCPU that polls. By default they are not pinned.
      pvfs_domain_idle_sleep:
        type: str
        default: "off"
        description: pvfsd's --idle-sleep.
      pvfs_domain_allow_restart:
        type: bool
        default: false
        description: Whether a running domain may be restarted for a new image or definition. Its guests pause.
