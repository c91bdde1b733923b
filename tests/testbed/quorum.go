package testbed

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Quorum is a cluster of real etcds, each a static pod behind a host gate of its own.
type Quorum struct {
	T
	QuorumOptions
	Members []*Member
}

// QuorumOptions may all be zero.
type QuorumOptions struct {
	Size    int    // 3
	Version string // 3.6
	OnLoss  string // left out of the config
	Disk    int64  // 1 GiB
	// Root, if set, returns the directory that is a member's root disk.
	Root func(name string) string
	// Prepare may change a member before its first start.
	Prepare func(*Member)
	// PKI, if set, gives every port TLS.
	PKI *PKI
	// Ungated keeps etcd's data on the root disk, and writes no config.
	Ungated bool
}

// Member is one node of a Quorum.
type Member struct {
	*Host
	EtcdClient
	Kubelet       *Kubelet
	Disk          *Disk
	Name, PeerURL string
	// Flags come last on etcd's command line, and Settings last in the host's config.
	Flags, Settings []string
	// User is whom etcd runs as.
	User int
	// InitialCluster is the flag's value.
	InitialCluster string
	// ListedURL, if set, stands for PeerURL in the first --initial-cluster.
	ListedURL string
	// NoInitialFlags leaves every --initial-* flag out of the manifest.
	NoInitialFlags bool
	q              *Quorum
}

// NewQuorum starts every member. Afterwards each is set to found a cluster alone, as kubeadm upgrade leaves it.
func NewQuorum(t T, o QuorumOptions) *Quorum {
	t.Helper()
	o.Size, o.Version, o.Disk = cmp.Or(o.Size, 3), cmp.Or(o.Version, "3.6"), cmp.Or(o.Disk, 1<<30)
	q := &Quorum{T: t, QuorumOptions: o}
	for i := range o.Size {
		q.Members = append(q.Members, q.newMember(string(rune('a'+i))))
	}
	for _, m := range q.Members {
		m.InitialCluster = q.InitialCluster()
		m.Declare()
		if !o.Ungated {
			m.Reconfigure()
			m.Do("host", "--once")
		}
	}
	for _, m := range q.Members {
		m.Kubelet.On()
	}
	Eventually(t, "the first write", func() error { return q.Members[0].EtcdClient.Put("key", "first") })
	q.AllHave("key", "first")
	for _, m := range q.Members {
		m.FoundAlone()
	}
	return q
}

func (q *Quorum) newMember(name string) *Member {
	m := &Member{q: q, Name: name, Disk: NewDiskOfSize(q.T, q.Disk)}
	root := Dir(q.T)
	if q.Root != nil {
		root = q.Root(name)
	}
	m.Host = NewHostIn(q.T, root, m.Disk)
	if q.Ungated {
		Must(q, os.Remove(m.Config))
	}
	m.Kubelet = NewKubelet(q.T, m.Manifest)
	scheme := "http"
	if q.PKI != nil {
		scheme, m.Transport, m.Flags = "https", q.PKI.Transport(), q.PKI.Flags(name)
	}
	m.URL, m.PeerURL = fmt.Sprint(scheme, "://127.0.0.1:", Port()), fmt.Sprint(scheme, "://127.0.0.1:", Port())
	if q.Prepare != nil {
		q.Prepare(m)
	}
	return m
}

// FoundAlone has the manifest list no other member. The running etcd is left alone, which saves time.
func (m *Member) FoundAlone() {
	m.Kubelet.mu.Lock()
	defer m.Kubelet.mu.Unlock()
	m.InitialCluster = m.Name + "=" + m.PeerURL
	m.Declare()
	if m.Kubelet.runs = Read(m.T, m.Manifest); !m.q.Ungated {
		m.Do("host", "--once")
	}
}

// InitialCluster lists every member, as etcd's flag does.
func (q *Quorum) InitialCluster() string {
	var pairs []string
	for _, m := range q.Members {
		pairs = append(pairs, m.Name+"="+cmp.Or(m.ListedURL, m.PeerURL))
	}
	return strings.Join(pairs, ",")
}

// During has a subtest told of failures while it runs.
func (q *Quorum) During(t T) {
	tell := func(t T) {
		q.T = t
		for _, m := range q.Members {
			m.T = t
		}
	}
	outer := q.T
	t.Cleanup(func() { tell(outer) })
	tell(t)
}

// Three returns the first three members.
func (q *Quorum) Three() (a, b, c *Member) { return q.Members[0], q.Members[1], q.Members[2] }

// Reconfigure writes the host's config.
func (m *Member) Reconfigure() {
	lines := []string{"    id: " + fmt.Sprintf("%q", m.Name)}
	if m.q.OnLoss != "" {
		lines = append(lines, "    onLoss: "+m.q.OnLoss)
	}
	if m.User != 0 {
		lines = append(lines, fmt.Sprintf("    owner: %d:%[1]d", m.User))
	}
	m.Configure(append(lines, m.Settings...)...)
}

// EtcdArgs are the flags of a member with this name, data directory and URLs.
func EtcdArgs(name, dataDir, clientURL, peerURL string) []string {
	return []string{
		"--name=" + name, "--data-dir=" + dataDir, "--listen-client-urls=" + clientURL, "--advertise-client-urls=" + clientURL,
		"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL, "--heartbeat-interval=50", "--election-timeout=300",
	}
}

// Declare writes the manifest, in which this machine's paths are the container's too.
func (m *Member) Declare() {
	text := "apiVersion: v1\nkind: Pod\nmetadata:\n  name: etcd\nspec:\n  containers:\n  - command: # as kubeadm writes it\n    - etcd\n"
	for _, arg := range slices.Concat(EtcdArgs(m.Name, m.DataDir, m.URL, m.PeerURL), []string{"--initial-cluster=" + m.InitialCluster}, m.Flags) {
		if !m.NoInitialFlags || !strings.HasPrefix(arg, "--initial-") {
			text += fmt.Sprintf("    - %q\n", arg)
		}
	}
	if m.User != 0 {
		text += fmt.Sprintf("    securityContext: {runAsUser: %d, runAsGroup: %[1]d}\n", m.User)
	}
	m.Host.Put(text + fmt.Sprintf(`    image: etcd:%s
    name: etcd
    volumeMounts: [{name: all, mountPath: %s}]
  volumes: [{name: all, hostPath: {path: %[2]s}}]
`, m.q.Version, os.Getenv(scratchEnv)))
}

// Set writes a key through the first member that takes it.
func (q *Quorum) Set(key, value string) {
	q.Helper()
	turn := 0
	Eventually(q, "a write", func() error {
		turn++
		return q.Members[turn%len(q.Members)].EtcdClient.Put(key, value)
	})
}

// Has waits until the member serves, and ends the test unless it then has the value.
func (m *Member) Has(key, want string) {
	m.T.Helper()
	var got string
	Eventually(m.T, "etcd "+m.Name, func() (err error) {
		got, err = m.Get(key)
		return err
	})
	Equal(m.T, m.Name+"'s "+key, got, want)
}

// AllHave is Has for every member.
func (q *Quorum) AllHave(key, want string) {
	q.Helper()
	for _, m := range q.Members {
		m.Has(key, want)
	}
}

// StartWriter keeps writing through one member after another.
func (q *Quorum) StartWriter() *Writer {
	turn := 0
	return StartWriter(q.T, func(key string) error {
		turn++
		return q.Members[turn%len(q.Members)].EtcdClient.Put(key, "x")
	})
}

// IsWhole ends the test unless the members are the voters of one cluster, and have all that was acknowledged.
func (q *Quorum) IsWhole(w *Writer) {
	q.Helper()
	nonce := fmt.Sprint(Port())
	q.Set("nonce", nonce)
	q.AllHave("nonce", nonce)
	list := q.Members[0].List(q)
	Equal(q, "the members, and the learners", [2]int{len(list.Members), list.Learners()}, [2]int{len(q.Members), 0})
	for _, m := range q.Members {
		if w != nil {
			w.FindAllIn(q, m.Name, m.Keys)
		}
	}
}

// PowerOff takes away etcd, the daemon and the mounts.
func (m *Member) PowerOff() {
	m.Kubelet.Off()
	m.Reboot()
}

// Boot makes a pass, which may refuse, and starts kubelet.
func (m *Member) Boot() (out string, open bool) {
	defer m.Kubelet.On()
	return m.Try("host", "--once")
}

// Wipe deletes the member of a node that is off, and boots it.
func (m *Member) Wipe() {
	m.T.Helper()
	m.PowerOff()
	m.Disk.UntilFree()
	m.Disk.With(func(root string) { Run(m.T, "sh", "-c", `chattr -i "$0" && rm -rf "$0"/*`, root+"/data") })
	out, _ := m.Boot()
	Contains(m.T, out, "MemberMissing")
}

// LoseDisk makes the member's disk a blank one, and boots it.
func (m *Member) LoseDisk() {
	m.T.Helper()
	m.PowerOff()
	m.Disk.Erase()
	out, _ := m.Boot()
	Contains(m.T, out, "DiskBlank")
}

// Rebuild loses the node's records and its disk, and starts etcd anew under the same name and URL. The daemon is left stopped.
func (m *Member) Rebuild() {
	m.T.Helper()
	m.PowerOff()
	m.Disk.UntilFree()
	m.Disk.Erase()
	Run(m.T, "rm", "-rf", m.StateDir, m.Manifest)
	m.Do("host", "--once")
	m.Declare()
	m.Boot()
	m.Has("key", "")
}

// Backup returns the file that mountgate backup has made.
func (m *Member) Backup() string {
	m.T.Helper()
	dir := Dir(m.T)
	m.Do("backup", "etcd-main", "--to", dir)
	return dir + "/" + Names(m.T, dir)
}

// Setup is the arguments of mountgate setup for an ungated member.
func (m *Member) Setup(more ...string) []string {
	return append([]string{"setup", "--yes", "--device", m.Device, "--manifest", m.Manifest}, more...)
}

// MountByFstab gives an ungated member its disk, before its first start.
func (m *Member) MountByFstab(fs string) {
	Must(m.T, os.MkdirAll(m.DataDir, 0o700))
	Write(m.T, "/etc/fstab", fmt.Sprintf("# etcd\r\n%s\t%s/ %s defaults 0 0\r\n", m.Device, m.DataDir, fs))
	m.Disk.Mkfs(fs).Mount(m.DataDir)
}

// ForTheOthers returns the arguments of the command that a restore has printed.
func ForTheOthers(t T, out string) []string {
	t.Helper()
	_, command, found := strings.Cut(out, "\n  mountgate ")
	Equal(t, "a command for the others in "+out, found, true)
	command, _, _ = strings.Cut(command, "\n")
	return append(strings.Fields(command), "--yes")
}
