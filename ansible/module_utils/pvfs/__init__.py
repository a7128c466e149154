"""What the playbook's modules do on a host. It needs only the standard library."""
