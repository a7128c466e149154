# `make rpm` defines `release_number`, `checkout`, and `staged`, a folder that has the files.
Name: pvfs-guest-dkms
Version: %{release_number}
Release: 1
Summary: Polling driver for pvfs volumes and shares
License: BSD-3-Clause OR GPL-2.0-only
BuildArch: noarch
AutoReqProv: no
Requires: dkms, dracut, gcc, make, findutils

%description
With this driver, file I/O on a pvfs volume costs no kick, no interrupt and no
VM exit. The root disk may be a volume too. Other virtio disks are left to
virtio_blk.

%install
cp -a '%{staged}/.' '%{buildroot}'

%pre -f %{checkout}/guest/system/check-disk-names

%posttrans
# After an upgrade has removed the old version, so that DKMS does not take the new module with it.
dkms add pvfs-guest/%{version} || :
for headers in /lib/modules/*/build/Makefile; do
    release=${headers#/lib/modules/}
    [ ! -e "$headers" ] || dkms install pvfs-guest/%{version} -k "${release%%%%/*}" || :
done

%preun
dkms remove pvfs-guest/%{version} --all || :

%postun
[ "$1" != 0 ] || dracut --force --regenerate-all || :

%files
/usr/src/pvfs-guest-%{version}
/usr/lib/dracut/modules.d/90pvfs
/usr/lib/modprobe.d/pvfs.conf
/usr/lib/udev/rules.d/61-pvfs.rules
%license /usr/share/licenses/pvfs-guest-dkms
