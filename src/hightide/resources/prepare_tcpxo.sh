# Runs on an A3 Mega node itself, to prepare it for GPUDirect-TCPXO.

iptables -C INPUT -p tcp -j ACCEPT 2>/dev/null || iptables -I INPUT -p tcp -j ACCEPT
modprobe import-helper

# The plug-in talks to each GPU's NIC through that PCI device's files, which it expects in this folder.
mkdir -p /dev/aperture_devices
for device in /sys/bus/pci/devices/*; do
  [ "$(cat "$device/vendor"):$(cat "$device/device")" = 0x1ae0:0x0084 ] || continue
  folder=/dev/aperture_devices/${device##*/}
  mkdir -p "$folder"
  [ -e "$folder/vendor" ] || mount --bind "$(readlink -f "$device")" "$folder"
  chmod -R a+r "$folder"
  chmod a+rw "$folder"/resource*
done
