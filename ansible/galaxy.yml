---
# ansible-galaxy takes only this folder from a git URL, so no link may lead out of it.
namespace: pvfs
name: pvfs
version: 0.2.0
readme: README.md
description: Deploys pvfs, a polled storage appliance, to KVM hosts and their guests
authors: [The pvfs authors]
license: [BSD-3-Clause]
repository: ""
tags: [linux, storage]
