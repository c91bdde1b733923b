// Command playground brings up three kubeadm machines, and does to them what it is told.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/tests/lab"
	"github.com/mountgate/mountgate/tests/testbed"
)

const help = `
A client keeps writing ConfigMaps. NODE is node1, node2 or node3.

  shell NODE       a root shell, with kubectl, helm, etcdctl, crictl and the manual's variables
  cut NODE         cut the power
  boot NODE        turn it on
  unplug NODE      pull etcd's disk, and put it on the shelf
  plug NODE DISK   put in the disk of a NODE from the shelf, or a "blank" one
  isolate NODE     pull the network cable
  connect NODE     put it back
  check            look for every acknowledged write on each API server, and in each pod
  quit             remove everything
`

var (
	ungated  = flag.Bool("ungated", false, "leave mountgate out, to try its setup")
	noCharts = flag.Bool("no-charts", false, "leave both charts out, to try their installation")
)

func main() {
	flag.Parse()
	testbed.MainWithCgroups(func() int {
		testbed.Script(play)
		return 0
	})
}

type playground struct {
	*lab.Cluster
	shelf map[string]*testbed.Disk
	// set is nil unless the playground has installed the charts.
	set *lab.StatefulSet
}

func play(t testbed.T) {
	fmt.Println("Running kubeadm on three machines. This takes a few minutes.")
	devices := lab.AllLoops
	if *ungated { // where setup must list only the machine's own disk
		devices = lab.OwnDisks
	}
	l := lab.New(t, devices)
	t.Cleanup(l.Close)
	var options lab.Options
	if *ungated {
		options = lab.Options{Ungated: true, OnRootDisk: 2}
	}
	p := &playground{Cluster: lab.NewCluster(l, options), shelf: map[string]*testbed.Disk{}}
	p.Verify()
	for _, m := range p.Machines {
		p.UseEtcdctl(m, m)
	}
	switch {
	case *ungated:
		fmt.Println("\nNo node has mountgate; its package is at $DEB. Each has one disk, $DISK: on node1 and node2 it is blank, and node3's etcd is on it.")
	case *noCharts:
		p.PrepareDriver()
		p.shareCharts()
		fmt.Println("\nNo chart is installed. Each node has their images, and the charts in ~/deploy. $VALUES has claims that fit its disk.")
	default:
		p.startSet()
	}
	fmt.Print(help, "\n> ")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan() && strings.TrimSpace(lines.Text()) != "quit"; fmt.Print("> ") {
		if words := append(strings.Fields(lines.Text()), "", "", ""); words[0] != "" {
			fmt.Println(p.do(words[0], words[1], words[2]))
		}
	}
}

// startSet installs both charts.
func (p *playground) startSet() {
	fmt.Println("Installing the CSI driver, and an etcd on its default class.")
	p.set = p.NewSet()
	p.shareCharts()
	p.set.Install().StartWriter()
	fmt.Println("\n" + p.set.Sh("kubectl mountgate status"))
	fmt.Println("\nA second client writes to that etcd. In a shell, try: kubectl delete pvc/data-etcd-1 pod/etcd-1, and then kubectl mountgate status.")
}

// shareCharts gives each machine what the manual's page on them needs.
func (p *playground) shareCharts() {
	// The machines' disks are small.
	testbed.Write(p, p.Share+"/values.yaml", lab.SetWithRoomToClean)
	testbed.Run(p, "cp", "-r", testbed.Root()+"/deploy", p.Share)
	testbed.Run(p, "sed", "-i", "s/8Gi/400Mi/", p.Share+"/deploy/etcd/values.yaml", p.Share+"/deploy/examples/etcd-statefulset.yaml")
	for _, m := range p.Machines {
		m.Use(lab.Current, "helm")
		m.Set("KUBECONFIG=/share/admin.conf", "VALUES=/share/values.yaml", "FILE=/share/etcd.db")
		m.Run("ln -s /share/deploy /root/deploy && echo cd >>/etc/manual && sync -f /")
	}
}

// do carries out a command, and says what came of it.
func (p *playground) do(verb, node, disk string) string {
	i := slices.IndexFunc(p.Machines, func(m *lab.Machine) bool { return m.Name == node })
	switch {
	case verb == "check":
		return p.check()
	case i < 0 && node != "":
		return fmt.Sprintf("There is no machine %q.\n%s", node, help)
	case i < 0:
		return help
	}
	m := p.Machines[i]
	switch {
	case verb == "unplug" && m.Disk == nil:
		return node + " has no disk."
	case verb == "unplug":
		for name := node; m.Disk != nil; name += "+" {
			if p.shelf[name] == nil {
				p.shelf[name] = m.Unplug()
				fmt.Println("It is on the shelf as", name+".")
			}
		}
	case verb == "plug" && m.Disk != nil:
		return node + " has a disk; unplug that first."
	case verb == "plug" && disk == "blank":
		m.Plug(p.NewDisk())
	case verb == "plug" && p.shelf[disk] == nil:
		return fmt.Sprintf("The shelf has no disk %q.", disk)
	case verb == "plug":
		m.Plug(p.shelf[disk])
		delete(p.shelf, disk)
	case verb == "cut":
		m.PowerCut()
	case verb == "boot" && m.On():
		return node + " is on."
	case verb == "boot":
		m.PowerCut() // it may have shut itself down
		m.Boot()
	case !m.On():
		return node + " is off."
	case verb == "isolate" || verb == "connect":
		m.Connect(verb == "connect")
	case verb == "shell":
		// On a terminal of the machine's own, so that job control and Ctrl-C stay inside.
		shell := m.Command("script", "--quiet", "--command", "bash --login", "/dev/null")
		shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
		_ = shell.Run() // its last command's exit code
	default:
		return help
	}
	return "Done."
}

func (p *playground) check() (report string) {
	for _, m := range p.Machines {
		if lost, err := p.Writer.MissingFrom(p.Objects(m)); err != nil {
			report += fmt.Sprintf("%s does not answer: %v\n", m.Name, err)
		} else {
			report += fmt.Sprintf("%s lacks %d acknowledged writes\n", m.Name, len(lost))
		}
	}
	report += fmt.Sprint(len(p.Writer.Acknowledged()), " were acknowledged.")
	if p.set == nil {
		return report
	}
	for pod := range strings.FieldsSeq(p.Kube().Get("pods -l app=etcd", "{.items[*].metadata.name}")) {
		if lost, err := p.set.Writer.MissingFrom(p.set.Client(pod).Keys); err != nil {
			report += fmt.Sprintf("\n%s does not answer: %v", pod, err)
		} else {
			report += fmt.Sprintf("\n%s lacks %d of %d acknowledged writes", pod, len(lost), len(p.set.Writer.Acknowledged()))
		}
	}
	return report
}
