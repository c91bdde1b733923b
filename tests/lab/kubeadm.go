package lab

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"path"
	"strings"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// Version is a release of Kubernetes, with the etcd that goes with it. Both lie in bin/tools.
type Version struct{ Name, dir, etcd string }

// The versions.
var (
	Current  = Version{"v1.34.3", "k8s", "etcd"}
	Previous = Version{"v1.33.4", "k8s-previous", "etcd-3.5"}
)

// Patches is where the package has its patch for kubeadm's etcd.
const Patches = "/usr/share/mountgate/kubeadm-patches"

const encryptionConfig = "/etc/kubernetes/pki/encryption.yaml"

// Cluster is a stacked control plane on a lab's machines.
type Cluster struct {
	*Lab
	Options
	// Writer has been writing ConfigMaps through the balancer since the first API server came up.
	Writer         *Writer
	images         map[Version][]string
	hasChartImages bool
}

// Options say how a cluster is built.
type Options struct {
	Version Version // Current, if it is not set
	Deb     string  // the package that make dist has built, if it is not set
	// Ungated puts etcd's disks in fstab, and leaves mountgate out.
	Ungated bool
	// OnRootDisk is how many machines, from the first on, then leave their disk blank instead.
	OnRootDisk int
	// EncryptsSecrets gives the API servers a key to encrypt them with.
	EncryptsSecrets bool
}

// NewCluster runs kubeadm init on the first machine, and kubeadm join on the others.
func NewCluster(l *Lab, o Options) *Cluster {
	c := &Cluster{Lab: l, Options: o, images: map[Version][]string{}}
	c.Version, c.Deb = cmp.Or(o.Version, Current), cmp.Or(o.Deb, DebIn(l, Root()))
	Must(c, os.Setenv("HOME", c.Share))
	Must(c, os.Setenv("KUBECONFIG", c.Share+"/admin.conf"))
	c.startBalancer()
	for i, m := range c.Machines {
		if c.Prepare(m); o.EncryptsSecrets {
			m.Write(encryptionConfig, Read(c, Root()+"/tests/lab/testdata/encryption.yaml"))
		}
		switch {
		case i < o.OnRootDisk:
		case o.Ungated:
			m.MountByFstab()
		case o.Deb != "": // an earlier one, whose setup writes an onLoss
			m.Follow("install.md", "A new kubeadm node")
			m.Run("sed -i /onLoss/d /etc/mountgate/host.yaml && sync -f /etc && systemctl restart mountgate")
		default:
			m.Follow("install.md", "A new kubeadm node")
		}
		if i > 0 {
			c.Join(m)
			continue
		}
		m.Run("kubeadm init --upload-certs --config " + c.Config(m, "init") + " && cp -r /etc/kubernetes/admin.conf /etc/kubernetes/pki/etcd /share && sync -f /")
		c.StartWriter()
	}
	return c
}

// Prepare gives a new machine Kubernetes' programs and images, and the manual's variables.
func (c *Cluster) Prepare(m *Machine) {
	m.Use(c.Version, "kubeadm", "kubelet", "kubectl")
	c.LoadImages(m, c.Version)
	m.Set("DEB="+c.Offer(c.Deb), "DISK="+DiskPath, "DATA="+DataDir, "MANIFEST="+Manifest, "UNIT=kubelet")
}

// PeerURL is that of a kubeadm node's etcd.
func (m *Machine) PeerURL() string { return "https://" + net.JoinHostPort(m.IP, "2380") }

// MountByFstab formats the disk, and mounts it as one does without a gate.
func (m *Machine) MountByFstab() {
	m.Disk.Mkfs("ext4")
	m.Run(`echo "$DISK $DATA ext4 nofail" >>/etc/fstab && mkdir -p "$DATA" && mount "$DATA" && rmdir "$DATA/lost+found"`)
}

// Use installs programs of a version.
func (m *Machine) Use(v Version, programs ...string) {
	for _, program := range programs {
		m.Run("ln -sf " + path.Join("/opt/tools", v.dir, "bin", program) + " /usr/local/bin")
	}
}

// LoadImages gives a machine what kubeadm would pull.
func (c *Cluster) LoadImages(m *Machine, v Version) {
	if c.images[v] == nil {
		c.images[v] = []string{Image(c, PauseImage, "pause")}
		for program, image := range c.ImagesOf(v) {
			switch {
			case program == "etcd":
				c.images[v] = append(c.images[v], Image(c, image, v.etcd+"=etcd"))
			case program == "pause":
				c.images[v] = append(c.images[v], Image(c, image, program))
			case program != "kube-proxy" && program != "coredns":
				c.images[v] = append(c.images[v], Image(c, image, path.Join(Root(), "bin/tools", v.dir, "bin", program)))
			}
		}
	}
	m.Import(c.images[v]...)
}

// ImagesOf returns the names that kubeadm uses, by program.
func (c *Cluster) ImagesOf(v Version) map[string]string {
	images := map[string]string{}
	for image := range strings.FieldsSeq(Run(c, path.Join(Root(), "bin/tools", v.dir, "bin/kubeadm"), "config", "images", "list",
		"--kubernetes-version", v.Name, "--image-repository", "localhost")) {
		if program, _, _ := strings.Cut(path.Base(image), ":"); strings.HasPrefix(image, "localhost/") { // and not a word of a warning
			images[program] = image
		}
	}
	return images
}

// Import loads image archives.
func (m *Machine) Import(archives ...string) {
	m.Helper()
	for _, archive := range archives {
		f, err := os.Open(archive)
		Must(m, err)
		cmd := m.Command("ctr", "-n", "k8s.io", "images", "import", "-")
		cmd.Stdin = f
		out, err := cmd.CombinedOutput()
		_ = f.Close()
		if err != nil {
			m.Fatalf("import on %s: %v: %s", m.Name, err, out)
		}
	}
	m.Run("sync -f /") // a power cut must not take what could not be pulled again
}

// Config writes kubeadm's configuration for init or join, and returns its path on the machine.
func (c *Cluster) Config(m *Machine, command string) string {
	patches := ""
	if _, err := os.Stat(m.Path(Patches)); err == nil {
		patches = Patches
	}
	apiServer := "{}"
	if c.EncryptsSecrets {
		apiServer = "{extraArgs: [{name: encryption-provider-config, value: " + encryptionConfig + "}]}"
	}
	file := "/root/" + command + ".yaml"
	m.Write(file, strings.NewReplacer("$IP", m.IP, "$VERSION", c.Version.Name, "$PATCHES", patches, "$APISERVER", apiServer, "$BALANCER", net.JoinHostPort(lanIP, apiPort)).
		Replace(Read(c, Root()+"/tests/lab/testdata/"+command+".yaml")))
	return file
}

// Join adds a control-plane node.
func (c *Cluster) Join(m *Machine) {
	c.Helper()
	m.Run("kubeadm join --config " + c.Config(m, "join") + " && sync -f /")
}

// Kube drives the cluster through the balancer.
func (c *Cluster) Kube() Kubectl { return Kubectl{T: c} }

// StartDNS serves the pods' names.
func (c *Cluster) StartDNS(t T) {
	Write(c, c.Share+"/Corefile", ".:53 {\nbind "+dnsServiceIP+"\nkubernetes cluster.local {\nkubeconfig "+c.Share+"/admin.conf kubernetes-admin@kubernetes\n}\n}\n")
	Start(t, exec.Command("coredns", "-conf", c.Share+"/Corefile"))
}
