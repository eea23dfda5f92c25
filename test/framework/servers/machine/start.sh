# Brings the node up inside the virtual machine, as its first process. boot.sh runs it.
set -e
export PATH=/node:/usr/sbin:/usr/bin:/sbin:/bin
# Ending this process stops the machine, and so fails the test at once.
trap 'echo "The node has failed." >&2' EXIT

mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/shm /sys/fs/bpf
mount --make-rshared /
modprobe -a virtio_net overlay nf_conntrack nfnetlink_queue
echo real >/proc/sys/kernel/hostname
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
echo '127.0.0.1 localhost real' >/etc/hosts
mkdir -p /volumes
chmod 777 /volumes

echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
ip link set lo up
ip link set eth0 up
ip address add 192.168.77.2/24 dev eth0
ip address add fd00:77::2/64 dev eth0 nodad
ip route add default via 192.168.77.1
ip route add default via fd00:77::1
rm -f /etc/resolv.conf
printf 'nameserver 192.168.77.3\nsearch corp.example\n' >/etc/resolv.conf

containerd --config /node/containerd.toml --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
for image in /node/*.tar; do
	ctr --namespace k8s.io images import "$image"
done

# The policy enforcer reads only an in-cluster configuration.
mkdir -p /var/run/secrets/kubernetes.io/serviceaccount
cp /node/token /node/ca.crt /var/run/secrets/kubernetes.io/serviceaccount/
KUBERNETES_SERVICE_HOST=192.168.77.1 KUBERNETES_SERVICE_PORT=$(cat /node/port) \
	network-policies --hostname-override=real --disable-nri --fail-open=false &
kube-proxy --kubeconfig=/node/kubeconfig --cluster-cidr=10.244.0.0/24,fd00:244::/64 --conntrack-max-per-core=0 &
kubelet --kubeconfig=/node/kubeconfig --config=/node/kubelet.yaml --node-ip=192.168.77.2,fd00:77::2
